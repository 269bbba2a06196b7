import json
from pathlib import Path


def load_cases(name):
    lines = (Path(__file__).parents[1] / "cases" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def get_case_id(case):
    return f"{case['id']}-{case['shape']}"
