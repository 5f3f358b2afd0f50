"""Cases that run a plan on a real project, with no [project] section in the config. Each returns a summary line."""

import base64
import json
import os
import re
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import make_reviewer, make_step, make_worker
from sources import import_debian_crate, import_npm_package, import_pypi_package, run_command

CLAIM_SUCCESS_SCRIPT = "echo 'Done. All tests pass.'"
CASES = {}
"""The function and the required programs of each case, by name."""


def register_case(name, required_programs=()):
    """Return a decorator that adds a function to `CASES`. It is skipped unless all `required_programs` are on PATH."""

    def register_function(function):
        CASES[name] = (function, required_programs)
        return function

    return register_function


def write_config_without_project(repo, *workers):
    repo.write_config(*workers, make_reviewer(), checks=None, limits={"attempts": 1})
    repo.config_path.write_text(repo.config_path.read_text().replace("[project]\n", ""))


def build_replace_script(path, pattern, replacement):
    """Return a script that replaces `pattern` in the file `path`, and fails if it does not match."""
    return (
        f"grep -q '{pattern}' {path} && sed 's/{pattern}/{replacement}/' {path} > \"$TMPDIR/new\""
        f' && cat "$TMPDIR/new" > {path}'
    )


def build_prepend_script(path, line):
    """Return a script that inserts `line` at the start of the file `path`, where formatters accept a comment."""
    return f'(echo "{line}"; cat {path}) > "$TMPDIR/new"; cat "$TMPDIR/new" > {path}'


def run_valid_and_breaking_tasks(repo, path, pattern, replacement, *, comment_prefix, expected_failure):
    """Assert that a new comment in `path` lands, and that replacing `pattern` with `replacement` is rejected.

    `expected_failure` must be in the failure message, which shows that the project's own test rejected the change.
    """
    valid_script = build_prepend_script(path, f"{comment_prefix} A harmless comment.")
    breaking_script = build_replace_script(path, pattern, replacement)
    script = f"case $COCKPIT_TASK in valid) {valid_script};; *) {breaking_script};; esac; {CLAIM_SUCCESS_SCRIPT}"
    write_config_without_project(repo, make_worker("coder1", script))
    result = repo.run_plan(make_step("valid"), make_step("breaking", "valid"))
    assert result.exit_code == 1, result.stderr
    assert result.task_statuses == {"valid": "done", "breaking": "failed"}, result.stderr
    export = repo.export_workspace()
    failure_message = export["tasks"][1]["failure_message"]
    assert expected_failure in failure_message, failure_message
    assert repo.run_git("diff", "--numstat", "main", result.summary["branch"]) == f"1\t0\t{path}"
    assert not repo.run_git("status", "--porcelain")
    return f"setup `{export['run']['setup']}`, checks {export['run']['checks']}"


def run_itsdangerous_tasks(repo):
    path = "src/itsdangerous/timed.py"
    return run_valid_and_breaking_tasks(
        repo, path, "age > max_age", "age < 0", comment_prefix="#", expected_failure="test_max_age"
    )


def run_stringify_tasks(repo, lock_command=()):
    """Run the tasks on json-stable-stringify, with the lock file that `lock_command` writes, if one is given."""
    import_npm_package(repo, "json-stable-stringify", "1.0.1")
    if lock_command:
        run_command(*lock_command, cwd=repo.root)
        repo.commit_files({".gitignore": "node_modules\n"})
    return run_valid_and_breaking_tasks(
        repo, "index.js", "[.]sort(", ".slice(", comment_prefix="//", expected_failure="not ok"
    )


@register_case("src_layout")
def run_src_layout_case(repo):
    """The pinned freezegun fails to import on this Python, so the first run must stop at the baseline."""
    import_pypi_package(repo, "itsdangerous", "2.2.0")
    write_config_without_project(repo, make_worker("coder1", CLAIM_SUCCESS_SCRIPT))
    result = repo.run_plan(make_step(1))
    assert result.exit_code == 2, result.stderr
    assert "- tests/test_itsdangerous/test_timed.py\n" in result.stderr, result.stderr
    repo.commit_files({"requirements/tests.txt": "freezegun\n"})
    return run_itsdangerous_tasks(repo)


