"""The `command` agent: any program that reads the brief on stdin and prints its report on stdout."""

import asyncio
import os
import shutil
import time
from pathlib import Path

from cockpit_tui.process.output import TailBuffer
from cockpit_tui.process.toolchains import find_installation_root
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Fault, Outcome
from cockpit_tui.records.parsing import InvalidAnswerError, parse_answer_extras, parse_final_json_object
from cockpit_tui.records.text import format_code_block, format_single_line
from cockpit_tui.workers import model_catalog
from cockpit_tui.workers.agent import AgentCapabilities, find_missing_program_error
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.liveness import LivenessProbe

UNAVAILABLE_EXIT_CODE = 75  # EX_TEMPFAIL
MAX_REPORT_LENGTH = 4 << 20
EXIT_GRACE_SECONDS = 5


class CommandAgent:
    def __init__(self, config: WorkerConfig, root: Path) -> None:
        self._config, self._root = config, root

    def get_capabilities(self) -> AgentCapabilities:
        install_hint = "Install it, or correct `command` in the config."
        error = find_missing_program_error(self._config, self._config.command[0], self._root, install_hint)
        return AgentCapabilities(
            payer="its own account",
            is_stoppable=False,
            has_price=self._config.price is not None and not model_catalog.is_free(self._config),
            supports_images=True,
            configuration_error=error,
        )

    async def run_job(self, job: DispatchJob) -> Outcome:
        stdout, stderr = TailBuffer(MAX_REPORT_LENGTH), TailBuffer(2000)

        def handle_stdout(text: str) -> None:
            stdout(text)
            job.log.write_text(text)

        def handle_stderr(text: str) -> None:
            stderr(text)
            job.log.write_text(text)

        argv, readable_paths = resolve_command(self._config, self._root)
        stop_task = asyncio.create_task(_stop_process_after_answer(job, stdout))
        try:
            exit_code = await job.run_process(
                argv, job.request.brief, handle_stdout, handle_stderr, readable_paths=readable_paths
            )
        finally:
            stop_task.cancel()
        job.usage.cost_usd = parse_answer_extras(stdout.text).cost_usd
        if job.stop_reason and _has_final_answer(stdout.text):
            job.stop_reason, exit_code = "", 0  # the program printed its answer, and only failed to exit
        if exit_code == 0:
            return Outcome(text=stdout.text)
        if exit_code == UNAVAILABLE_EXIT_CODE:
            message = format_single_line(stderr.text) or f"it exited with {exit_code}, which requests a later retry"
            return Outcome(fault=Fault(kind="rate limit", message=message))
        output = (stderr.text or stdout.text[-2000:]).strip()
        details = f":\n{format_code_block(output)}" if output else "."
        return Outcome(text=stdout.text, error=f"The worker exited with {exit_code}{details}")


def resolve_command(config: WorkerConfig, root: Path) -> tuple[list[str], list[Path]]:
    """Return the argv for `config.command`, and the paths that it must read: its installation and file arguments."""
    program, *arguments = config.command
    if os.sep in program:
        program = str(root / program)
    executable = Path(shutil.which(program, path=config.env.get("PATH")) or program)
    program_directories = (executable.parent, executable.resolve().parent)
    private_directories = [Path.home(), root]
    installation_roots = [find_installation_root(directory, private_directories) for directory in program_directories]
    # The directory of a standalone script may contain anything, so only a real installation is readable in full.
    readable_directories = [directory for directory in installation_roots if directory not in program_directories]
    argument_files = [Path(argument) for argument in arguments if os.path.isabs(argument) and os.path.isfile(argument)]
    return [program, *arguments], [executable, *readable_directories, *argument_files]


async def _stop_process_after_answer(job: DispatchJob, stdout: TailBuffer) -> None:
    """Stop a program that is idle after its answer is on `stdout`, without waiting for `limits.idle_seconds`."""
    probe = LivenessProbe(job)
    while not job.stop_reason:
        last_activity_time, start_time = job.log.last_activity_time, time.time()
        await asyncio.sleep(EXIT_GRACE_SECONDS)
        is_finished = job.log.last_activity_time == last_activity_time and _has_final_answer(stdout.text)
        if is_finished and not await asyncio.to_thread(probe.is_agent_active, start_time, is_repeating=False):
            job.stop_reason = "The worker did not exit."
            job.stop_process()


def _has_final_answer(text: str) -> bool:
    try:
        keys = parse_final_json_object(text).keys()
    except InvalidAnswerError:
        return False
    is_stream_event = not keys.isdisjoint(("type", "event", "level"))  # more events will follow
    return not is_stream_event and not keys.isdisjoint(("summary", "verdict", "objective", "choice", "answer"))
