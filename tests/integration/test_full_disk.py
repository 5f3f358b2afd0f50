"""Tests that fill a small tmpfs at each stage of a task."""

import json
import subprocess

import pytest
from harness import APPROVE_SCRIPT, COCKPIT_EXECUTABLE, make_reviewer, make_step, make_worker
from plan_helpers import PROGRAM_PATHS

UNSHARE_COMMAND = [PROGRAM_PATHS["unshare"], "--map-root-user", "--mount"]
RUN_AND_RESUME_SCRIPT = """
mount=$1 mount_point=$2 source=$3; shift 3
"$mount" -t tmpfs -o size=24m disk "$mount_point" || exit 9
cp -R "$source" "$mount_point/repo" && cd "$mount_point/repo" || exit 9
export XDG_STATE_HOME="$mount_point/state"
"$@" --yes --plan "$source/../plan.json" > "$mount_point.run" 2>&1; echo $? >> "$mount_point.run"
rm -f "$mount_point/filler"
"$@" --resume > "$mount_point.resume"; git show cockpit/r1:log > "$mount_point.log"; git fsck --no-dangling
"""


def can_mount_tmpfs(mount_point):
    command = [*UNSHARE_COMMAND, PROGRAM_PATHS["mount"], "-t", "tmpfs", "disk", str(mount_point)]
    return None not in command and subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.parametrize("failing_stage", ["agent", "snapshot", "log", "check", "review"])
def test_full_disk_pauses_the_run_and_resume_loses_nothing(repo, tmp_path, failing_stage):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if not can_mount_tmpfs(mount_point):
        pytest.skip("cannot mount a tmpfs in a private mount namespace")
    filler_path = mount_point / "filler"

    def build_fill_script(stage, next_command=":"):
        """Return a script that fills the disk once and runs `next_command`, or a no-op if `stage` is not tested."""
        if stage != failing_stage:
            return ":"
        is_first_call = f'mkdir "{repo.records_directory}/filled" 2>/dev/null'
        return f'{is_first_call} && {{ cat /dev/zero > "{filler_path}"; {next_command}; }}; true'

    truncate_code = "import os, sys; os.truncate(sys.argv[1], os.path.getsize(sys.argv[1]) - 600_000)"
    free_600_kb = f"python -Sc '{truncate_code}' '{filler_path}'"
    coder_script = f"""grep -qsx $COCKPIT_TASK log || echo $COCKPIT_TASK >> log
    [ $COCKPIT_TASK = 1 ] || head -c 3000000 /dev/urandom > large
    if [ $COCKPIT_TASK = 2 ]; then
        {build_fill_script("agent", "exit 1")}
        {build_fill_script("snapshot", free_600_kb)}
        {build_fill_script("log", "seq 99999")}
    fi"""
    repo.write_config(
        make_worker("coder1", coder_script),
        make_reviewer(f"if [ -e large ]; then {build_fill_script('review')}; fi; {APPROVE_SCRIPT}"),
        checks=[f"if [ -e large ]; then {build_fill_script('check', 'exit 1')}; fi"],
        limits={"attempts": 1},
        sandbox={"writable": [str(repo.records_directory), str(mount_point)]},
    )
    repo.write_plan(make_step(1), make_step(2, 1), make_step(3, 2))
    cockpit_command = [COCKPIT_EXECUTABLE, "--config", repo.config_path, "--batch", "--json"]
    script_arguments = [PROGRAM_PATHS["mount"], mount_point, repo.root, *cockpit_command]
    command = [*UNSHARE_COMMAND, "sh", "-c", RUN_AND_RESUME_SCRIPT, "sh", *script_arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=180)

    run_output = mount_point.with_suffix(".run").read_text()
    assert "The disk is full" in run_output
    assert "Traceback" not in run_output, run_output
    *_, run_summary, run_exit_code = run_output.splitlines()
    assert (json.loads(run_summary)["status"], run_exit_code) == ("paused", "4")
    resume_summary = mount_point.with_suffix(".resume").read_text().splitlines()[-1]
    assert (process.returncode, json.loads(resume_summary)["status"]) == (0, "done"), process.stderr
    assert mount_point.with_suffix(".log").read_text() == "1\n2\n3\n"
