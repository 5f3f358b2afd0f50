"""`make examples`, which runs each example on Python-Markdown's source, and checks its README's claims."""

import argparse
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

EXAMPLES_DIRECTORY = Path(__file__).resolve().parent
COCKPIT_EXECUTABLE = Path(sys.executable).with_name("cockpit")
PACKAGE = "markdown==3.11.5"


class ExampleProject:
    """A new repository of the package's source, with the tools and one example's workers on its PATH."""

    def __init__(self, working_directory, example_name):
        self.example_directory = EXAMPLES_DIRECTORY / example_name
        self.root = working_directory / example_name
        with tarfile.open(next(working_directory.glob("markdown-*.tar.gz"))) as archive:
            archive.extractall(working_directory)
        (working_directory / PACKAGE.replace("==", "-")).rename(self.root)
        path = os.pathsep.join([str(working_directory / "tools" / "bin"), str(self.example_directory), os.defpath])
        self.env = {"HOME": str(working_directory / "home"), "PATH": path, "LANG": "C.UTF-8"}
        self.run_shell("git init -q && git config user.name Example && git config user.email example@example.com")
        self.run_shell(f"git add -A && git commit -q -m 'Import {PACKAGE}'")

    def run_shell(self, command):
        return subprocess.check_output(command, shell=True, cwd=self.root, env=self.env, text=True).strip()

    def run_cli(self, *arguments):
        command = [COCKPIT_EXECUTABLE, "--config", self.example_directory / "config.toml", *arguments]
        return subprocess.check_output(command, cwd=self.root, env=self.env, text=True)

    def run_batch(self, *arguments):
        """Run Cockpit in batch mode with `arguments`, and return the run's JSON export."""
        self.run_cli("--batch", "--yes", *arguments)
        return json.loads(self.run_cli("export", "--json"))

    def run_goal(self):
        directory = self.example_directory
        return self.run_batch("--goal-file", directory / "goal.md", "--plan", directory / "plan.toml")


def get_task_report(export, step_id):
    """Return the latest version of the report of `step_id`."""
    return [report["body"] for report in export["reports"] if report["name"] == f"task-{step_id}"][-1]


def run_migration_example(project):
    count_command = r"git grep -h -o -E 'self\.assert(Equal|Raises|True|False|Is|In)\b' -- tests | wc -l"
    test_command = "python -B -m pytest -q -o python_classes= -p no:cacheprovider | tail -1 | sed 's/ in .*//'"
    assert int(project.run_shell(count_command)) > 0
    test_summary = project.run_shell(test_command)
    assert "failed" not in test_summary
    export = project.run_goal()
    project.run_cli("apply")
    assert project.run_shell(count_command) == "0"
    assert project.run_shell(test_command) == test_summary
    assert not project.run_shell("git diff --name-only HEAD~ -- markdown")
    yield get_task_report(export, "assertions").splitlines()[-1]
    yield f"{len(export['dispatches'])} dispatches; {project.run_shell('git diff --shortstat HEAD~')}"
    yield f"Before and after: {test_summary}"


def run_audit_example(project):
    export = project.run_goal()
    files = project.run_shell("git ls-files '*.py'").splitlines()
    report = get_task_report(export, "report")
    assert len(files) >= 50
    assert sorted(re.findall(r"^- (\S+\.py): ", report, re.MULTILINE)) == sorted(files)
    assert export["issues"], "the critic raised no issues"
    yield f"The report names each of the {len(files)} files once. {report.splitlines()[0]}"
    yield f"{len(export['dispatches'])} dispatches; the critic raised {len(export['issues'])} issues"


def run_research_example(project):
    first_export = project.run_goal()
    second_export = project.run_batch("--plan", project.example_directory / "follow-up.toml")
    debate_report = get_task_report(first_export, "answer")
    follow_up_report = get_task_report(second_export, "tests-first")
    assert len(first_export["research"]) >= 3
    assert "agreed" in debate_report
    assert follow_up_report.startswith("Taken from a note")
    yield debate_report
    yield f"The second run: {follow_up_report}"


EXAMPLES = {"migration": run_migration_example, "audit": run_audit_example, "research": run_research_example}
"""Each example is a generator of summary lines."""


def install_dependencies(working_directory):
    """Install the workers' tools and download the package's source into `working_directory`."""
    venv_directory = working_directory / "tools"
    pip = [venv_directory / "bin" / "python", "-m", "pip", "--quiet"]
    subprocess.run([sys.executable, "-m", "venv", venv_directory], check=True)
    subprocess.run([*pip, "install", "-r", EXAMPLES_DIRECTORY / "requirements.txt"], check=True)
    subprocess.run(
        [*pip, "download", "--no-deps", "--no-binary", "markdown", "-d", working_directory, PACKAGE], check=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=EXAMPLES, action="append")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new directory, and keep it afterwards")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        working_directory = (options.keep or Path(temporary_directory)).resolve()
        working_directory.mkdir(parents=True, exist_ok=not options.keep)
        install_dependencies(working_directory)
        for name in options.only or EXAMPLES:
            start_time = time.monotonic()
            lines = list(EXAMPLES[name](ExampleProject(working_directory, name)))
            print(f"\n== {name}: {time.monotonic() - start_time:.0f} s", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
