"""The `single` pattern, which is the default."""

from cockpit_tui.patterns.protocol import Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.keys import WORK_CALL_NAME


async def run_single(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Dispatch `task` to one worker."""
    reply = await runtime.request_answer(
        WORK_CALL_NAME, task.specialist, task.brief, WorkAnswer, snapshot=task.snapshot, continuation=task.continuation
    )
    return Candidate.from_reply(reply)
