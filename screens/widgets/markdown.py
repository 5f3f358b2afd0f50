"""A renderer for untrusted Markdown. A link shows its URL and is never opened, and HTML is displayed as text."""

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown
from rich.padding import Padding
from rich.syntax import Syntax

from cockpit_tui.records.text import strip_control_characters

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")


class _LeftAlignedHeading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _IndentedCodeBlock(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Padding(Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True), (0, 0, 0, 2))


class SanitizedMarkdown(Markdown):
    elements = Markdown.elements | {
        "heading_open": _LeftAlignedHeading,
        "fence": _IndentedCodeBlock,
        "code_block": _IndentedCodeBlock,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(text)
        for parent in self.parsed:
            for token in parent.children or ():
                # Parsing decodes entities such as &#x202e;, so it can introduce control characters.
                token.content = strip_control_characters(token.content)
                if token.type == "softbreak":
                    token.type = "hardbreak"
