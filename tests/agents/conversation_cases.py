"""The cases of `make test-agents` for continued conversations and for the vendor's prompt cache."""

import json
import os
from pathlib import Path

import pytest
from harness import make_step, wait_until
from real_agents import AGENT_NAMES, VENDOR_CLIS, make_real_worker
from vendor_apis import INPUT_TOKENS
from vendor_server import VendorServer

FILE_COUNT, LINES_PER_FILE, CHARACTERS_PER_TOKEN = 20, 100, 4
MAX_UNCACHED_RATIO = 1 / 5
FOLLOW_UP_MARKER = "Answer in the same format as before"
WRITE_ATTEMPT_STEP = {"shell": "cat attempt.txt; echo $COCKPIT_ATTEMPT > attempt.txt"}


class ConversationServer(VendorServer):
    """A server that runs `work_script` in a new conversation, and `follow_up_script` after a follow-up."""

    def __init__(self, work_script, follow_up_script=(WRITE_ATTEMPT_STEP,), marker=FOLLOW_UP_MARKER):
        super().__init__(work_script)
        self._follow_up_script, self._marker, self._first_index = follow_up_script, marker, None

    def advance_script(self, request_text, step_index):
        if self._marker not in request_text:
            return super().advance_script(request_text, step_index)
        self._first_index = step_index if self._first_index is None else self._first_index
        steps = self._follow_up_script[step_index - self._first_index :]
        return dict(steps[0]) if steps else {"text": "Corrected."}

    def list_follow_up_bodies(self):
        return [request.body for request in self.requests if self._marker in request.body]


def list_prompt_blocks(request):
    """Return the tools, the system prompt and the messages of `request`, in the order in which vendors cache them."""
    body = json.loads(request.body, object_hook=lambda item: {k: v for k, v in item.items() if k != "cache_control"})
    blocks = [body.get("tools"), body.get("instructions"), body.get("systemInstruction"), *body.get("system", [])]
    for message in body.get("messages") or body.get("input") or body["contents"]:
        content = message.get("content") or message.get("parts") or [message | {"id": None}]
        blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [json.dumps(block, sort_keys=True) for block in blocks if block]


def count_shared_blocks(blocks, other_blocks):
    pairs = enumerate(zip(blocks, other_blocks, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(blocks), len(other_blocks)))


def count_tokens(blocks):
    return sum(map(len, blocks)) // CHARACTERS_PER_TOKEN


def list_uncached_token_counts(requests):
    """Return the tokens of each of `requests` after the longest run of blocks that an earlier request started with."""
    prompts = list(map(list_prompt_blocks, requests))
    return [
        count_tokens(blocks[max((count_shared_blocks(blocks, other) for other in prompts[:index]), default=0) :])
        for index, blocks in enumerate(prompts)
    ]


def configure_worker(repo, agent_name, server, attempts=3, **settings):
    worker = make_real_worker(agent_name, server, roles=["coder"], **settings)
    repo.write_config(worker, review={"enabled": False}, limits={"attempts": attempts})


def fail_first_attempt(repo, agent_name):
    """Run a task until its only attempt has failed, and request a retry. Return the server and the conversation."""
    server = ConversationServer([WRITE_ATTEMPT_STEP])
    configure_worker(repo, agent_name, server, attempts=1)
    assert repo.run_plan(make_step(1, checks=["grep 2 attempt.txt"])).task_statuses == {"1": "failed"}
    conversation_id = repo.export_workspace()["dispatches"][0]["request"]["conversation_id"]
    (directory,) = Path.home().glob(f".local/state/cockpit/*/conversations/{conversation_id}")
    return server, directory


def retry_to_done(repo):
    repo.run_cli("retry", "1")
    result = repo.resume_run()
    assert (result.task_statuses, result.tasks["1"]["attempts"]) == ({"1": "done"}, 2), repo.run_cli("logs", "1").stdout


def check_retry_tokens(agent_name, repo):
    """Attempt 2 continues attempt 1. Attempt 3 starts a new conversation, and has to read the files again."""
    lines = range(LINES_PER_FILE)
    files = {f"m{n}.py": "".join(f"value_{n}_{i} = compute({n}, {i})\n" for i in lines) for n in range(FILE_COUNT)}
    repo.commit_files(files)
    server = ConversationServer([*({"shell": f"cat {name}"} for name in files), WRITE_ATTEMPT_STEP])
    configure_worker(repo, agent_name, server)
    result = repo.run_plan(make_step(1, checks=["grep 3 attempt.txt"]))
    assert result.task_statuses == {"1": "done"}, repo.run_cli("logs", "1").stdout
    call_count, usages = FILE_COUNT + 2, [dispatch["usage"] for dispatch in repo.export_workspace()["dispatches"]]
    assert [usage["input_tokens"] / INPUT_TOKENS for usage in usages] == [call_count, 2, call_count], usages
    assert usages[1]["cost_usd"] / 2 == pytest.approx(usages[0]["cost_usd"] / call_count), usages
    follow_up_bodies = server.list_follow_up_bodies()
    assert len(follow_up_bodies) == 2 and all(f"value_{n}_7 " in follow_up_bodies[0] for n in range(FILE_COUNT))
    counts = list_uncached_token_counts(server.requests)
    retry_tokens, fresh_tokens = sum(counts[call_count : call_count + 2]), sum(counts[call_count + 2 :])
    summary = f"uncached input tokens: {retry_tokens:,} continued, {fresh_tokens:,} fresh"
    assert retry_tokens <= fresh_tokens * MAX_UNCACHED_RATIO, summary
    return summary


