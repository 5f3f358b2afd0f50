"""The network allowlist and the namespaces, against servers on loopback or in a private network."""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from harness import make_step, make_worker, wait_until

from cockpit_tui.process import isolation
from cockpit_tui.process.launcher import Launcher, ProcessSpec
from cockpit_tui.process.output import SecretMasker, TailBuffer
from cockpit_tui.records.errors import RunPausedError

pytestmark = pytest.mark.skipif(isolation.detect_support() != isolation.FULL_SUPPORT, reason="needs user namespaces")
USER_PROXY = {"http_proxy": "http://proxy.test:3128", "https_proxy": "http://proxy.test:3128"}


@pytest.fixture(scope="module")
def private_networks():
    """A function that runs a Python script in the private network of a mode, and returns the result."""
    helper_path, pipe = Path(__file__).with_name("private_network.py"), subprocess.PIPE
    with (
        subprocess.Popen([sys.executable, helper_path, "namespaces"], stdin=pipe, stdout=pipe, text=True) as full,
        subprocess.Popen([sys.executable, helper_path, "fallback"], stdin=pipe, stdout=pipe, text=True) as fallback,
    ):

        def run_script(mode, script, **fields):
            process = fallback if mode == "fallback" else full
            print(json.dumps({"script": script, **fields}), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run_script


@pytest.fixture(params=["namespaces", "fallback"])
def run_script(request, private_networks):
    return lambda script, **fields: private_networks(request.param, script, **fields)


def build_request_script(url):
    return f"import urllib.request; print(len(urllib.request.urlopen({url!r}, timeout=20).read()))"


@pytest.mark.parametrize("entry", ["api.test", "api.test:80", "*.test"])
def test_allowed_host_is_reachable(run_script, entry):
    result = run_script(build_request_script("http://api.test/path"), hosts=[entry])
    assert (result["output"], result["blocked"]) == ("1000000\n", [])
    assert "80 /path" in result["requests"]


def test_other_host_is_blocked_without_a_dns_query(run_script):
    result = run_script(build_request_script("http://other.test/"), hosts=["api.test"])
    assert result["exit_code"] == 1 and result["requests"] == []
    assert result["blocked"] in (["other.test"], ["other.test:80"])


def test_other_port_of_an_allowed_host_is_blocked(run_script):
    result = run_script(build_request_script("http://api.test:81/"), hosts=["api.test:80"])
    assert result["blocked"] == ["api.test:81"] and "81 /" not in result["requests"]


def test_direct_connection_to_an_address_is_blocked(run_script):
    result = run_script("import socket; socket.create_connection(('198.51.100.7', 443))", hosts=[])
    assert result["blocked"] == ["198.51.100.7:443"] and "ConnectionRefusedError" in result["output"]


def test_learning_records_the_name_and_the_port(run_script):
    result = run_script(build_request_script("http://registry.test:81/"), hosts=[], is_learning=True)
    assert result["exit_code"] == 0 and "registry.test:81" in result["contacted"]


def test_allowed_request_goes_through_the_users_proxy(run_script):
    result = run_script(build_request_script("http://api.test/path"), hosts=["api.test"], env=USER_PROXY)
    assert result["exit_code"] == 0 and "3128 http://api.test/path" in result["requests"]


@pytest.mark.parametrize("url", ["http://other.test/", "https://other.test/"])
def test_users_proxy_does_not_widen_the_allowlist(run_script, url):
    result = run_script(build_request_script(url), hosts=["api.test"], env=USER_PROXY)
    assert "403" in result["output"] and not any(request.startswith("3128") for request in result["requests"])


def test_own_server_is_reachable_and_not_reported(run_script):
    script = """import socket
socket.socket().connect_ex(("127.0.0.1", 8080))
server = socket.create_server(("127.0.0.1", 8080))
socket.create_connection(("localhost", 8080))
unix_server = socket.create_server("own.sock", family=socket.AF_UNIX)
socket.socket(socket.AF_UNIX).connect("own.sock")"""
    result = run_script(script, hosts=[])
    assert (result["exit_code"], result["blocked"], result["contacted"]) == (0, [], []), result["output"]


@pytest.mark.parametrize("is_allowed", [True, False])
def test_unix_socket_is_reachable_only_if_allowed(run_script, tmp_path_factory, is_allowed):
    path = str(tmp_path_factory.mktemp("s") / "daemon.sock")
    with socket.create_server(path, family=socket.AF_UNIX):
        result = run_script(
            f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})", hosts=[path] * is_allowed
        )
    assert (result["exit_code"], result["blocked"]) == ((0, []) if is_allowed else (1, [path]))


def test_only_the_fallback_reports_limits(private_networks):
    assert private_networks("namespaces", "")["limits"] is None
    assert "refuses user namespaces" in private_networks("fallback", "")["limits"]


@pytest.fixture
def start_confined(tmp_path):
    """A function that starts a shell script which may write only to `tmp_path/own`, and returns it with its output."""
    (tmp_path / "own").mkdir()
    writable_paths = [str(tmp_path / "own"), "/dev/null", "/dev/ptmx", "/dev/pts"]

    def start_script(script):
        output = TailBuffer(1000)
        spec = ProcessSpec(["sh", "-c", script], writable_paths[0], dict(os.environ), ["/"], writable_paths, hosts=[])
        return launcher.start_process(spec, "", output, output), output

    with (
        (tmp_path / "lock").open("w") as lock,
        closing(Launcher(lock.fileno(), SecretMasker(), sandbox_enabled=True)) as launcher,
    ):
        yield start_script


