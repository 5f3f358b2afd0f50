"""The duration of every command and every workspace tool, on a small run and on a large one."""

import asyncio
import time

from workload import WRITE_TASK_FILE_SCRIPT, BenchmarkProject, make_random_step_graph, make_step

from cockpit_tui.records.dispatch import DispatchRequest
from cockpit_tui.records.rows import Dispatch, Knowledge
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.tools import WORKSPACE_TOOLS, WorkspaceTools

TASK_COUNTS = (10, 100_000)
CODER_SCRIPT = f"""case $COCKPIT_TASK in
fails) exit 1 ;;
asks) echo '{{"question": "Which port?"}}' ;;
*) {WRITE_TASK_FILE_SCRIPT} ;;
esac"""
READ_ONLY_COMMANDS = ["--help", "status", "status --json", "logs lands", "search file", "diff", "report", "versions"]
TARGET_SECONDS = {"--help": "0.15", "status": "0.3", "status --json": "0.3"}
TOOL_ARGUMENTS = {"text": "finding 7", "title": "A note", "question": "Which port?"}


def measure_commands():
    """Time each command and tool. Three tasks run and the rest depend on one that fails, which keeps setup fast."""
    for task_count in TASK_COUNTS:
        with BenchmarkProject(file_count=min(task_count, 10_000)) as project:
            for name, seconds in _time_commands(project, task_count):
                yield f"`{name}`, {task_count:,} tasks", seconds, "s", TARGET_SECONDS.get(name, "")
            for name, seconds in asyncio.run(_time_tools(project, task_count)):
                yield f"Tool `{name}`, {task_count:,} tasks and notes", 1000 * seconds, "ms", ""


def _time_commands(project, task_count):
    """Yield the name and the duration in seconds of each command."""

    def time_command(command_line, expected_exit_code=0):
        measurement = project.run_cli(*command_line.split(), expected_exit_code=expected_exit_code)
        return command_line, measurement.elapsed_seconds

    blocked_steps = [
        step | {"dependencies": step["dependencies"] or ["fails"]} for step in make_random_step_graph(task_count - 3)
    ]
    plan_flags = project.write_plan([make_step("lands"), make_step("fails"), make_step("asks"), *blocked_steps])
    export_path = str(project.temporary_directory / "export")
    pack_path = str(project.temporary_directory / "pack")
    project.write_config(CODER_SCRIPT, attempts=1)
    yield "--plan, to the request for approval", project.run_cli(*plan_flags, expected_exit_code=3).elapsed_seconds
    yield time_command("approve")
    yield time_command("--batch --resume", expected_exit_code=3)
    yield from map(time_command, READ_ONLY_COMMANDS * 3)
    yield from map(time_command, ["plan", "export --json"])
    yield "export --markdown", project.run_cli("export", "--markdown", export_path).elapsed_seconds
    yield "pack", project.run_cli("pack", pack_path).elapsed_seconds
    project.run_git("clone", "--single-branch", ".", "../clone")
    yield "unpack", project.run_cli("-C", "../clone", "unpack", pack_path).elapsed_seconds
    yield from map(time_command, ["answer asks 80", "retry fails", "cancel fails"])
    (project.root / "user.txt").write_text("A change by the user.\n")
    project.commit_all()
    yield from map(time_command, ["sync", "apply", "revert lands", "clean"])
    project.run_cli(*plan_flags, expected_exit_code=3)
    yield from map(time_command, ["reject smaller", "restore plan 1", "doctor"])
    (project.root / "cockpit.toml").write_text("")
    yield time_command("trust")
    project.config_path.unlink()
    yield time_command("init")


async def _time_tools(project, note_count):
    """Add `note_count` notes, and return the name and the duration in seconds of three calls to each tool."""
    async with Workspace(project.root / ".git" / "cockpit") as workspace:
        notes = [
            Knowledge(run="r1", title=f"Finding {index}", body=f"Module {index % 997} caches its rows.")
            for index in range(note_count)
        ]
        await workspace.run_transaction(lambda transaction: [transaction.add_row(note) for note in notes])
        dispatch = workspace.find_latest_row(Dispatch, run="r1", task="lands")
        request = DispatchRequest(
            **dict(dispatch.request), run="r1", task="lands", key=dispatch.key, worker=dispatch.worker, brief=""
        )
        tools = WorkspaceTools(workspace, request)
        durations = []
        for name, tool in [*WORKSPACE_TOOLS.items()] * 3:
            arguments = {key: value for key, value in TOOL_ARGUMENTS.items() if key in tool.arguments_type.model_fields}
            start_time = time.monotonic()
            result = await tools.call_tool(name, arguments)
            durations.append((name, time.monotonic() - start_time))
            assert not result.startswith("Error"), result
        return durations