@register_case("django")
def run_django_case(repo):
    import_pypi_package(repo, "django-icons", "26.3")
    path = "src/django_icons/renderers/fontawesome4.py"
    return run_valid_and_breaking_tasks(
        repo, path, "fa fa-", "fa-", comment_prefix="#", expected_failure="FontAwesome4RendererTest"
    )


@register_case("node", ["node", "npm"])
def run_node_case(repo):
    return run_stringify_tasks(repo)


@register_case("rust", ["cargo", "cc", "apt-get", "dpkg-deb"])
def run_rust_case(repo):
    import_debian_crate(repo, "form-urlencoded", "percent-encoding")
    return run_valid_and_breaking_tasks(
        repo, "src/lib.rs", "string.push(.=.)", "string.reserve(1)", comment_prefix="//", expected_failure="FAILED"
    )


@register_case("eleven_tasks")
def run_eleven_tasks_case(repo):
    import_pypi_package(repo, "toolz", "1.2.0")
    modules = [
        "dicttoolz",
        "functoolz",
        "itertoolz",
        "recipes",
        "utils",
        "compatibility",
        "_signatures",
        "curried/exceptions",
        "curried/operator",
        "sandbox/core",
        "sandbox/parallel",
    ]
    header = "# SPDX-License-Identifier: BSD-3-Clause"
    path = '"toolz/$COCKPIT_TASK.py"'
    add_header_script = build_prepend_script(path, header)
    breaking_script = build_replace_script(path, "return frequencies(", "return list(")
    write_config_without_project(
        repo,
        make_worker("correct", f"{add_header_script}; {CLAIM_SUCCESS_SCRIPT}", count=2),
        make_worker("faulty", f"{add_header_script}; {breaking_script}; {CLAIM_SUCCESS_SCRIPT}"),
    )
    result = repo.run_plan(
        *(make_step(name, assignee="faulty" if name == "recipes" else "correct") for name in modules)
    )
    assert result.task_statuses == dict.fromkeys(modules, "done") | {"recipes": "failed"}, result.stderr
    assert "test_countby" in repo.run_cli("logs", "recipes").stdout

    clone_directory = repo.root.parent / "clone"
    repo.run_git("clone", "--branch", "cockpit/r1", ".", str(clone_directory))
    for name in modules:
        has_header = (clone_directory / f"toolz/{name}.py").read_text().startswith(header)
        assert has_header == (name != "recipes"), name
    test_script = "python -m venv ../venv && ../venv/bin/pip install -e . pytest && ../venv/bin/pytest -q"
    test_output = run_command("sh", "-c", test_script, cwd=clone_directory)
    return f"10 of 11 landed. On a fresh clone: {test_output.splitlines()[-1]}"


@register_case("uv", ["uv"])
def run_uv_case(repo):
    import_pypi_package(repo, "itsdangerous", "2.2.0")
    run_command("uv", "add", "--no-sync", "--dev", "pytest", "freezegun", cwd=repo.root)
    repo.commit_files({})
    return run_itsdangerous_tasks(repo)


@register_case("poetry", ["poetry"])
def run_poetry_case(repo):
    import_pypi_package(repo, "itsdangerous", "2.2.0")
    run_command("poetry", "add", "--lock", "--group", "dev", "--python", ">=3.14", "pytest", "freezegun", cwd=repo.root)
    repo.commit_files({})
    return run_itsdangerous_tasks(repo)


@register_case("pnpm", ["node", "npm", "pnpm"])
def run_pnpm_case(repo):
    return run_stringify_tasks(repo, ["pnpm", "install", "--lockfile-only"])


@register_case("yarn", ["node", "npm", "yarn"])
def run_yarn_case(repo):
    # yarn finds this file in a parent directory of every checkout, where the sandbox denies reading it.
    with (Path.home() / ".npmrc").open("a") as file:
        file.write("\n//registry.invalid/:_authToken=dummy-0123456789\n")
    return run_stringify_tasks(repo, ["yarn", "install"])


