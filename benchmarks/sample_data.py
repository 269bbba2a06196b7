"""Seeded data sets for the sample study. Each has the same schema, with other names, sizes, nulls and optional keys."""

import json
import random
import sqlite3
import subprocess
from contextlib import closing
from datetime import date, timedelta

NAME_POOLS = [
    ["alice", "bob", "carol", "dmitri", "fatima", "mark", "grace", "will"],
    ["Ada Lovelace", "Zoë", "O'Neill", "Jean-Luc", "李雷", "Priya", "Kwame", "Sven"],
    [
        "acme_account",
        "secret_project",
        "billing_service",
        "globex_corp",
        "initech",
        "test_team",
        "hooli_lab",
        "staging",
    ],
    ["api-server", "web-client", "redis", "worker", "postgres", "auth", "gateway", "cron-job"],
    ["u_1842", "U024BE7LH", "cus_NffrFeUfNV", "7", "a3f9c2e1", "ORD-1009", "ada@example.com", "10.0.0.7"],
    ["kettle", "teapot", "book", "lamp", "chair", "card", "Widget", "blueWidget"],
]
STATUSES = ["open", "closed", "pending", "blocked", "wontfix", "in_review", "triaged"]


class DataSet:
    """The data of all servers for one seed."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = self.random.sample(self.random.choice(NAME_POOLS), self.random.choice([1, 2, 3, 5, 8]))
        self.orders = [self._make_order(index) for index in range(self.random.choice([1, 2, 6, 40]))]

    def _make_order(self, index):
        return {
            "id": index + 1,
            "customer": self.random.choice(self.names),
            "status": self.random.choice(STATUSES),
            "amount": self.random.choice([self.random.randint(1, 500), round(self.random.uniform(1, 500), 2)]),
            "placed_on": str(date(2027, 1, 1) + timedelta(days=self.random.randint(0, 60))),
            "voucher": self.random.choice([None, None, "SPRING", "42"]),
        }

    def _sample_names(self):
        return self.random.sample(self.names, self.random.randint(0, len(self.names)))

    def make_documents(self):
        """Return JSON documents by file name, in the layouts that API wrappers commonly return."""
        choose, names, orders = self.random.choice, self.names, self.orders
        return {
            "orders": orders,
            "order": orders[0],
            "page": {"items": orders[: choose([0, 1, 5])], "total": len(orders), "next_cursor": choose([None, "c2"])},
            "manifest": {"name": names[0], "private": True, "dependencies": dict.fromkeys(self._sample_names(), "^1")},
            "balances": {name: self.random.randint(0, 99) for name in names},
            "accounts": {name: {"active": True, "quota": choose([None, 5]), "groups": names[:1]} for name in names},
            "report": {
                "generated_at": orders[0]["placed_on"],
                "by_status": {order["status"]: order["amount"] for order in orders},
                "daily": {order["placed_on"]: {"count": 1, "sum": order["amount"]} for order in orders},
                "owners": {name: self._sample_names() for name in self._sample_names()},
            },
            "flags": {"version": 3, "overrides": {name: choose([True, 5, "on"]) for name in self._sample_names()}},
            "issues": [
                {
                    "number": order["id"],
                    "assignee": choose([None, {"login": order["customer"], "id": 7}]),
                    "labels": [{"name": name, "color": "fff"} for name in self._sample_names()],
                    "reactions": dict.fromkeys(
                        self.random.sample(["+1", "heart", "rocket", "eyes"], choose([0, 2])), 1
                    ),
                }
                for order in orders
            ],
        }

    def write_files(self, directory):
        for name, document in self.make_documents().items():
            (directory / f"{name}.json").write_text(json.dumps(document, indent=self.random.choice([None, 2])))
        (directory / "events.jsonl").write_text("".join(f"{json.dumps(order)}\n" for order in self.orders))
        (directory / "notes.txt").write_text("\n".join(self._sample_names()))
        (directory / "tree").mkdir()
        for index, name in enumerate(self._sample_names()):
            path = directory / "tree" / self.random.choice(["", "src", "src/lib", "docs"]) / f"{name}{index}.md"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(name)

    def write_graph(self, directory):
        entities = [
            {"type": "entity", "name": name, "entityType": "customer", "observations": self._sample_names()}
            for name in self.names
        ]
        relations = [
            {"type": "relation", "from": self.names[0], "to": name, "relationType": "knows"}
            for name in self._sample_names()
        ]
        (directory / "memory.jsonl").write_text("\n".join(map(json.dumps, [*entities, *relations])))

    def write_repository(self, directory):
        def run_git(*arguments):
            identity = ["-c", f"user.name={self.names[0]}", "-c", "user.email=user@example.com"]
            subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)

        run_git("init", "--initial-branch", "main")
        for order in self.orders[:5]:
            (directory / "order.json").write_text(json.dumps(order))
            run_git("add", "order.json")
            run_git("commit", "--message", order["status"])
        if self._sample_names():
            (directory / "order.json").write_text("{}")

    def write_database(self, directory):
        with closing(sqlite3.connect(directory / "shop.db")) as connection, connection:
            connection.execute(f"create table orders ({', '.join(self.orders[0])})")
            rows = [list(order.values()) for order in self.orders]
            connection.executemany("insert into orders values (?, ?, ?, ?, ?, ?)", rows)
