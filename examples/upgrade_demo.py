"""One server merges its tools and another changes a result, without notice. Adapters keep both agents working."""

import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).absolute().parent
SETTINGS = 'lock = "mcp-client-compat.lock"\n'
SAMPLE = '\n[[samples]]\ntool = "list_orders"\n'


class Project:
    """A directory with `settings`, in which the agent and the server of the example `name` run."""

    def __init__(self, directory, name, settings):
        self.directory = directory
        self.agent, self.server = EXAMPLES / f"{name}_agent.py", EXAMPLES / f"{name}_server.py"
        Path(directory, "mcp-client-compat.toml").write_text(settings)

    def run_agent(self, description, *, release):
        self._run_step(description, [self.agent, release], 0)

    def run_command(self, description, command, *, release, expected_status=0):
        arguments = ["-m", "mcp_client_compat", *command.split(), "--", sys.executable, self.server, release]
        self._run_step(description, arguments, expected_status)

    def _run_step(self, description, arguments, expected_status):
        print(f"\n{description}", flush=True)
        process = subprocess.run([sys.executable, *arguments], cwd=self.directory, check=False)
        if process.returncode != expected_status:
            sys.exit(f"The step exited with status {process.returncode}; expected {expected_status}.")


with tempfile.TemporaryDirectory() as directory:
    project = Project(directory, "issues", SETTINGS)
    project.run_command("6. Another server, at release 1. `lock` records its tools.", "lock", release="1")
    project.run_agent("7. The agent calls get_issue, and it works.", release="1")
    project.run_command("8. Release 2 merges the tools, so `check` fails.", "check", release="2", expected_status=1)
    project.run_command("9. `migrate --write` drafts adapters into the settings.", "migrate --write", release="2")
    project.run_agent("10. The same agent works on release 2.", release="2")
    project.run_command("11. `check` passes again.", "check", release="2")

with tempfile.TemporaryDirectory() as directory:
    project = Project(directory, "orders", SETTINGS + SAMPLE)
    project.run_command("12. A third server, with a sample. `lock` records the result's shape.", "lock", release="1")
    project.run_agent("13. The job parses the result, and it works.", release="1")
    project.run_command(
        "14. Release 2 changes only the result. `check` fails.", "check", release="2", expected_status=1
    )
    project.run_command("15. `migrate --write` drafts a result_rename.", "migrate --write", release="2")
    project.run_agent("16. The same job works on release 2.", release="2")
    project.run_command("17. `check` passes again.", "check", release="2")
