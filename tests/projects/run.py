"""The entry point of `make test-projects`, which runs plans on real projects. It needs the package registries.

To run only some cases, name them: make test-projects ARGS="django rust"
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1]))

from conftest import ALLOWED_PROGRAMS
from harness import Repo
from project_cases import CASES

from cockpit_tui.process.registries import RegistrySettings

SUPPORT_PROGRAMS = ("as", "ld", "gcc", "tar", "gzip", "dpkg", "readlink", "shellcheck")


def resolve_program_paths(required_programs):
    """Return the path of each installed program that a case may use, by name."""
    paths = {name: shutil.which(name) for name in (*ALLOWED_PROGRAMS.split(), *SUPPORT_PROGRAMS, *required_programs)}
    if paths.get("cargo"):  # rustup's proxies would look for their toolchain in the temporary HOME
        sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
        paths |= {name: f"{sysroot}/bin/{name}" for name in ("cargo", "rustc", "rustdoc")}
    return {name: path for name, path in paths.items() if path} | {"python": os.path.realpath(sys.executable)}


def isolate_environment(directory, program_paths):
    """Set HOME to a new one in `directory`, with the user's mirrors but no logins, and PATH to only `program_paths`."""
    registry_settings = RegistrySettings.load_user_settings().strip_logins()
    home_directory, bin_directory = directory / "home", directory / "tools" / "bin"
    home_directory.mkdir()
    bin_directory.mkdir(parents=True)
    for relative_path, text in registry_settings.config_files.items():
        (home_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (home_directory / relative_path).write_text(text)
    for name, path in program_paths.items():
        (bin_directory / name).symlink_to(path)
    network_variables = {
        name: value for name, value in os.environ.items() if re.search("(?i)_PROXY$|CERT|CA_BUNDLE", name)
    }
    os.environ.clear()
    os.environ.update(registry_settings.variables | network_variables)
    os.environ.update(HOME=str(home_directory), PATH=str(bin_directory), LANG="C.UTF-8")


def run_case(name):
    """Run the case `name`, and return its status ("passed", "skipped" or "FAILED") and a summary."""
    case_function, required_programs = CASES[name]
    program_paths = resolve_program_paths(required_programs)
    if missing_programs := [program for program in required_programs if program not in program_paths]:
        return "skipped", f"not on PATH: {', '.join(missing_programs)}"
    original_environment, start_time = dict(os.environ), time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        isolate_environment(Path(temporary_directory), program_paths)
        repo = Repo(Path(temporary_directory, "project"))
        repo.timeout_seconds = 1800
        try:
            summary = case_function(repo)
            return "passed", f"{time.monotonic() - start_time:.0f} s, {summary}"
        except Exception:
            return "FAILED", traceback.format_exc()
        finally:
            repo.close()
            os.environ.clear()
            os.environ.update(original_environment)


def main(case_names):
    if unknown_names := set(case_names) - set(CASES):
        sys.exit(f"There is no case {unknown_names.pop()!r}. Choose from: {', '.join(CASES)}")
    statuses = []
    for name in case_names or CASES:
        status, summary = run_case(name)
        statuses.append(status)
        print(f"{name:<14} {status}: {summary}", flush=True)
    sys.exit("FAILED" in statuses or "passed" not in statuses)


if __name__ == "__main__":
    main(sys.argv[1:])
