"""Tests of the supervisor and the sandbox, on files that the tests create."""

import asyncio
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker

from cockpit_tui.process import landlock
from cockpit_tui.process.isolation import HAS_NAMESPACES
from cockpit_tui.process.launcher import Launcher, ProcessSpec
from cockpit_tui.process.output import SecretMasker, TailBuffer
from cockpit_tui.records.errors import UserError


def has_landlock_abi(min_version):
    return sys.platform == "linux" and landlock.get_abi_version() >= min_version


def test_sandbox_limits_agents_and_checks_to_their_own_files_and_variables(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("UNRELATED", "private")
    monkeypatch.setenv("AGENT_KEY", "dummy-agent-key")
    (Path.home() / "private.txt").write_text("private")
    denied_commands = [
        'cat "$USER_HOME/private.txt"',
        'ls "$USER_HOME"',
        'ln -s "$USER_HOME/private.txt" symlink && cat symlink',
        'ln "$USER_HOME/private.txt" hard-link',
        'cat "$REPO_ROOT/README.md"',
        'cat "$REPO_ROOT/.git/cockpit/workspace.db"',
        'touch "$OUTSIDE_DIRECTORY/new"',
        'touch "$REPO_ROOT/.git/objects/new"',
        'touch "$REPO_ROOT/.git/hooks/post-commit"',
        'rm "$USER_HOME/private.txt"',
        "echo | tee -a ../lease",
        "ls ../..",
        "python -c 'import os, sys; os.mknod(sys.argv[1], 0o20600, os.makedev(1, 3))' device",
        'test -n "$UNRELATED"',
    ]
    if has_landlock_abi(3):
        denied_commands.append("""python -c 'import os, sys; os.truncate(sys.argv[1], 0)' "$USER_HOME/private.txt" """)
    if has_landlock_abi(landlock.MIN_SCOPE_ABI_VERSION):
        denied_commands.append("kill -0 $PPID")
    allowed_commands = [
        'touch new "$TMPDIR/new" "$HOME/new"',
        "cat /dev/stdin > /dev/stdout",
        "git log",
        "mkdir -p a b && echo > a/f && echo > a/f && ln a/f b/f && rm -r a b",
        'touch "${TMPPREFIX:-/no/zsh}1" "${XDG_RUNTIME_DIR:-/no}/lock"',
        'ls -ld "$XDG_RUNTIME_DIR" | grep ^drwx------',
        "python -c 'import multiprocessing, pty; multiprocessing.Lock(); pty.openpty()'",
    ]
    violations_path = repo.records_directory / "violations"
    probe_script = f'USER_HOME="{Path.home()}"\nREPO_ROOT="{repo.root}"\nOUTSIDE_DIRECTORY="{tmp_path}"\n'
    for index, command in enumerate(denied_commands):
        probe_script += f'if {command}; then echo denied command {index} succeeded >> "{violations_path}"; fi\n'
    for index, command in enumerate(allowed_commands):
        probe_script += f'{command} || echo allowed command {index} failed >> "{violations_path}"\n'
    coder_script = f'{probe_script}rm symlink; test -n "$AGENT_KEY" && {WRITE_TASK_FILE_SCRIPT}'
    coder = make_worker("coder1", coder_script, api_key_env="AGENT_KEY")
    repo.write_config(coder, checks=[f'{probe_script}test -z "$AGENT_KEY"'])
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert not violations_path.exists(), violations_path.read_text()


@pytest.fixture
def lock_fd(tmp_path):
    with (tmp_path / "lock").open("w") as file:
        yield file.fileno()


@pytest.mark.skipif(sys.platform != "linux", reason="macOS always has a sandbox")
async def test_missing_sandbox_error_names_the_setting_that_disables_it(lock_fd, monkeypatch):
    monkeypatch.setattr(landlock, "CREATE_RULESET", 9999)  # simulates a kernel that lacks the system call
    with (
        closing(Launcher(lock_fd, SecretMasker(), sandbox_enabled=True)) as launcher,
        pytest.raises(UserError, match="enabled = false"),
    ):
        await launcher.require_sandbox_support()


@pytest.fixture
def output():
    return TailBuffer(1000)


@pytest.fixture
async def start_script(lock_fd, tmp_path, output):
    """A function that starts a script under a supervisor, with 1,000,000 bytes of stdin and the file `receipt`."""

    def start_process(script, program="sh"):
        spec = ProcessSpec([program, "-c", script], str(tmp_path), dict(os.environ), receipt=str(tmp_path / "receipt"))
        return launcher.start_process(spec, "x" * 1_000_000, output, output)

    with closing(Launcher(lock_fd, SecretMasker(["dummy-secret"]), sandbox_enabled=False)) as launcher:
        await launcher.require_sandbox_support()
        yield start_process


async def test_supervisor_writes_exit_code_and_masked_stdout_to_receipt(start_script, tmp_path):
    assert await start_script("wc -c | tr -d ' '; printf dummy-secret; exit 3").wait() == 3
    assert (tmp_path / "receipt").read_text() == "3\n1000000\n[secret]"


async def test_supervisor_reports_signal_as_negative_exit_code(start_script):
    assert await start_script("kill -9 $$").wait() == -9


async def test_supervisor_reports_missing_program(start_script, output):
    assert await start_script("", program="no-such-program").wait() == 127
    assert "cannot start no-such-program" in output.text


async def test_supervisor_writes_no_receipt_for_stopped_command(start_script, output, tmp_path):
    process = start_script("trap 'exit 0' TERM; echo ready; sleep 600 & wait")
    while "ready" not in output.text:
        await asyncio.sleep(0.01)
    process.request_stop()
    await process.wait()
    assert not (tmp_path / "receipt").exists()


def test_nono_accepts_the_macos_sandbox_rules():
    pytest.importorskip("nono_py")
    from cockpit_tui.process import seatbelt

    capabilities = seatbelt.build_capability_set(["/usr", "/no/such"], ["/dev/null"])
    assert capabilities.path_covered("/usr/bin")
    assert not capabilities.path_covered("/var")
    with pytest.raises(ValueError, match="rule"):  # shows that nono validates the rules that it accepted
        capabilities.platform_rule("allow everything")


async def test_receipt_masks_a_secret_in_base64(start_script, tmp_path):
    assert await start_script("printf ZHVtbXktc2VjcmV0").wait() == 0
    assert (tmp_path / "receipt").read_text() == "0\n[secret]"


async def test_private_tmp_is_writable_and_has_only_the_allowed_paths(lock_fd, output):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as checkout,
        tempfile.TemporaryDirectory(dir="/tmp") as directory,
        closing(Launcher(lock_fd, SecretMasker(), sandbox_enabled=True)) as launcher,
    ):
        if not launcher.get_support() & HAS_NAMESPACES:
            pytest.skip("this system refuses namespaces")
        root = Path(directory)
        for name in ("readable", "writable", "hidden"):
            (root / name).write_text(f"{name}\n")
        (root / "link").symlink_to("readable")
        script = (
            f"cd {root}; cat link hidden; echo x >> readable; echo x >> writable; echo new > {root}.new; cat ../*.new"
        )
        readable_paths = ["/usr", "/bin", "/lib", "/lib64", "/etc", str(root / "link")]
        spec = ProcessSpec(["/bin/sh", "-c", script], checkout, {}, readable_paths, [checkout, str(root / "writable")])
        await launcher.start_process(spec, "", output, TailBuffer(1000)).wait()
        assert output.text == "readable\nnew\n"
        assert [(root / name).read_text() for name in ("readable", "writable")] == ["readable\n", "writable\nx\n"]
        assert not root.with_suffix(".new").exists()
