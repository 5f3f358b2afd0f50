"""Conversations of the `model` agent that continue in a later dispatch."""

from harness import make_step, wait_until
from model_server import ModelServer, make_tool_call

from cockpit_tui.workers.model.conversation import Conversation


def test_retry_appends_a_follow_up_to_the_unchanged_history(repo):
    script = [make_tool_call("run", command="echo 1 > a"), "Done.", make_tool_call("run", command="echo 2 > a"), "Ok."]
    with ModelServer(*script) as server:
        worker = {"name": "m", "agent": "model", "model": "openai/gpt-5", "api_base": server.url, "roles": ["coder"]}
        repo.write_config(worker)
        assert repo.run_plan(make_step(1, checks=["grep 2 a"])).exit_code == 0
    *history, answer, follow_up = server.requests[2]["messages"]
    assert (history, answer["content"]) == (server.requests[1]["messages"], "Done.")
    assert "Why the last attempt was not accepted" in follow_up["content"]
    assert [dispatch["usage"]["input_tokens"] for dispatch in repo.export_workspace()["dispatches"]] == [2000, 2000]


def test_message_arrives_at_the_next_model_call_of_the_same_dispatch(repo):
    started_path = repo.records_directory / "started"
    command = f'touch a {started_path}; until test -e "$HOME/../cockpit-mailbox"; do sleep 0.05; done'
    with ModelServer(make_tool_call("run", command=command), "Done.") as server:
        worker = {"name": "m", "agent": "model", "model": "openai/gpt-5", "api_base": server.url, "roles": ["coder"]}
        repo.write_config(worker)
        process = repo.start_plan(make_step(1))
        wait_until(started_path.exists)
        repo.run_cli("message", "1", "MESSAGE-4711")
        assert repo.wait_for_result(process).exit_code == 0
    assert len(server.requests) == 2 and "MESSAGE-4711" in server.requests[1]["messages"][-1]["content"]
    assert "The agent has received the message." in repo.run_cli("logs", "1").stdout


def test_follow_up_survives_the_trimming_of_its_exchange():
    conversation = Conversation("System", "Brief", [])
    conversation.add_exchange({"role": "assistant", "content": "x" * 9000})
    conversation.add_follow_up("FOLLOW-UP")
    conversation.add_exchange({"role": "assistant", "content": "Latest"}, "Result")
    assert [message["content"] for message in conversation.trim_messages(500)] == [
        "System",
        "Brief\n\nFOLLOW-UP",
        "Latest",
        "Result",
    ]
