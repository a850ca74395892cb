"""What a report is made of. `words/` fills it in, and the terminal and the page only lay it out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fl_fair.report.formats import UNDEFINED
from fl_fair.runs.summary import Advice

Tone = Literal["good", "bad", "plain"]


@dataclass(frozen=True)
class Badge:
    """A few words beside a figure, such as "over budget". The tone sets their colour."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Row:
    """One line of a table. `key` names its figure or side, which may give it a colour."""

    title: str
    cells: list[str]
    badges: tuple[Badge, ...] = ()
    key: str = ""


@dataclass(frozen=True)
class TextTable:
    """A table that is ready to show. The first heading stands over the rows' titles.

    A page folds away all but the `first` rows, under the title `folded` if there is one.
    `omitted` counts the further rows that only the JSON has.
    """

    headings: list[str]
    rows: list[Row]
    first: int = 15
    folded: str = ""
    omitted: int = 0

    def cut(self, most: int, of: int = 0) -> "TextTable":
        """The first rows. `of` is the number of all rows, if they were not all made."""
        rows = self.rows[:most]
        return replace(self, rows=rows, omitted=max(of, len(self.rows)) - len(rows))

    def without_empty_columns(self) -> "TextTable":
        columns = range(len(self.headings) - 1)
        kept = [i for i in columns if any(r.cells[i] not in ("", UNDEFINED) for r in self.rows)]
        return TextTable(
            [self.headings[0], *(self.headings[i + 1] for i in kept)],
            [Row(r.title, [r.cells[i] for i in kept], r.badges, r.key) for r in self.rows],
        )


@dataclass(frozen=True)
class Paragraph:
    """A `lead` or `small` one helps to read a page, and the terminal leaves it out."""

    text: str
    style: Literal["plain", "alert", "heading", "command", "lead", "small"] = "plain"


@dataclass(frozen=True)
class Points:
    sentences: Sequence[str]


@dataclass(frozen=True)
class Tiles:
    """Figures that stand out. A row's cells are the value, its unit, and lines of context."""

    rows: Sequence[Row]


@dataclass(frozen=True)
class Key:
    """What a figure's colours stand for. A row's cells are an amount and its meaning."""

    rows: Sequence[Row]


@dataclass(frozen=True)
class Figures:
    """Figures side by side, each by its name and with its description. Those not drawn are skipped.

    A `wide` one takes the whole width if it is alone.
    """

    described: dict[str, str]
    beside: Sequence["Block"] = ()
    wide: bool = False


Block = Paragraph | Points | TextTable | Tiles | Key | Figures


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, kw_only=True)
class Screen:
    """What every report opens with.

    Attributes:
        facts: The size of what was measured, in a few words each.
        warnings: What changes the meaning of every figure, so it stands beside the verdict.
        who: Who is worse off, and where. It is empty if there are no figures.
        bars: The picture for the terminal. A page shows the figure `rates` in its place.
        terms: What it is judged by.
        urgent, action: What to do. The first are stressed.
    """

    title: str
    outcome: str
    verdict: str
    facts: Sequence[str] = ()
    source: str = ""
    warnings: Sequence[str] = ()
    who: Sequence[str] = ()
    bars: Sequence[str] = ()
    terms: Sequence[str] = ()
    urgent: Sequence[str] = ()
    action: Sequence[str] = ()
    advice: Advice | None = None
    privacy: Sequence[str] = ()
    cautions: Sequence[str] = ()

    who_title: str = "Who is worse off"
    terms_title: str = "What it is judged by"
    action_title: str = "What to do"