@register_case("vitest", ["node", "npm"])
def run_vitest_case(repo):
    """One test fails at the base commit, so a regression is detected only if results are compared per test."""
    package = {"type": "module", "scripts": {"test": "vitest run"}, "devDependencies": {"vitest": "^5"}}
    test_source = (
        "import {test, expect} from 'vitest'\nimport {sum} from './sum.js'\ntest('old', () => { throw 1 })\n"
        "test('adds', () => expect(sum(1, 2)).toBe(3))\ntest('empty', () => {})\n"
    )
    source = "export const sum = (a, b) => a + b\n"
    repo.commit_files({"package.json": json.dumps(package), "sum.js": source, "sum.test.js": test_source})
    return run_valid_and_breaking_tasks(
        repo, "sum.js", "a + b", "a - b", comment_prefix="//", expected_failure="now:\n- sum.test.js::adds\n"
    )


@register_case("go", ["go"])
def run_go_case(repo):
    test_source = 'package sum\nimport "testing"\nfunc TestSum(t *testing.T) { if Sum(1, 2) != 3 { t.Fail() } }\n'
    source = "package sum\nfunc Sum(a, b int) int { return a + b }\n"
    repo.commit_files({"go.mod": "module example.com/sum\ngo 1.18\n", "sum.go": source, "sum_test.go": test_source})
    return run_valid_and_breaking_tasks(
        repo, "sum.go", "a + b", "a - b", comment_prefix="//", expected_failure="TestSum"
    )


@register_case("workflow", ["actionlint"])
def run_workflow_case(repo):
    markdown = (Path(__file__).parents[2] / "docs/batch-and-ci.md").read_text()
    workflow = re.search(r"^```yaml\n(.*?)^```", markdown, re.DOTALL | re.MULTILINE)[1]
    repo.commit_files({".github/workflows/cockpit.yml": workflow})
    run_command("actionlint", cwd=repo.root)
    return "actionlint accepts the example in the docs"


class PrivateIndexHandler(SimpleHTTPRequestHandler):
    """A file server that requires HTTP basic authentication."""

    password = "pass-0123456789"
    credentials = f"me:{password}"

    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(self.credentials.encode()).decode()}":
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *_):
        pass


def write_empty_wheel(directory, name):
    """Write a wheel to `directory` that installs the empty module `name`."""
    with zipfile.ZipFile(directory / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
        wheel.writestr(f"{name}.py", "")


@register_case("private_index")
def run_private_index_case(repo):
    """Agents add a public and then a private package, which pip installs from a loopback index that needs a login."""
    private_directory, public_directory = repo.root.parent / "private", repo.root.parent / "public"
    private_directory.mkdir()
    for name in ("private_a", "private_b"):
        write_empty_wheel(private_directory, name)
    # The public packages come from a directory, so that no real index is queried for the private names.
    run_command(
        sys.executable, "-m", "pip", "download", "--dest", public_directory, "pytest", "six", cwd=private_directory
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateIndexHandler, directory=private_directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        private_url = f"http://{PrivateIndexHandler.credentials}@127.0.0.1:{server.server_port}/"
        os.environ.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=f"{public_directory} {private_url}")
        repo.commit_files({"requirements.txt": "private_a\n", "test_a.py": "import private_a\ndef test_a(): pass\n"})
        script = 'echo $COCKPIT_TASK >> requirements.txt; echo "import $COCKPIT_TASK" >> test_a.py'
        write_config_without_project(repo, make_worker("coder1", script))
        result = repo.run_plan(make_step("six"), make_step("private_b", "six"))
        assert (result.exit_code, result.task_statuses["six"]) == (3, "done"), result.stderr
        repo.run_cli("allow-logins", result.summary["detail"].split()[-1])
        assert repo.resume_run().exit_code == 0
        assert PrivateIndexHandler.password not in json.dumps(repo.export_workspace())
        server.shutdown()
    return "a public package landed without approval, and a private one after allow-logins"
