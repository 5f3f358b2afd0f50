"""Files attached to every brief. They are copied into the workspace, so a resumed run sees the same content."""

from pathlib import Path
from typing import NamedTuple

from cockpit_tui.filesystem import is_image
from cockpit_tui.records.errors import UserError

MAX_ATTACHMENT_BYTES = 20 << 20


class Attachment(NamedTuple):
    name: str
    content: bytes


def read_attachments(paths: list[Path]) -> list[Attachment]:
    """Read each distinct path. Raises `UserError` for a file that is unreadable, too large or binary."""
    attachments = []
    for path in dict.fromkeys(paths):
        try:
            with path.open("rb") as file:
                content = file.read(MAX_ATTACHMENT_BYTES + 1)
        except OSError as error:
            raise UserError(f"--attach: cannot read {path}: {error.strerror}. Give the path of a file.") from None
        if len(content) > MAX_ATTACHMENT_BYTES:
            raise UserError(
                f"--attach: {path} is larger than the limit of {MAX_ATTACHMENT_BYTES >> 20} MB. Attach a part of it."
            )
        if not is_image(path) and (b"\0" in content or content.startswith(b"%PDF")):
            raise UserError(f"--attach: {path} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image. Convert it.")
        attachments.append(Attachment(path.resolve().name if is_image(path) else path.name, content))
    return attachments


def store_attachments(workspace_directory: Path, run_id: str, attachments: list[Attachment]) -> list[str]:
    """Write `attachments` into the workspace, and return the paths of the copies."""
    stored_paths = []
    for number, attachment in enumerate(attachments, 1):
        # Each has its own directory, so that two files of the same name do not collide.
        path = workspace_directory / "attachments" / run_id / str(number) / attachment.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(attachment.content)
        stored_paths.append(str(path))
    return stored_paths
