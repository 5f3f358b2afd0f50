"""Tests of unattended runs: notifications, time limits, archives, exports and version history."""

import json
import os
import shutil
import zipfile

from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step, make_worker, wait_until


def test_system_sleep_is_inhibited_during_work_and_notify_runs_at_each_stop(repo, tmp_path, monkeypatch):
    inhibit_marker, notifications_path = repo.records_directory / "inhibited", repo.records_directory / "notifications"
    caffeinate_path = tmp_path / "bin" / "caffeinate"
    caffeinate_path.parent.mkdir()
    caffeinate_path.write_text(f'#!/bin/sh\nshift; touch "{inhibit_marker}"; "$@"; rm "{inhibit_marker}"\n')
    caffeinate_path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{caffeinate_path.parent}:{os.environ['PATH']}")
    question_script = build_answer_script({"summary": "?", "question": "What color?"})
    script = f"""until [ -f "$NOTES/inhibited" ]; do sleep 0.05; done
    if [ "$COCKPIT_TASK" = asks ] && ! grep -q Blue "$BRIEF"; then {question_script}
    else until [ -s "$NOTES/notifications" ]; do sleep 0.05; done; {WRITE_TASK_FILE_SCRIPT}; fi"""
    notify_command = f'cat >> "{notifications_path}"; echo no mail; exit 9'
    repo.write_config(make_worker("coder1", script, count=2), project={"notify": notify_command})

    result = repo.run_plan(make_step("asks"), make_step("works"))
    assert result.exit_code == 3
    assert not inhibit_marker.exists()
    assert "`notify` exited with 9: no mail" in result.stderr
    repo.run_cli("answer", "asks", "Blue")
    assert repo.resume_run().exit_code == 0
    summaries = [json.loads(line) for line in notifications_path.read_text().splitlines()]
    assert [summary["status"] for summary in summaries] == ["running", "waiting", "done"]
    assert "What color?" in summaries[0]["needs"][0]


def test_max_time_pauses_a_run_that_can_be_resumed(repo):
    script = f'until [ -f "$NOTES/released" ]; do sleep 0.05; done; {WRITE_TASK_FILE_SCRIPT}'
    repo.write_config(make_worker("coder1", script))
    result = repo.run_plan(make_step(1), flags=["--max-time", "1"])
    assert (result.exit_code, result.summary["status"]) == (4, "paused")
    (repo.records_directory / "released").touch()
    assert repo.resume_run("--yes").exit_code == 0


def test_killed_run_is_packed_unpacked_only_in_a_fresh_clone_and_resumed(repo, tmp_path):
    origin_path, archive_path = tmp_path / "origin.git", tmp_path / "run.zip"
    repo.run_git("clone", "--bare", ".", str(origin_path))
    repo.run_git("remote", "add", "origin", str(origin_path))
    repo.run_git("fetch", "origin")
    repo.commit_files({"unpushed": ""})
    (tmp_path / "spec.md").write_text("The answer is 42.\n")
    script = f"""if [ "$COCKPIT_TASK" = 2 ] && [ ! -f partial ]; then touch partial "$NOTES/blocked"; sleep 600; fi
    {WRITE_TASK_FILE_SCRIPT}"""
    repo.write_config(make_worker("coder1", script))
    assert repo.run_cli("--batch", "--quick", "An unrelated private goal").exit_code == 3
    process = repo.start_plan(make_step(1), make_step(2, 1), flags=["--attach", str(tmp_path / "spec.md")])
    wait_until((repo.records_directory / "blocked").exists)
    process.kill()
    process.wait()

    assert repo.run_cli("pack", "README.md").exit_code == 2
    assert repo.run_cli("pack", str(archive_path)).exit_code == 0
    with zipfile.ZipFile(archive_path) as archive:
        assert b"private goal" not in archive.read("workspace.db")
    assert "fresh clone" in repo.run_cli("unpack", str(archive_path)).stderr

    shutil.rmtree(repo.root)
    repo.root = tmp_path / "clone"
    repo.root.mkdir()
    repo.run_git("init")
    assert "Fetch them" in repo.run_cli("unpack", str(archive_path)).stderr
    shutil.rmtree(repo.root / ".git")
    repo.run_git("clone", "--depth", "1", origin_path.as_uri(), ".")
    assert repo.run_cli("unpack", "README.md").exit_code == 2
    assert repo.run_cli("unpack", str(archive_path)).exit_code == 0

    assert repo.resume_run().task_statuses == {"1": "done", "2": "done"}
    assert repo.list_branch_files("cockpit/r2") == {"README.md", "unpushed", "partial", "task-1.txt", "task-2.txt"}
    assert [call.task for call in repo.read_worker_calls()] == ["1", "2", "2"]
    assert "The answer is 42." in repo.read_worker_calls()[-1].brief
    repo.run_git("fsck", "--connectivity-only")