async def test_file_modes_change_only_in_writable_paths(start_confined, tmp_path):
    (tmp_path / "outside").touch(0o600)
    process, _ = start_confined("touch inside; chmod 700 inside ../outside")
    await process.wait()
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("own/inside", "outside")] == [0o700, 0o600]


async def test_command_sees_its_own_uid_and_only_its_own_terminals(start_confined):
    controller, terminal = os.openpty()
    with open(controller), open(terminal):
        script = f"test ! -e {os.ttyname(terminal)} && python -Sc 'import os; os.openpty(); print(os.getuid())'"
        process, output = start_confined(script)
        assert (await process.wait(), output.text) == (0, f"{os.getuid()}\n")


async def test_detached_process_dies_with_its_killed_supervisor(start_confined, tmp_path):
    process, _ = start_confined("env -i setsid sleep 600 & touch started; sleep 600")
    wait_until((tmp_path / "own/started").exists)
    process._read_control_socket()
    supervisor = psutil.Process(process.pid).parent()
    descendants = supervisor.children(recursive=True)
    supervisor.kill()
    with pytest.raises(RunPausedError):
        await process.wait()
    assert len(descendants) >= 2 and psutil.wait_procs(descendants, timeout=30)[1] == []


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def build_connect_command(port):
    return f"python -Sc \"import socket; socket.create_connection(('127.0.0.1', {port}))\" 2>/dev/null"


@pytest.mark.parametrize("blocked_command", ["agent", "check"])
def test_blocked_host_uses_no_attempt_and_can_be_allowed(repo, port, blocked_command):
    connect = build_connect_command(port)
    script, check = (f"{connect} && touch done", "true") if blocked_command == "agent" else ("touch done", connect)
    repo.write_config(make_worker("coder", script), limits={"attempts": 1})
    result = repo.run_plan(make_step(1, checks=[check]))
    assert result.task_statuses == {"1": "blocked"} and f"cockpit allow-host localhost:{port}" in result.stderr
    assert repo.run_cli("allow-host").exit_code == 0
    assert repo.resume_run().task_statuses == {"1": "done"}


def test_refused_host_is_not_asked_about_again(repo, port):
    repo.write_config(make_worker("coder", build_connect_command(port)), limits={"attempts": 1})
    repo.run_plan(make_step(1))
    repo.run_cli("answer", "1", "No")
    assert repo.resume_run().task_statuses == {"1": "failed"}


def test_learned_host_is_allowed_after_a_resume(repo, port):
    repo.write_config(make_worker("coder", "touch done"), checks=[build_connect_command(port)])
    repo.run_cli("--batch", "--plan", repo.write_plan(make_step(1)))
    assert repo.resume_run("--yes").task_statuses == {"1": "done"}


def test_agents_commit_never_widens_the_allowlist(repo, port):
    repo.commit_files({"check.sh": "true\n"})
    repo.write_files({"check.sh": f"{build_connect_command(port)}\n"})
    repo.run_git("commit", "-qam", "Edit the check\n\nCockpit-Task: r9/1")
    repo.write_config(make_worker("coder", "touch done"), checks=["sh check.sh"])
    result = repo.run_plan(make_step(1), flags=["--from", "HEAD"])
    assert result.exit_code == 2 and f"The sandbox blocked localhost:{port}" in result.stderr


def test_run_stops_if_the_base_connects_to_another_port_each_time(repo, port):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        marker = repo.records_directory / "marker"
        second_command = build_connect_command(other_server.getsockname()[1])
        check = f"if [ -e {marker} ]; then {second_command}; else touch {marker}; {build_connect_command(port)}; fi"
        repo.write_config(make_worker("coder", "touch done"), checks=[check])
        result = repo.run_plan(make_step(1))
    assert result.exit_code == 2 and "only with the open network" in result.stderr
    assert repo.read_worker_calls() == []


def test_registry_is_learned_from_a_download_if_setup_made_none(repo, tmp_path, monkeypatch, port):
    """The stand-in `npm` contacts its registry only to download a package."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/npm").write_text(f"#!/bin/sh\n{build_connect_command(port)}\n")
    (tmp_path / "bin/npm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    repo.commit_files({"package.json": "{}"})
    repo.write_config(make_worker("coder", "npm install && touch done"), limits={"attempts": 1})
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "done"}


def test_web_specialist_has_the_open_network_and_no_secret(repo, port, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "dummy-token-0123456789")
    repo.commit_files({".gitignore": ".env\n"})
    repo.write_files({".env": "DEBUG=1\n"})
    script = f'{build_connect_command(port)} && test ! -e .env && test -z "$SERVICE_TOKEN" && echo A report'
    project = {"copy": [".env"], "pass_env": ["SERVICE_TOKEN"]}
    repo.write_config(make_worker("reader", script, roles=["researcher"]), project=project, limits={"attempts": 1})
    assert repo.run_plan(make_step(1, assignee="researcher")).task_statuses == {"1": "done"}
