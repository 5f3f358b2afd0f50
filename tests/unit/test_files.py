"""Parsing of config, plan and goal files: encodings, invalid content and size limits."""

import json
import resource
import subprocess
import sys

import pytest
from harness import COCKPIT_EXECUTABLE, WRITE_TASK_FILE_SCRIPT, make_step, make_worker

from cockpit_tui.config.file_parsing import MAX_GOAL_BYTES, MAX_NESTING_DEPTH, MAX_PLAN_BYTES, read_plan, read_text_file
from cockpit_tui.config.loader import load_config
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.plan import MAX_STEPS

JSON_PLAN = """{"objective": "Café",
 "steps": [{"step_id": 1, "action": "A"},
 {"step_id": 2, "action": "B", "dependencies": [1]}]}
"""
TOML_PLAN = 'objective = """Café\nand more"""\n[[steps]]\nstep_id = 1\naction = "A"\n'
CONFIG_TEXT = '[limits]\nbudget_usd = 12.5\n[[workers]]\nname = "café"\nagent = "command"\ncommand = ["true"]\n'
VALID_FILES = {
    "plan.json": JSON_PLAN,
    "plan.toml": TOML_PLAN,
    "config.toml": CONFIG_TEXT,
    "goal.md": "Add login.\n\nKeep the café.\n",
}


def write_and_parse(directory, name, content):
    """Write `content` to the file `name`, and parse it as a config, a plan or a goal according to that name."""
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    if name.startswith("config"):
        return load_config(directory, path)
    return read_plan(path) if name.startswith("plan") else read_text_file(path, MAX_GOAL_BYTES).strip()


@pytest.mark.parametrize("name", VALID_FILES)
def test_bom_line_endings_and_outer_blank_lines_do_not_change_the_result(tmp_path, name):
    text = VALID_FILES[name]
    variants = ["\ufeff" + text, text.replace("\n", "\r\n"), text.replace("\n", "\r"), text.rstrip(), f"\n\n{text}\n\n"]
    expected = write_and_parse(tmp_path, name, text)
    for variant in variants:
        assert write_and_parse(tmp_path, name, variant) == expected, repr(variant)


@pytest.mark.parametrize("name", VALID_FILES)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_encoding_other_than_utf_8_is_rejected(tmp_path, name, encoding):
    with pytest.raises(UserError, match=f"{name} is not .* Save it as UTF-8"):
        write_and_parse(tmp_path, name, VALID_FILES[name].encode(encoding))


@pytest.mark.parametrize("notation", ['["1"]', "[1.0]", "1", '" 1 "', "1.0"])
def test_dependency_accepts_any_notation_of_a_numeric_step_id(tmp_path, notation):
    assert write_and_parse(tmp_path, "plan.json", JSON_PLAN.replace("[1]", notation)) == write_and_parse(
        tmp_path, "plan.json", JSON_PLAN
    )


def test_step_ids_1_1_and_1_10_are_distinct(tmp_path):
    text = TOML_PLAN.replace("= 1", "= 1.1") + '[[steps]]\nstep_id = 1.10\naction = "B"\n'
    assert [step.step_id for step in write_and_parse(tmp_path, "plan.toml", text).steps] == ["1.1", "1.10"]


