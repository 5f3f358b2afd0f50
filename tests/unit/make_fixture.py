"""A script that writes format-N.db beside this file: a workspace of the newest format, populated by real runs.

Run it when a format is added. Never regenerate the file of a released format.
"""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from harness import WRITE_TASK_FILE_SCRIPT, Repo, build_answer_script, make_reviewer, make_step, make_worker

from cockpit_tui.workspace.migrations import MIGRATIONS

NOTES = {
    table: [{"title": f"An entry of {table}", "body": "토큰 café"}] for table in ("research", "knowledge", "ideas")
}
ANSWER = {"summary": "Done", "cost_usd": 0.25, "issues": [{"title": "A minor issue"}], **NOTES}
CODER_SCRIPT = f"""case $COCKPIT_TASK in
fails) exit 1 ;;
asks) echo '{{"question": "Which port?"}}'; exit ;;
esac
{WRITE_TASK_FILE_SCRIPT}
{build_answer_script(ANSWER)}"""


def populate_workspace(repo):
    """Execute two runs, which together store rows in every table."""
    repo.write_config(
        make_worker("writer", CODER_SCRIPT, roles=["coder", "researcher"]), make_reviewer(), limits={"attempts": 2}
    )
    result = repo.run_plan(make_step(1), make_step(2, 1, assignee="researcher"), constraints=["Keep the API"])
    assert result.exit_code == 0
    result = repo.run_plan(make_step("lands"), make_step("fails"), make_step("asks"), make_step("waits", "fails"))
    assert result.task_statuses == {"lands": "done", "fails": "failed", "asks": "blocked", "waits": "blocked"}
    repo.close()


def main():
    fixture_path = Path(__file__).with_name(f"format-{len(MIGRATIONS)}.db")
    with tempfile.TemporaryDirectory() as directory_name:
        scratch_directory = Path(directory_name).resolve()
        os.environ.clear()
        os.environ.update(HOME=str(scratch_directory / "home"), PATH=os.defpath, LANG="C.UTF-8")
        populate_workspace(Repo(scratch_directory / "repo"))
        database_path = scratch_directory / "repo" / ".git" / "cockpit" / "workspace.db"
        with closing(sqlite3.connect(database_path, isolation_level=None)) as db:
            db.execute("UPDATE runs SET data = json_set(data, '$.config_file', '')")
            db.execute("VACUUM")
        content = database_path.read_bytes()
    for local_path in (scratch_directory, Path(sys.prefix), fixture_path.parents[2]):
        assert os.fsencode(local_path) not in content, f"the workspace contains the local path {local_path}"
    fixture_path.write_bytes(content)


if __name__ == "__main__":
    main()
