"""An agent's access to the workspace tools over MCP, and the permissions of its specialist."""

import json
import sys

from acp.schema import InitializeRequest, NewSessionRequest, PromptRequest, RequestPermissionResponse
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker
from replay_workers import make_scripted_worker

from cockpit_tui.workers.tool_client import ToolClient

MCP_AGENT_SOURCE = """
import asyncio, json, os, shutil, sys
from mcp import Client, StdioServerParameters

async def main():
    records_directory = os.environ["NOTES"]
    sys.stdin.read()
    server = json.loads(sys.argv[sys.argv.index("--mcp-config") + 1])["mcpServers"]["cockpit"]
    shutil.copy(server["args"][-1], f"{records_directory}/credential")
    # With -S, Python does not add site-packages to its path, which simulates `pip install --user`.
    async with Client(StdioServerParameters(command=server["command"], args=["-S", *server["args"]])) as client:
        responses = [[tool.name for tool in (await client.list_tools()).tools]]
        for name, arguments in json.loads(os.environ["TOOL_CALLS"]):
            result = await client.call_tool(name, arguments)
            responses.append([result.is_error, result.content[0].text])
    json.dump(responses, open(f"{records_directory}/responses", "w"))
    print(json.dumps({"type": "result", "result": "Done."}))

asyncio.run(main())
"""
ACP_AGENT_SOURCE = """
import json, os

received_messages = []

def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

def receive_message():
    received_messages.append(json.loads(input()))
    json.dump(received_messages, open(os.environ["NOTES"] + "/" + os.environ["COCKPIT_ROLE"], "w"))
    return received_messages[-1]

send_message(id=receive_message()["id"], result={"protocolVersion": 1})
send_message(id=receive_message()["id"], result={"sessionId": "s"})
send_message(id=receive_message()["id"], result={})
prompt_request = receive_message()
options = [{"optionId": kind, "kind": kind, "name": ""} for kind in ("allow_always", "allow_once", "reject_once")]
for kind in ("read", "edit", "execute", "fetch", "switch_mode"):
    params = {"toolCall": {"toolCallId": kind, "kind": kind}, "options": options}
    send_message(id=kind, method="session/request_permission", params=params)
    receive_message()
send_message(id="file", method="fs/write_text_file", params={})
receive_message()
can_write = os.system("touch by-$COCKPIT_ROLE") == 0
content = {"text": json.dumps({"verdict": "reject" if can_write else "approve"})}
send_message(method="session/update", params={"update": {"sessionUpdate": "agent_message_chunk", "content": content}})
send_message(id=prompt_request["id"], result={"stopReason": "end_turn"})
"""
JSON_RPC_METHOD_NOT_FOUND = -32601


def make_python_worker(repo, agent_name, source, **settings):
    """Return a worker whose program is the Python `source`."""
    (repo.records_directory / "agent.py").write_text(source)
    return make_scripted_worker(agent_name, f'exec "{sys.executable}" "$NOTES/agent.py" "$@"', **settings)


def test_agent_calls_every_workspace_tool_over_mcp(repo):
    tool_calls = [
        *([f"add_{kind}", {"title": f"A {kind} on zebras"}] for kind in ("research", "knowledge", "idea", "issue")),
        ["search_workspace", {"text": "zebras"}],
        ["read_plan", {}],
        ["add_idea", {"titel": "x"}],
        ["mark_done", {}],
        ["ask_user", {"question": "Which color?"}],
    ]
    repo.commit_files({"mcp.py": "raise SystemExit('A project module shadowed the mcp package.')"})
    env = {"TOOL_CALLS": json.dumps(tool_calls)}
    mcp_worker = make_python_worker(repo, "claude", MCP_AGENT_SOURCE, name="mcp-client", env=env)
    repo.write_config(make_worker("first-author", WRITE_TASK_FILE_SCRIPT), mcp_worker)
    steps = [make_step(1, assignee="first-author"), make_step(2, 1, assignee="mcp-client")]
    result = repo.run_plan(*steps, constraints=['Keep "é"'])

    tool_names, *tool_results = json.loads((repo.records_directory / "responses").read_text())
    assert set(tool_names) == {name for name, _ in tool_calls} - {"mark_done"}
    assert [is_error for is_error, _ in tool_results] == [False] * 6 + [True, True, False]
    search_text, plan_text, validation_error = (text for _, text in tool_results[4:7])
    assert "A research on zebras" in search_text and "A knowledge on zebras" in search_text
    assert "1 (done): Do step 1" in plan_text and "first-author" not in plan_text
    assert '## Constraints\n- Keep "é"\n' in plan_text
    assert "Did you mean 'title'" in validation_error
    export = repo.export_workspace()
    assert all("zebras" in export[table][0]["title"] for table in ("research", "knowledge", "ideas", "issues"))
    assert (result.exit_code, export["tasks"][1]["question"]) == (3, "Which color?")


def test_credential_is_rejected_after_its_dispatch_ends(repo):
    client_source = (
        f"from pathlib import Path; from {ToolClient.__module__} import ToolClient\n"
        f"print(ToolClient(Path('{repo.records_directory}/credential')).call_tool('read_plan', {{}}))"
    )
    script = f"""[ -e "$NOTES/credential" ] || cp "$HOME"/../cockpit-tools.json "$NOTES/credential"
    "{sys.executable}" -c "$CLIENT_SOURCE" > $COCKPIT_TASK; echo '{{"type": "result"}}'"""
    repo.write_config(make_scripted_worker("claude", script, env={"CLIENT_SOURCE": client_source}))
    assert repo.run_plan(make_step(1), make_step(2, 1)).exit_code == 0
    assert "Reach the goal" in repo.read_branch_file("1")
    assert "its dispatch has ended" in repo.read_branch_file("2")


def test_acp_messages_match_schema_and_only_coder_can_write(repo):
    repo.write_config(make_python_worker(repo, "opencode", ACP_AGENT_SOURCE, roles=["coder", "reviewer"]))
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert "by-coder" in repo.list_branch_files()
    for role, expected_edit_option in {"coder": "allow_once", "reviewer": "reject_once"}.items():
        messages = json.loads((repo.records_directory / role).read_text())
        initialize_request, session_request, model_request, prompt_request, *responses = messages
        *permission_responses, write_response = responses
        InitializeRequest.model_validate(initialize_request["params"])
        NewSessionRequest.model_validate(session_request["params"])
        PromptRequest.model_validate(prompt_request["params"])
        assert model_request["params"]["modelId"] == "anthropic/claude-sonnet-5"
        assert write_response["error"]["code"] == JSON_RPC_METHOD_NOT_FOUND
        selected_options = [
            RequestPermissionResponse.model_validate(response["result"]).outcome.option_id
            for response in permission_responses
        ]
        assert selected_options == ["allow_once", expected_edit_option, "allow_once", "reject_once", "reject_once"]
