"""Specialist files: built-in, then the user's, then the repository's. A later file replaces one of the same name."""

import re
from pathlib import Path
from typing import NamedTuple

from cockpit_tui.config.file_parsing import MAX_CONFIG_BYTES, read_text_file, validate_document
from cockpit_tui.config.loader import get_user_config_directory
from cockpit_tui.records.dispatch import Specialist
from cockpit_tui.records.errors import UserError

BUILT_IN_SPECIALISTS_DIRECTORY = Path(__file__).parents[1] / "specialists"
_FOCUS_HEADING_PATTERN = re.compile(r"^## Focus: *(.+?) *$", re.MULTILINE)


class _SpecialistFile(NamedTuple):
    specialist: Specialist
    focus_sections: dict[str, str]


class SpecialistRegistry:
    """The specialists of the repository at `root`, by name. Built-in files are parsed on first use."""

    def __init__(self, root: Path) -> None:
        custom_directories = [get_user_config_directory() / "specialists", root / ".cockpit" / "specialists"]
        self.paths_by_name = {
            path.stem: path
            for directory in [BUILT_IN_SPECIALISTS_DIRECTORY, *custom_directories]
            for path in sorted(directory.glob("*.md"))
        }
        self._files_by_path: dict[Path, _SpecialistFile] = {}
        for name, path in self.paths_by_name.items():
            if path.parent in custom_directories:
                self._require_valid_specialist(name)  # so that an error is reported before any money is spent

    def __getitem__(self, name: str) -> Specialist:
        return self._load_file(self.paths_by_name[name]).specialist

    def get_focus_sections(self, name: str) -> dict[str, str]:
        """Return the text under each `## Focus: NAME`. A replacement without any inherits the built-in file's."""
        if sections := self._load_file(self.paths_by_name[name]).focus_sections:
            return sections
        built_in_path = self.find_built_in_path(name)
        return self._load_file(built_in_path).focus_sections if built_in_path else {}

    @staticmethod
    def find_built_in_path(name: str) -> Path | None:
        path = BUILT_IN_SPECIALISTS_DIRECTORY / f"{name}.md"
        return path if path.exists() else None

    def _require_valid_specialist(self, name: str) -> None:
        """Raise `UserError` if the file of `name` is invalid, or changes the role of a built-in specialist."""
        role = self[name].role
        built_in_path = self.find_built_in_path(name)
        if built_in_path and role != (required_role := self._load_file(built_in_path).specialist.role):
            raise UserError(
                f"{self.paths_by_name[name]}: role: it replaces the built-in {name}, which must be a {required_role}. "
                f"Set `role: {required_role}`, or give the file another name."
            )

    def _load_file(self, path: Path) -> _SpecialistFile:
        if path not in self._files_by_path:
            self._files_by_path[path] = _parse_specialist_file(path)
        return self._files_by_path[path]


def _parse_specialist_file(path: Path) -> _SpecialistFile:
    import frontmatter

    text = read_text_file(path, MAX_CONFIG_BYTES)
    try:
        fields, instructions = frontmatter.parse(text)
    except Exception as error:
        raise UserError(f"{path}: the front matter is not valid YAML: {error}") from None
    specialist = validate_document(Specialist, fields | {"name": path.stem, "instructions": instructions}, path)
    if "tools" not in fields:
        specialist.tools = ["read", "write", "shell"] if specialist.is_writer else ["read", "shell"]
    if "write" in specialist.tools and not specialist.is_writer:
        raise UserError(f"{path}: tools: only a coder or a tester may write. Remove `write`, or change the role.")
    specialist.instructions, *names_and_texts = map(str.strip, _FOCUS_HEADING_PATTERN.split(specialist.instructions))
    return _SpecialistFile(specialist, dict(zip(names_and_texts[::2], names_and_texts[1::2], strict=True)))
