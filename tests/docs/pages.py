"""The manual's pages, as their blocks, commands, links and headings."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]}


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file_name(self):
        """A block that begins with a comment such as `# mine.py` is that file's content."""
        match = re.match(r"# ([\w/]+\.(?:py|yaml))\b", self.text)
        return match and match[1]

    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        words = (shlex.split(line.removeprefix("$ "), comments=True) for line in lines)
        return [command for command in words if command]


def tokens(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def blocks(path):
    code = (token for token in tokens(path) if token.type in ("fence", "code_block"))
    return [Block(token.info, token.content) for token in code]


def quoted(path):
    """The code spans of each paragraph or table cell."""
    inline = (token.children for token in tokens(path) if token.children)
    return [[part.content for part in parts if part.type == "code_inline"] for parts in inline]


def links(path):
    html = MarkdownIt().enable("table").render(path.read_text(encoding="utf-8"))
    return [link for link in re.findall(r'(?:href|src)="([^"]*)"', html) if "://" not in link]


def anchors(path):
    """As GitHub makes them from headings."""
    found = tokens(path)
    headings = (found[at + 1] for at, token in enumerate(found) if token.type == "heading_open")
    texts = ("".join(part.content for part in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}