INVALID_EDITS = [
    ("plan.json", JSON_PLAN, " \n", ["is empty", "needs an objective"]),
    ("plan.json", JSON_PLAN, f"```json\n{JSON_PLAN}```", ["line 1", "Remove the Markdown code fence"]),
    ("plan.json", JSON_PLAN, f"// draft\n{JSON_PLAN}", ["line 1", "no comments"]),
    ("plan.json", JSON_PLAN, "[1]", ["table of keys and values"]),
    ("plan.json", "[1]}]", "[1]},\n]", ["comma"]),
    ("plan.json", '"A"', "“A”", ["line 2", "curly quotes"]),
    ("plan.json", '"A"', '"C:\\users"', ["line 2", "backslash"]),
    ("plan.json", '"A"', '" "', ["steps[0].action", "is empty"]),
    ("plan.json", '"A"', "null", ["steps[0].action", "is required"]),
    ("plan.json", '"A"', '"A\\u0000"', ["steps[0]", "NUL"]),
    ("plan.json", '"A"', '"A\\ud800"', ["steps[0]", "action"]),
    ("plan.json", '"A"', '"A", "kind": "\\ud800"', ["steps[0]", "kind"]),
    ("plan.json", '"A"', '"A", "action": "C"', ["'action' is given twice"]),
    ("plan.json", '"A"', '"A", "estimated_tokens": NaN', ["steps[0].estimated_tokens", "finite"]),
    ("plan.json", '"A"', '"A", "estimated_tokens": "N/A"', ["steps[0].estimated_tokens", "integer", "'N/A'"]),
    ("plan.json", '"A"', '"A", "pattern": "fanout"', ["steps[0].pattern", "'fan_out'"]),
    ("plan.json", '"A"', '"A", "dependencies": [2]', ["cycle", "1 → 2"]),
    ("plan.json", '"A"', '"A", "pattern": "fan_out", "items": ["a", ""]', ["steps[0]", "item is empty"]),
    ("plan.json", "dependencies", "dependences", ["steps[1]", "Did you mean 'dependencies'?"]),
    ("plan.json", "[1]", "[11]", ["steps[1].dependencies", "Did you mean '1'?"]),
    ("plan.json", ": 2", ": 1", ["steps[1].step_id", "steps[0]"]),
    ("plan.toml", "step_id = ", "step_id =\xa0", ["line 4", "no-break space"]),
    ("plan.toml", "[[steps]]", "[steps]", ["steps", "list"]),
    ("config.toml", "12.5", "12,5", ["line 2", "12,5"]),
    ("config.toml", "12.5", '"$12"', ["limits.budget_usd", "number", "'$12'"]),
    ("config.toml", "12.5", "true", ["limits", "budget_usd cannot be true"]),
    ("config.toml", "12.5", "-1", ["limits.budget_usd", "0"]),
    ("config.toml", "[limits]", "[limit]", ["Did you mean 'limits'?"]),
    ("config.toml", '"command"', '"Command"', ["workers[0].agent", "'command'"]),
    ("goal.md", "Keep", "\0", ["line 3", "NUL"]),
]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected_parts"), INVALID_EDITS, ids=[" ".join(case[3]) for case in INVALID_EDITS]
)
def test_error_message_names_the_file_and_the_location(tmp_path, name, old, new, expected_parts):
    with pytest.raises(UserError) as error_info:
        write_and_parse(tmp_path, name, VALID_FILES[name].replace(old, new))
    assert [part for part in (name, *expected_parts) if part not in str(error_info.value)] == []


OVERSIZED_INPUTS = {
    "goal": ("--goal-file", "goal.md", lambda: "word " * 2_000_000, "limit of 1 MB"),
    "config": ("--config", "big.toml", lambda: "#" * (2 << 20), "limit of 1 MB"),
    "plan": ("--plan", "big.json", lambda: " " * (MAX_PLAN_BYTES + 1), "limit of 32 MB"),
    "endless plan": ("--plan", "/dev/zero", None, "NUL"),
    "steps": (
        "--plan",
        "big.json",
        lambda: json.dumps({"objective": "o", "steps": [make_step(number) for number in range(MAX_STEPS + 1)]}),
        "the limit is 100,000",
    ),
    "brackets": ("--plan", "big.json", lambda: "[" * 1_000_000, "limit of 50 levels"),
    "dotted keys": ("--config", "big.toml", lambda: "a." * 400_000 + "a = 1", "limit of 50 levels"),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))


@pytest.mark.parametrize("case", OVERSIZED_INPUTS)
def test_oversized_input_exits_2_within_500_mb_and_10_s_of_cpu(repo, case):
    flag, name, build_content, expected_message = OVERSIZED_INPUTS[case]
    repo.write_config(make_worker("w", WRITE_TASK_FILE_SCRIPT))
    path = repo.root.parent / name
    if build_content:
        path.write_text(build_content())
    flags = {"--config": repo.config_path, flag: path}
    if flag == "--config":
        flags["--plan"] = repo.write_plan(make_step(1))
    command = [COCKPIT_EXECUTABLE, "--batch", "--yes", *(str(argument) for pair in flags.items() for argument in pair)]
    result = subprocess.run(command, cwd=repo.root, capture_output=True, text=True, preexec_fn=set_resource_limits)
    assert result.returncode == 2 and expected_message in result.stderr and name in result.stderr, result.stderr
    assert not repo.read_worker_calls()


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * MAX_NESTING_DEPTH + "]" * MAX_NESTING_DEPTH,
        "a = " + "[" * 100_000,
        "a = {" + '"a\\"" . ' * 100_000 + "a = 1}",
        "[" + "'a'." * 100_000 + "a]",
    ],
    ids=lambda text: text[:12],
)
def test_every_toml_nesting_syntax_has_the_same_depth_limit(tmp_path, text):
    with pytest.raises(UserError, match="limit of 50 levels"):
        write_and_parse(tmp_path, "plan.toml", text)


def test_non_ascii_plan_runs_in_an_ascii_locale(repo, monkeypatch):
    repo.write_config(make_worker("w", WRITE_TASK_FILE_SCRIPT))
    monkeypatch.setenv("LC_ALL", "C")
    # Python enables UTF-8 mode automatically in the C locale, but not in other non-UTF-8 locales.
    monkeypatch.setenv("PYTHONUTF8", "0")
    assert repo.run_plan(make_step(1, action="Přidej 로그인")).exit_code == 0
    assert "Přidej 로그인" in repo.run_git("log", "-1", "--format=%s", "cockpit/r1")
