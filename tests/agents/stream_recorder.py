"""A substitute for an agent's program, which records the input and output of the real program or replays them.

    stream_recorder.py record RECORDING PROGRAM ARGUMENT...
    stream_recorder.py replay RECORDING ARGUMENT...

The path RECORDING may contain `{role}`. Its lines are {"read": method}, {"file": path, "content": text},
{"out": event} and {"exit": code}. If it has no exit entry, Cockpit stopped the agent, so the replay waits for a signal.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

CHECKOUT_PLACEHOLDER = "/checkout"
RESPONSE_PLACEHOLDER = "an answer"  # recorded as the method of a JSON-RPC response, which has none
OMITTED_KEYS = ("slash_commands", "skills", "agents", "plugins", "capabilities", "availableCommands", "memory_paths")


def sanitize_value(value):
    """Return the JSON `value` without this machine's paths and ports, and without the agent's feature lists."""
    if isinstance(value, dict):
        return {key: sanitize_value(item) for key, item in value.items() if key not in OMITTED_KEYS}
    if isinstance(value, list):
        return [sanitize_value(item) for item in value[:8]]
    if isinstance(value, str):
        value = value.replace(os.getcwd()[1:], CHECKOUT_PLACEHOLDER[1:]).replace(os.path.dirname(os.getcwd()), "/seat")
        return re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:1", value)
    return value


def parse_method(line):
    return json.loads(line).get("method", RESPONSE_PLACEHOLDER)


def record_stream(recording_path, argv):
    """Run `argv`, write its stream to `recording_path`, and exit with its exit code."""
    if "--version" in argv:
        os.execvp(argv[0], argv)
    recording_file = recording_path.open("w", buffering=1)
    existing_paths = set(Path().glob("*.txt"))
    uses_acp = "acp" in " ".join(argv[1:3])
    process = subprocess.Popen(argv, stdin=subprocess.PIPE if uses_acp else None, stdout=subprocess.PIPE)
    stop_event = threading.Event()

    def write_entry(**entry):
        if not stop_event.is_set():
            recording_file.write(json.dumps(entry, ensure_ascii=False) + "\n")

    def forward_signal(signal_number, _frame):
        stop_event.set()
        process.send_signal(signal_number)

    def forward_stdin():
        for line in open(0, "rb", closefd=False):  # noqa: SIM115
            write_entry(read=parse_method(line))
            process.stdin.write(line)
            process.stdin.flush()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, forward_signal)
    if uses_acp:
        threading.Thread(target=forward_stdin, daemon=True).start()
    for line in process.stdout:
        for new_path in {path for path in Path().glob("*.txt") if path.stat().st_size} - existing_paths:
            existing_paths.add(new_path)
            write_entry(file=str(new_path), content=new_path.read_text())
        write_entry(out=sanitize_value(json.loads(line)))
        sys.stdout.buffer.write(line)
        sys.stdout.flush()
    write_entry(exit=process.wait())
    os._exit(process.returncode & 255)


def replay_stream(recording_path, argv):
    """Replay the entries in `recording_path`, and return the recorded exit code."""
    if "--version" in argv:
        print(os.environ.get("VERSION", "999.0.0"))
        return 0
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for entry in map(json.loads, recording_path.read_text().splitlines()):
        match entry:
            case {"read": expected_method}:
                method = parse_method(input())
                assert method == expected_method, f"Expected the method {expected_method!r}, but received {method!r}."
            case {"file": path, "content": content}:
                Path(path).write_text(content)
            case {"out": event}:
                print(json.dumps(event).replace(CHECKOUT_PLACEHOLDER, json.dumps(os.getcwd())[1:-1]), flush=True)
            case {"exit": exit_code}:
                return exit_code
    return signal.pause()


if __name__ == "__main__":
    mode, path_template, *arguments = sys.argv[1:]
    run_mode = {"record": record_stream, "replay": replay_stream}[mode]
    sys.exit(run_mode(Path(path_template.replace("{role}", os.environ["COCKPIT_ROLE"])), arguments))
