"""Tests that agent output and user-supplied names are bounded, masked and never interpreted."""

import os
import sys

from harness import WRITE_TASK_FILE_SCRIPT, make_worker
from plan_helpers import get_failure_messages, make_per_task_worker, make_steps

API_KEY = "sk-dummy-1234567890abcdef"
MAX_RSS_BYTES = 300 << 20


def test_large_and_invalid_output_is_handled_in_bounded_memory(repo):
    scripts = {
        "long_line": f"head -c 5000000 /dev/zero | tr '\\0' x; printf '\\n\\377\\376 end\\n'; {WRITE_TASK_FILE_SCRIPT}",
        "no_newline": f"head -c 600000000 /dev/zero; {WRITE_TASK_FILE_SCRIPT}",
    }
    check = "[ ! -e task-no_newline.txt ] || head -c 400000000 /dev/zero"
    repo.write_config(make_per_task_worker(scripts), checks=[check], limits={"attempts": 1})
    process = repo.start_plan(*make_steps(scripts))
    _, wait_status, resource_usage = os.wait4(process.pid, 0)
    assert wait_status == 0
    assert "\ufffd\ufffd end" in repo.run_cli("logs", "long_line").stdout
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    assert resource_usage.ru_maxrss * bytes_per_unit < MAX_RSS_BYTES


def test_api_key_split_across_reads_is_masked_in_all_output_and_storage(repo, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", API_KEY)
    print_split_key = 'printf %.9s "$SERVICE_KEY"; sleep 0.2; echo "$SERVICE_KEY" | cut -c10-'
    scripts = {
        "stdout": f"{print_split_key}; {WRITE_TASK_FILE_SCRIPT}",
        "stderr": f"({print_split_key}) >&2; exit 1",
        "check": "touch print-key",
        "file": 'echo "$SERVICE_KEY" > key.txt',
    }
    check = f"[ ! -e print-key ] || {{ {print_split_key}; exit 1; }}"
    repo.write_config(
        make_per_task_worker(scripts), checks=[check], project={"pass_env": ["SERVICE_KEY"]}, limits={"attempts": 1}
    )
    result = repo.run_plan(*make_steps(scripts))
    failure_messages = get_failure_messages(repo)
    assert "[secret]" in failure_messages["stderr"]
    assert "[secret]" in failure_messages["check"]
    assert "contained a secret" in failure_messages["file"]
    texts = [result.stdout, result.stderr, repo.run_cli("export", "--json").stdout, repo.run_git("log", "-p", "--all")]
    texts += [path.read_text("latin-1") for path in (repo.root / ".git/cockpit").rglob("*") if path.is_file()]
    assert not any(API_KEY[9:] in text for text in texts)


def test_step_ids_and_titles_are_not_interpreted_in_commands_paths_refs_or_output(repo):
    step_ids = ["$(touch $NOTES/executed)", "../../traversal", 'it\'s "x"', "--force", "a.lock", "[b +", "r1/1@2"]
    title = "Do \x1b[2J[/x]\rit \x1b]0;title\x07 `touch executed`"
    repo.write_config(make_worker("coder1", 'printf "\\033[2J%s\\r" "$COCKPIT_TASK" | tee -a -- "-out $$"', count=4))
    result = repo.run_plan(*({"step_id": step_id, "action": title} for step_id in step_ids))
    assert result.task_statuses == dict.fromkeys(step_ids, "done")
    assert len({task["commit"] for task in result.tasks.values()}) == len(step_ids)
    output = result.stderr + repo.run_cli("logs", "--", "--force").stdout + repo.run_git("log", "cockpit/r1")
    assert "[/x]" in output
    assert "[b +" in output
    assert not {"\x1b", "\r", "\x07"} & set(output)
    assert not {"executed", "traversal", "traversal.log"} & {path.name for path in repo.root.parent.rglob("*")}