def test_export_writes_plan_state_reports_and_briefs_without_overwriting_user_files(repo, tmp_path):
    repo.write_config(make_worker("coder1", 'echo "$COCKPIT_TASK" > task.txt; echo Task report'))
    assert repo.run_plan(make_step("../A|b"), constraints=["Keep the API"]).exit_code == 0
    output_directory = tmp_path / "export"
    output_directory.mkdir()
    export_arguments = ["export", "--markdown", str(output_directory)]
    plan_path, state_path = output_directory / "plan.md", output_directory / "state.md"
    plan_path.write_text("The user's plan")
    result = repo.run_cli(*export_arguments)
    assert (result.exit_code, os.listdir(output_directory)) == (2, ["plan.md"])
    assert "- plan.md" in result.stderr

    plan_path.rename(output_directory / "user.md")
    assert repo.run_cli(*export_arguments).exit_code == 0
    assert repo.run_cli(*export_arguments, "--briefs").exit_code == 0
    assert "Keep the API" in plan_path.read_text()
    assert "| ../A\\|b | Do step ../A\\|b | done |" in state_path.read_text()
    assert "Task report" in next(output_directory.glob("reports/task-a-b-*.md")).read_text()
    brief = repo.read_worker_calls()[0].brief
    assert brief.strip() in next(output_directory.glob("briefs/*.md")).read_text()
    assert json.loads(repo.run_cli("export", "--json", "--briefs").stdout)["dispatches"][0]["brief"] == brief

    state_path.write_text("Edited\n" + state_path.read_text())
    assert "- state.md" in repo.run_cli(*export_arguments).stderr


def test_earlier_plan_and_report_versions_can_be_read_and_restored(repo):
    script = f'echo "Attempt $COCKPIT_ATTEMPT"; {WRITE_TASK_FILE_SCRIPT}; echo $COCKPIT_ATTEMPT > attempt'
    repo.write_config(make_worker("coder1", script))
    assert repo.run_plan(make_step(1, checks=["grep 2 attempt"])).exit_code == 0
    assert repo.run_cli("report", "1", "--version", "1").stdout == "Attempt 1\n"
    assert "1 to 2" in repo.run_cli("restore", "task-1", "5").stderr
    assert repo.run_cli("restore", "task-1", "1").exit_code == 0
    assert repo.run_cli("restore", "plan", "1").exit_code == 0
    assert repo.run_cli("report", "task-1").stdout == "Attempt 1\n"
    versions = [line.split()[:2] for line in repo.run_cli("versions").stdout.splitlines()]
    assert ["plan", "2"] in versions
    assert ["task-1", "3"] in versions
    assert repo.run_cli("plan").stdout.startswith("# Plan, version 2 (proposed, by user)")
    first_plan = json.loads(repo.run_cli("plan", "--version", "1", "--json").stdout)
    assert first_plan["steps"][0]["checks"] == ["grep 2 attempt"]
