"""The duration of every pattern at a small and a large size, and the token overhead of briefs."""

import os
from typing import get_args

from workload import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, BenchmarkProject, build_timestamp_script, make_step

from cockpit_tui.records.plan import PatternName

# The script answers in the JSON schema that ends its brief. Candidates differ, and later rounds change nothing.
WORKER_SCRIPT = f"""{build_timestamp_script("start")}case $(tail -n 3) in
*'"verdict"'*) echo '{{"verdict": "approve", "score": 0.9}}' ;;
*'"choice"'*) echo '{{"choice": "A"}}' ;;
*'"answer"'*) echo '{{"answer": "Yes"}}' ;;
*'"specialist"'*) echo '{{"specialist": "coder"}}' ;;
*'"confidence"'*) echo '{{"confidence": 0.9}}' ;;
*'"next"'*) if [ -e out/work.txt ]; then echo '{{"next": "done"}}'; else echo '{{"next": "coder"}}'; fi ;;
*)  [ -e out/work.txt ] || echo $$ > out/work.txt
    if [ -n "$COCKPIT_ITEMS" ]; then while read -r item; do touch "out/$item"; done < "$COCKPIT_ITEMS"; fi
    echo '{{"summary": "Done"}}' ;;
esac"""


def measure_patterns():
    for pattern in get_args(PatternName):
        for file_count, width, item_count in ((10, 2, 4), (2_000, 8, 200)):
            if pattern == "fan_out":
                size_label = f"{item_count} items"
                items = [f"item-{index}" for index in range(item_count)]
                fields = {"items": items, "batch": 5, "item_check": 'test -e "out/$COCKPIT_ITEM"'}
            else:
                size_label = f"width {width}"
                fields = {"width": width}
            with BenchmarkProject(file_count) as project:
                project.write_config(WORKER_SCRIPT, WORKER_SCRIPT)
                seconds = project.run_plan([make_step(1, pattern=pattern, **fields)]).elapsed_seconds
                dispatch_count = len(project.read_timestamps("start")["1"])
                yield f"`{pattern}`, {size_label}, {file_count:,} files: {dispatch_count} dispatches", seconds, "s", ""


def measure_brief_tokens():
    """Count the tokens that Cockpit adds to a brief: all but the goal, the step's action and the diff."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    from litellm import encode

    def count_tokens(text):
        return len(encode(model="gpt-4", text=text))  # cl100k_base, which LiteLLM ships

    save_brief_script = 'cat > "$NOTES/$COCKPIT_SPECIALIST-$COCKPIT_TASK.brief"\n'
    with BenchmarkProject() as project:
        project.write_config(save_brief_script + WRITE_TASK_FILE_SCRIPT, save_brief_script + APPROVE_SCRIPT)
        project.run_plan([make_step(index) for index in range(8)])
        goal_tokens = count_tokens("Write the files")
        step_tokens = goal_tokens + count_tokens(make_step(0)["action"])
        commit = project.run_git("log", "--format=%H", "cockpit/r1", "--", "out/0.txt").strip()
        diff_tokens = count_tokens(project.run_git("show", "--format=", commit))
        for role, user_tokens in (("coder", step_tokens), ("reviewer", step_tokens + diff_tokens)):
            briefs = [(project.records_directory / f"{role}-{index}.brief").read_text() for index in range(8)]
            prefix = os.path.commonprefix(briefs)  # noqa: RUF071  (texts, not paths)
            added_tokens = count_tokens(briefs[0]) - user_tokens
            prefix_tokens = count_tokens(prefix) - goal_tokens
            yield f"Tokens that Cockpit adds to a {role}'s brief", added_tokens, "tokens", ""
            yield (
                f"Share of them in the prefix that every {role}'s brief has",
                100 * prefix_tokens / added_tokens,
                "%",
                "",
            )
