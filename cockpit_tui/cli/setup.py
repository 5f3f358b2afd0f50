"""Commands for getting started."""

import sys
from pathlib import Path

import click

from cockpit_tui.cli.common import CONTEXT_SETTINGS, add_global_options
from cockpit_tui.cli.output import print_output, print_progress
from cockpit_tui.cli.run import has_terminal, launch_interface


@click.command("demo", context_settings=CONTEXT_SETTINGS)
@click.option("--batch", is_flag=True, help="No screen, as when there is no terminal.")
@add_global_options
def run_demo(config_path: Path | None, batch: bool) -> None:
    """Watch a real run on a small project. It needs no key and no network."""
    import shlex
    import subprocess
    import tempfile

    from cockpit_tui.demo.setup import create_demo_project

    batch = batch or not has_terminal()
    demo_directory = Path(tempfile.mkdtemp(prefix="cockpit-demo-")).resolve()
    project_directory, options = create_demo_project(demo_directory, edit_delay_seconds=0 if batch else 0.7)
    options.yes = batch
    print_progress("No model is involved: the workers are small codemods. Git, the tests and the checks are real.")
    exit_code = launch_interface(project_directory, options, batch=batch)
    log_command = ["git", "log", "--format=  %h %s", "--branches=cockpit", "^main"]
    if commit_log := subprocess.run(log_command, cwd=project_directory, capture_output=True, encoding="utf-8").stdout:
        command_prefix = f"cockpit -C {shlex.quote(str(project_directory))}"
        print_output(f"\nThe branch, newest first:\n{commit_log}")
        print_output(f"See the changes:                   {command_prefix} diff")
        print_output(f"See how a check rejected task 1:   {command_prefix} logs 1 --brief")
    print_output(f"The demo is all in {demo_directory}, which you may delete.")
    print_output('\nTo start on your own repository, go there and run: cockpit "YOUR GOAL"')
    sys.exit(exit_code)


@click.command("init", context_settings=CONTEXT_SETTINGS)
@add_global_options
def initialize_config(config_path: Path | None) -> None:
    """Write a cockpit.toml with the workers and the checks that Cockpit finds."""
    import asyncio

    from cockpit_tui.operations.init import write_initial_config

    print_output(asyncio.run(write_initial_config(Path.cwd(), config_path)))


@click.command("doctor", context_settings=CONTEXT_SETTINGS)
@add_global_options
def run_doctor(config_path: Path | None) -> None:
    """Try git, the sandbox, each check and each worker as a run would. Each worker gets one tiny request."""
    import asyncio

    from cockpit_tui.operations.doctor import run_diagnostics

    async def print_diagnostics() -> bool:
        all_passed = True
        async for result in run_diagnostics(Path.cwd(), config_path):
            all_passed &= result.passed
            text = f"{'ok' if result.passed else 'FAIL':<5} {result.subject}: {result.message}"
            print_output(text.replace("\n", "\n      "))
        return all_passed

    sys.exit(0 if asyncio.run(print_diagnostics()) else 1)


@click.command("trust", context_settings=CONTEXT_SETTINGS)
@add_global_options
def trust_config(config_path: Path | None) -> None:
    """Trust this repository's cockpit.toml, as it is now."""
    from cockpit_tui.config.file_parsing import MAX_CONFIG_BYTES, read_text_file
    from cockpit_tui.config.loader import trust_content
    from cockpit_tui.repo.repository import Repository

    path = Repository.find_from_directory(Path.cwd()).root / "cockpit.toml"
    trust_content(path, read_text_file(path, MAX_CONFIG_BYTES))
    print_output(f"Trusted {path}. If it changes, you will be asked again.")


COMMANDS = [run_demo, initialize_config, run_doctor, trust_config]
