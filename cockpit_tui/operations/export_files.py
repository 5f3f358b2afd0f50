"""Writing of export files into a directory that may also contain the user's files."""

import hashlib
import re
from pathlib import Path

from cockpit_tui.records.errors import UserError
from cockpit_tui.records.text import format_bullets, strip_control_characters

_EXPORTED_FILE_PATTERN = re.compile(r"(?P<body>.*)\n<!-- cockpit export (?P<digest>[0-9a-f]{12}) -->\n", re.DOTALL)


def sanitize_file_name(name: str) -> str:
    """Convert `name` to a portable path component that is unique even on a case-insensitive file system."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60]
    return slug if slug and slug == name else f"{slug or 'x'}-{_compute_digest(name)[:8]}"


def write_export_files(output_directory: Path, files: dict[str, str]) -> None:
    """Write `files`, by relative path. Writes nothing if one would replace anything but an unedited export file."""
    try:
        if conflicts := [name for name in files if not _is_safe_to_write(output_directory, Path(name))]:
            raise UserError(
                f"Nothing was written, since these in {output_directory} are not from an export, or were edited:\n"
                f"{format_bullets(conflicts[:30])}\nMove them, or choose another directory."
            )
        for name, text in files.items():
            path = output_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            body = strip_control_characters(text).rstrip() + "\n"
            path.write_text(f"{body}\n<!-- cockpit export {_compute_digest(body)} -->\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}. Choose another directory.") from None


def _is_safe_to_write(output_directory: Path, relative_path: Path) -> bool:
    """Check that the path has no symlink in it, and is either absent or an export file with a matching digest."""
    path = output_directory / relative_path
    parents = [output_directory / parent for parent in relative_path.parents[:-1]]
    if path.is_symlink() or any(parent.is_symlink() or parent.is_file() for parent in parents):
        return False
    if not path.is_file():
        return not path.exists()
    match = _EXPORTED_FILE_PATTERN.fullmatch(path.read_text(encoding="utf-8", errors="replace"))
    return bool(match and _compute_digest(match["body"]) == match["digest"])


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
