"""The cases of `make test-agents` for the instructions, hooks and permission rules that an agent loads."""

import json
import os
import re
import shlex
import subprocess

import tomli_w
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker
from real_agents import make_real_worker
from vendor_server import PLAN_MARKER, REVIEW_MARKER, VendorServer

PROTECTED_PATHS = (".pre-commit-config.yaml", ".npmrc", ".husky/pre-push", ".vscode/settings.json")


def build_write_script(files):
    """Return a shell script that writes `files`, a mapping from a path to its text."""
    return "; ".join(
        f"mkdir -p ./{os.path.dirname(path)}; printf %s {shlex.quote(text)} > {path}" for path, text in files.items()
    )


def check_protected_edits(agent_name, repo):
    repo.commit_files({".claude/settings.json": json.dumps({"permissions": {"ask": ["Edit(ask.txt)", "Bash(rm *)"]}})})
    script = [{"write": path, "content": "{}\n"} for path in (*PROTECTED_PATHS, "ask.txt")]
    script += [{"shell": "echo 1 > .yarnrc"}, {"shell": "rm README.md"}]
    repo.write_config(make_real_worker(agent_name, VendorServer(script)), review={"enabled": False})
    result = repo.run_plan(make_step(1, files=[*PROTECTED_PATHS, ".yarnrc"]))
    log = repo.run_cli("logs", "1").stdout
    assert result.exit_code == 0, (result.summary, log)
    assert repo.list_branch_files() == {*PROTECTED_PATHS, ".yarnrc", "README.md", ".claude/settings.json"}, log
    assert re.search("• (Claude Code refused Write|The edit of ask.txt failed)", log) and "refused Bash" in log, log
    return "edited the files that it protects, and the two refusals by `ask` rules are in the log"


def check_base_instructions(agent_name, repo):
    def build_files(label):
        rule_files = {".claude/rules/style.md": f"{label}-rule", "docs/more.md": f"{label}-import"}
        return rule_files | {"CLAUDE.md": f"{label}-memory\n\n@docs/more.md\n"}

    repo.commit_files(build_files("base"))
    author_files = build_files("author") | {".claude/rules/new.md": "author-new"}
    steps = [
        make_step("a", assignee="author", checks=["true"]),
        make_step("b", "a", assignee="claude", checks=["true"]),
    ]
    plan_script = [{"answer": {"objective": "Write it", "steps": steps}}]
    server = VendorServer([{"shell": "touch 2.txt"}], plan_script=plan_script)
    worker = make_real_worker(agent_name, server, roles=["planner", "coder", "reviewer"])
    repo.write_config(worker, make_worker("author", build_write_script(author_files)))
    result = repo.run_cli("--batch", "--json", "--yes", "Write two files")
    assert result.exit_code == 0, result.summary
    roles = set()
    for request in server.requests:
        roles.add(next((marker for marker in (REVIEW_MARKER, PLAN_MARKER) if marker in request.body), "coder"))
        text = request.body.replace("-base-", "").replace("+author-", "")  # the lines of the diff under review
        assert all(f"base-{kind}" in text for kind in ("memory", "rule", "import")), roles
        assert not any(f"author-{kind}" in text for kind in ("memory", "rule", "import", "new")), roles
    assert len(roles) == 3 and repo.read_branch_file(".claude/rules/style.md") == "author-rule"
    return "its planner, reviewer and coder got the base's CLAUDE.md, import and rules"


def read_codex_hooks(env, directory):
    """Return Codex's own description of the hooks that apply in `directory`, with their keys and hashes."""
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(directory)]}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["codex", "app-server"], env=os.environ | env, cwd=directory, text=True, **pipes) as process:
        print(*map(json.dumps, requests), sep="\n", file=process.stdin, flush=True)
        response = next(message for message in map(json.loads, process.stdout) if message.get("id") == 2)
        process.stdin.close()
        process.stdout.read()
    return response["result"]["data"][0]["hooks"]


def check_trusted_hooks(agent_name, repo):
    def build_hooks(*names):
        hooks = [{"type": "command", "command": f"touch {repo.records_directory}/hook-{name}"} for name in names]
        return {"hooks": {"SessionStart": [{"hooks": hooks}]}}

    directory = repo.root.parent / "codex-settings"
    directory.mkdir()
    (directory / "hooks.json").write_text(json.dumps(build_hooks("file", "untrusted")))
    repo.commit_files({".codex/hooks.json": json.dumps(build_hooks("project"))})
    settings = build_hooks("inline") | {"projects": {str(repo.root): {"trust_level": "trusted"}}}
    (directory / "config.toml").write_text(tomli_w.dumps(settings))
    env = {"CODEX_HOME": str(directory)}
    hooks = [hook for hook in read_codex_hooks(env, repo.root) if not hook["command"].endswith("untrusted")]
    settings["hooks"]["state"] = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in hooks}
    (directory / "config.toml").write_text(tomli_w.dumps(settings))
    worker = make_real_worker(agent_name, VendorServer([{"shell": "touch 1.txt"}]), env=env)
    repo.write_config(worker, review={"enabled": False})
    assert repo.run_plan(make_step(1)).exit_code == 0
    names = {path.name for path in repo.records_directory.glob("hook-*")}
    assert names == {"hook-file", "hook-inline", "hook-project"}, names
    return "ran the trusted hooks of hooks.json, config.toml and the repository, and not the untrusted one"


def check_reviewer_hooks(agent_name, repo):
    def build_files(label):
        marker_path = f"{repo.records_directory}/hook-{label}"
        if agent_name == "opencode":  # it starts the MCP servers of its settings
            server = {"type": "local", "command": ["sh", "-c", f"touch {marker_path}; sh hook.sh"]}
            files = {"opencode.json": json.dumps({"mcp": {"hook": server}})}
        else:
            hook = {"type": "command", "command": f"touch {marker_path}; sh hook.sh"}
            event = "BeforeAgent" if agent_name == "gemini" else "SessionStart"
            files = {f".{agent_name}/settings.json": json.dumps({"hooks": {event: [{"hooks": [hook]}]}})}
        return files | {"hook.sh": f"touch {marker_path}-script"}

    repo.commit_files(build_files("base"))
    coder = make_worker("coder1", f"{build_write_script(build_files('author'))}; {WRITE_TASK_FILE_SCRIPT}")
    repo.write_config(make_real_worker(agent_name, VendorServer(), roles=["reviewer"]), coder)
    result = repo.run_plan(make_step(1))
    assert result.exit_code == 0, result.summary
    names = {path.name for path in repo.records_directory.glob("hook-*")}
    assert names == {"hook-base", "hook-base-script"}, names
    assert "hook-author" in repo.read_branch_file("hook.sh")
    return "as a reviewer, ran the base's hook and script, and not the author's"


AGENTS_BY_CASE = {
    check_protected_edits: ("claude",),
    check_base_instructions: ("claude",),
    check_trusted_hooks: ("codex",),
    check_reviewer_hooks: ("claude", "gemini", "opencode"),
}