def check_continuation_after_kill(agent_name, repo):
    started_path = repo.records_directory / "started"
    steps = [{"shell": "echo RESULT-$((4700 + 11))"}, {"shell": f"sleep 2; touch {started_path}; sleep 985"}]
    server = ConversationServer(steps)
    configure_worker(repo, agent_name, server)
    process = repo.start_plan(make_step(1))
    wait_until(started_path.exists)
    process.kill()
    process.wait()
    result = repo.resume_run()
    assert (result.task_statuses, result.tasks["1"]["attempts"]) == ({"1": "done"}, 1), result.summary
    assert "RESULT-4711" in server.list_follow_up_bodies()[0]
    return "the resume had the tool results from before the kill"


def check_continuation_in_other_checkout(agent_name, repo):
    server, directory = fail_first_attempt(repo, agent_name)
    old_checkout = Path(json.loads((directory / "state.json").read_text())["checkout_directory"])
    (old_checkout.parent / "lease").touch()  # the pool never reuses a checkout with a lease
    retry_to_done(repo)
    is_continued = bool(server.list_follow_up_bodies())
    assert is_continued == (agent_name != "opencode"), repo.run_cli("logs", "1").stdout
    uncached_tokens = sum(list_uncached_token_counts(server.requests)[2:])
    return f"{'continued' if is_continued else 'new conversation'}, with {uncached_tokens:,} uncached tokens"


def check_corrupt_conversation(agent_name, repo):
    server, directory = fail_first_attempt(repo, agent_name)
    for path in filter(Path.is_file, (directory / "files").rglob("*")):
        path.write_text("corrupt\n")
    retry_to_done(repo)
    assert not server.list_follow_up_bodies()
    return "the same dispatch started a new conversation"


def check_shared_prefix(agent_name, repo):
    barrier = f"touch {repo.records_directory}/$COCKPIT_TASK $COCKPIT_TASK.txt; cd {repo.records_directory}"
    server = VendorServer([{"shell": f"{barrier}; until test -e 1 -a -e 2; do sleep 0.1; done"}])
    configure_worker(repo, agent_name, server, count=2)
    assert repo.run_plan(make_step(1), make_step(2)).exit_code == 0
    first_prompts = sorted(map(list_prompt_blocks, server.requests), key=len)[:2]
    shared_blocks = first_prompts[0][: count_shared_blocks(*first_prompts)]
    shared_text = os.path.commonprefix([blocks[len(shared_blocks)] for blocks in first_prompts])  # noqa: RUF071
    # Gemini CLI names a directory of the seat near the end of its system prompt.
    assert ("Private Project Memory" if agent_name == "gemini" else "## Your step") in shared_text, shared_text
    shared_tokens = count_tokens([*shared_blocks, shared_text])
    return f"two seats share the first {shared_tokens:,} of {count_tokens(first_prompts[0]):,} tokens"


def check_message(agent_name, repo):
    """The message is sent during a tool call, which ends once the log has the message."""
    started_path, release_path = repo.records_directory / "started", repo.records_directory / "release"
    wait_step = {"shell": f"touch {started_path}; until test -e {release_path}; do sleep 0.1; done"}
    server = ConversationServer([{"shell": "echo RESULT-$((4700 + 11))"}, wait_step], marker="MESSAGE-4711")
    configure_worker(repo, agent_name, server, attempts=1)
    process = repo.start_plan(make_step(1))
    wait_until(started_path.exists, 180)
    repo.run_cli("message", "1", "MESSAGE-4711")
    wait_until(lambda: "MESSAGE-4711" in repo.run_cli("logs", "1").stdout)
    release_path.touch()
    result = repo.wait_for_result(process)
    assert (result.task_statuses, result.tasks["1"]["attempts"]) == ({"1": "done"}, 1), result.summary
    assert "RESULT-4711" in server.list_follow_up_bodies()[0]
    dispatch_count = len(repo.export_workspace()["dispatches"])
    assert dispatch_count == (1 if agent_name == "claude" else 2), repo.run_cli("logs", "1").stdout
    return "it arrived at the next model call" if dispatch_count == 1 else "it was interrupted, and continued with it"


AGENTS_BY_CASE = {
    check_message: AGENT_NAMES,
    check_retry_tokens: AGENT_NAMES,
    check_continuation_after_kill: AGENT_NAMES,
    check_continuation_in_other_checkout: AGENT_NAMES,
    check_corrupt_conversation: AGENT_NAMES,
    check_shared_prefix: VENDOR_CLIS,
}
