"""Conversion of the shell commands in Cockpit's stored messages to the control room's keys for the same actions."""

import re

_KEYS_BY_COMMAND_PATTERN = {
    r"--resume r\d+ --budget USD": "b",
    r"--resume r\d+": "p",
    r"retry TASK --allow [A-Z]+": "Y",
    r"retry TASK": "R in the Tasks tab",
    r"allow-host [\w.:-]*\w": "L in the Issues tab",
    r"approve": "a",
    r"sync": "S",
}
_COMMAND_GROUPS = "|".join(f"({pattern})" for pattern in _KEYS_BY_COMMAND_PATTERN)
# After "then:", the message has asked for a change of the configuration, which only a new process reads.
_HINT_PATTERN = re.compile(rf"(with:? |run |(?<!then): )`?cockpit (?:{_COMMAND_GROUPS})(?!\w| --)`?")


def replace_commands_with_keys(message: str) -> str:
    """Return `message` with each suggested `cockpit` command that has a key replaced by that key."""

    def format_key_hint(match: re.Match[str]) -> str:
        prefix, *commands = match.groups()
        key = next(key for key, command in zip(_KEYS_BY_COMMAND_PATTERN.values(), commands, strict=True) if command)
        return {"run ": f"press {key}", ": ": f": press {key}"}.get(prefix, f"with the {key} key")

    return _HINT_PATTERN.sub(format_key_hint, message) if "cockpit " in message else message
