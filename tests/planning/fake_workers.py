"""Fake planners, researchers and reviewers, implemented as shell scripts."""

from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_worker, wait_until

GOAL = "Add a cache in front of the store"
CODER_WORKER = make_worker("coder1", WRITE_TASK_FILE_SCRIPT)


def build_plan_script(*steps, **fields):
    return build_answer_script({"objective": "x", "steps": list(steps), **fields})


def build_conditional_script(text, then, otherwise):
    """Return a script that runs `then` if the brief contains `text`, and `otherwise` if it does not."""
    return f'if grep -qF "{text}" "$BRIEF"; then {then}\nelse {otherwise}\nfi'


def build_per_specialist_script(otherwise, **scripts):
    """Return a script that runs `scripts[specialist]`, or `otherwise`. An underscore in a keyword means a hyphen."""
    cases = "".join(f"{name.replace('_', '-')}) {script}\n;;\n" for name, script in scripts.items())
    return f"case $COCKPIT_SPECIALIST in\n{cases}*) {otherwise}\n;;\nesac"


def build_reject_script(*findings, **fields):
    return build_answer_script({"verdict": "reject", "findings": list(findings), **fields})


def build_breakpoint_script(name):
    """Return a script that creates $NOTES/`name` and hangs, unless that file exists."""
    return f'[ -e "$NOTES/{name}" ] || {{ touch "$NOTES/{name}"; sleep 600; }}\n'


def make_planner(script):
    return make_worker("planner1", script, ["planner"])


def make_researcher(otherwise, **scripts):
    return make_worker("researcher1", build_per_specialist_script(otherwise, **scripts), ["researcher"], count=4)


def make_specialist_reviewer(**scripts):
    """Return a reviewer that runs `scripts[specialist]`, and approves as any other specialist."""
    return make_reviewer(build_per_specialist_script(APPROVE_SCRIPT, **scripts))


def run_goal(repo, *flags, goal=GOAL):
    return repo.run_cli("--batch", "--json", *flags, goal)


def kill_at_breakpoint(repo, name, *args):
    """Start Cockpit with `args`, and kill it when a worker reaches the breakpoint `name`."""
    process = repo.start_cli("--batch", "--yes", *args)
    wait_until((repo.records_directory / name).exists)
    process.kill()
    process.wait()


def count_worker_calls(repo, **filters):
    return len(repo.read_worker_calls(**filters))


def list_called_specialists(repo, **filters):
    """Return the specialist of each worker call that matches `filters`, in start order."""
    return [call.specialist for call in repo.read_worker_calls(**filters)]
