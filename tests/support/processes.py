import os
import subprocess
import sys
from pathlib import Path

import anyio


class FaultyServer:
    def __init__(self, fault, directory):
        self.log_path = directory / "journal"
        self.command = [
            sys.executable,
            "-S",
            str(Path(__file__).parent / "faulty_server.py"),
            fault,
            str(self.log_path),
        ]

    def read_log(self):
        return self.log_path.read_text().splitlines()

    def list_pids(self):
        return [int(entry.split()[1]) for entry in self.read_log() if entry.startswith("start")]

    def list_running_pids(self):
        return [pid for pid in self.list_pids() if is_running(pid)]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class ForkingServer(FaultyServer):
    def __init__(self, directory, *options):
        self.log_path = directory / "journal"
        script = Path(__file__).with_name("forking_server.py")
        self.command = [sys.executable, "-S", str(script), str(self.log_path), *options]

    def list_running_pids(self):
        """Leave out zombies, since an orphan is reaped only if the system's init process does so."""
        pids = ",".join(map(str, self.list_pids()))
        lines = subprocess.run(["ps", "-o", "pid=,stat=", "-p", pids], capture_output=True, text=True, check=False)
        return [int(pid) for pid, state in map(str.split, lines.stdout.splitlines()) if not state.startswith("Z")]


async def wait_until(condition):
    """Poll `condition`, for state in another process."""
    with anyio.fail_after(20):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.02)
