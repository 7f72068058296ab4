"""The examples in a Markdown page.

A block of Python is an example, and so is each line of another block that calls `fairaa`. A block
that cannot run here has `<!-- not run: THE REASON -->` on a line before it.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_MARKER = re.compile(r"<!-- not run: \S.* -->")
_COMMAND = re.compile(r"^(?:\$ )?(?:uv run (?:--\S+ \S+ )*|\S+/)?fairaa (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    marked: bool

    @property
    def commands(self):
        """The arguments of each call of `fairaa`."""
        if self.language in ("python", "text"):
            return []
        calls = _COMMAND.findall(self.text.replace("\\\n", " "))
        return [shlex.split(call, comments=True) for call in calls]

    @property
    def status(self):
        """The exit status of the block's commands, which a comment gives if it is not 0."""
        return int("# exits with 1" in self.text)

    @property
    def is_remote(self):
        return bool(re.search(r"\w://|--scheduler", self.text))


def examples(markdown):
    found, marked = [], False
    for token in MarkdownIt().parse(markdown):
        if token.type in ("fence", "code_block"):
            block = Block(token.map[0] + 1, token.info, token.content, marked)
            if block.language == "python" or block.commands:
                found.append(block)
        marked = token.type == "html_block" and bool(_MARKER.match(token.content))
    return found


def examples_of(page):
    return examples(page.read_text(encoding="utf-8"))
