"""The themes. Screens and specialists use only ANSI color names, and a theme maps each name to an RGB value."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs
from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

STYLESHEET_PATH = Path(__file__).with_name("app.tcss")
DEFAULT_THEME_NAME = "dark"


class Palette(NamedTuple):
    background: str
    foreground: str
    muted_foreground: str
    """`bright_black`: secondary text."""
    border: str
    """`bright_white`: frames and empty bars."""
    highlight_background: str
    """`black`: the background of the cursor row and of inline code."""
    accent_colors: str
    """Red, green, yellow, blue, magenta and cyan, separated by spaces."""
    is_dark: bool = True


PALETTES = {
    "dark": Palette(
        "#12151c", "#d9dee8", "#8b94a7", "#3a4254", "#273044", "#f7838d #7ccf8c #e8c170 #79b0ff #c9a0f5 #6fd0dc"
    ),
    "light": Palette(
        "#fbfbf9", "#1f2430", "#5d6677", "#c3c8d2", "#e0e8f6", "#b8222f #17702f #855a00 #1559c4 #7d3cc0 #0a6a7a", False
    ),
    "high-contrast": Palette(
        "#000000", "#ffffff", "#d4d4d4", "#a0a0a0", "#00307a", "#ffa0a0 #5cff7a #ffec3d #9fd0ff #ffadff #4dffff"
    ),
}


def build_theme(name: str) -> Theme:
    """Build the Textual theme, which supplies the stylesheet's variables, from the palette `name`."""
    palette = PALETTES[name]
    red, green, yellow, blue, magenta, cyan = palette.accent_colors.split()
    return Theme(
        name=name,
        primary=blue,
        secondary=cyan,
        accent=magenta,
        warning=yellow,
        error=red,
        success=green,
        foreground=palette.foreground,
        background=palette.background,
        surface=palette.background,
        panel=palette.highlight_background,
        dark=palette.is_dark,
        variables={"border-blurred": palette.border, "text-muted": palette.muted_foreground},
    )


@cache
def build_terminal_theme(name: str) -> TerminalTheme:
    """Build the mapping of the 16 ANSI colors from the palette `name`, or from the default palette if it is unknown."""
    palette = PALETTES.get(name, PALETTES[DEFAULT_THEME_NAME])
    accent_colors = palette.accent_colors.split()
    normal_colors = [palette.highlight_background, *accent_colors, palette.foreground]
    bright_colors = [palette.muted_foreground, *accent_colors, palette.border]
    return TerminalTheme(
        Color.parse(palette.background).rgb,
        Color.parse(palette.foreground).rgb,
        [Color.parse(color).rgb for color in normal_colors],
        [Color.parse(color).rgb for color in bright_colors],
    )


def load_theme_name() -> str:
    """Return the saved theme name, or the default if it is missing or invalid."""
    with suppress(OSError, ValueError):
        if (name := _get_theme_file_path().read_text()) in PALETTES:
            return name
    return DEFAULT_THEME_NAME


def save_theme_name(name: str) -> None:
    path = _get_theme_file_path()
    with suppress(OSError):  # an unsaved theme still applies until the app exits
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)


def _get_theme_file_path() -> Path:
    return platformdirs.user_state_path("cockpit") / "theme"
