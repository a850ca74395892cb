"""How figures are made and saved: no pyplot, and matplotlib's settings are left as they were.

@styled
def my_figure() -> Figure:
    figure = new_figure(4.6, 3)
    figure.subplots().set_title(literal(users_text))
    return figure
"""

import re
import threading
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, display
from fl_fair.core.storage import check_replaceable, write_atomically
from fl_fair.core.text import printable
from fl_fair.report.palette import FAINT, INK, MUTED, RULE, SERIES

# Without dates, so that the same result gives the same file.
_METADATA: dict[str, dict[str, None]] = {
    "png": {},
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None},
}
# The key under which a figure's file names its maker, and how that reads in the file.
_MAKER = {
    "png": ("Software", b"Software\0fl-fair"),
    "svg": ("Creator", b"<dc:title>fl-fair</dc:title>"),
    "pdf": ("Creator", b"/Creator (fl-fair)"),
}
_SETTINGS: dict[Any, Any] = {
    # From matplotlib's own defaults, so that a user's matplotlibrc changes nothing.
    **{
        key: value
        for key, value in dict.items(matplotlib.rcParamsDefault)
        if not key.startswith(("backend", "interactive"))
    },
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=SERIES),
    "grid.color": RULE,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "lines.linewidth": 1.7,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "savefig.dpi": 200,
    "hatch.linewidth": 0.7,
    "svg.fonttype": "none",  # Text stays text, so a browser finds a font for any script.
    "svg.hashsalt": "fl-fair",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_LOCK = threading.RLock()


@contextmanager
def _house_style() -> Iterator[None]:
    with _LOCK, matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not")
        yield


# Decorates every function that makes a figure or draws into one.
styled = _house_style()


class _StyledFigure(Figure):
    """Keeps its style in a user's hands, and shows itself in a notebook without pyplot."""

    draw = styled(Figure.draw)
    savefig = styled(Figure.savefig)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return _rendered(self, "png"), {"width": round(100 * self.get_figwidth())}


@styled
def new_figure(width: float, height: float, *, fit: bool = True) -> Figure:
    """An empty figure. Sizes are in inches: a page is 9.4 wide, and half of it 4.6.

    Fitting the margins to the labels doubles the time to draw.
    """
    return _StyledFigure(figsize=(width, height), layout="constrained" if fit else None)


@styled
def new_panel(
    height: float, *, width: float = 4.6, left: float = 0.62, top: float = 0.32, bottom: float = 0.5
) -> tuple[Figure, Axes]:
    """A figure with fixed margins, in inches. It is quick, and lines up with its neighbour."""
    figure = new_figure(width, height, fit=False)
    area = (left / width, bottom / height, 1 - (left + 0.2) / width, 1 - (top + bottom) / height)
    return figure, figure.add_axes(area)


@styled
def add_heading(
    figure: Figure, title: str, legend: Mapping[str, Artist] | None = None, columns: int = 3
) -> None:
    """The title in the top left corner, and the legend along the bottom edge."""
    figure.text(0.004, 1 - 0.06 / figure.get_figheight(), title, size=10, weight="bold", va="top")
    if legend:
        figure.legend(
            list(legend.values()), list(legend), loc="lower left", ncols=columns, borderaxespad=0
        )


def tick_percent(share: float, _: object = None) -> str:
    """A share as the label of a tick. matplotlib also passes the tick's position."""
    return f"{tick_number(100 * share)}%"


def tick_number(value: float, _: object = None) -> str:
    """A number as the label of a tick, without an exponent."""
    return np.format_float_positional(round(value, 12) + 0.0, 6, fractional=False, trim="-")


def limit_accuracy(axes: Axes) -> None:
    """Give the vertical axis at least one point, so that flat looks flat, and end it at 100%."""
    low, high = axes.get_ylim()
    margin = max(0.0, 0.01 - (high - low)) / 2
    high = min(high + margin, 1.0)
    axes.set_ylim(max(min(low - margin, high - 0.01), 0.0), high)
    axes.yaxis.set_major_formatter(tick_percent)
    for line in axes.lines:  # A line at 100% would lose its upper half.
        line.set_clip_on(False)


def literal(text: str, *, longest: int | None = None) -> str:
    """A user's text as a label, which matplotlib then shows as it is and not as a formula."""
    text = printable(text)
    if longest is not None and len(text) > longest:
        # Names often differ only at their ends.
        tail = longest // 3
        text = f"{text[: longest - tail - 1]}…{text[-tail:]}"
    return text.replace("$", r"\$")


def name_labels(noun: str, given: Iterable[Name], longest: int) -> list[str]:
    """Users' names as labels. Bare numbers get the `noun` before them."""
    names = [literal(display(name), longest=longest) for name in given]
    return [f"{noun} {text}" for text in names] if all(map(str.isdigit, names)) else names


def legend_label(name: Name, at: int) -> str:
    """Spaces keep labels apart that were cut alike, and one that starts with _ from hiding."""
    return f" {literal(display(name), longest=26)}{' ' * at}"


def inline_svg(figure: Figure, description: str) -> Markup:
    """The figure as an element of a page. Screen readers get the description."""
    svg = _rendered(figure, "svg").decode()
    body = svg[svg.index(">", svg.index("<svg")) + 1 :]
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # Every figure would have the same ones.
    width, height = figure.get_size_inches() * 72
    start = Markup(
        '<svg viewBox="0 0 {:g} {:g}" style="max-width:{:.0f}px" role="img" aria-label="{}">'
    )
    return start.format(width, height, width * 1.5, description) + Markup(body)


def svg_image(figure: Figure, description: str) -> Markup:
    """The figure as an image, for somebody else's page. An inline SVG's style would apply to it."""
    content = b64encode(_rendered(figure, "svg")).decode()
    image = Markup('<img src="data:image/svg+xml;base64,{}" width="{:.0f}" alt="{}">')
    return image.format(content, figure.get_figwidth() * 100, description)


def save_figure(figure: Figure, path: Path) -> Path:
    """Write the figure in the format that the path ends in, and return the path."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _METADATA:
        raise InputError(f"A figure's name must end in .png, .svg or .pdf; got {path.name!r}.")
    key, mark = _MAKER[kind]
    check_replaceable(path, mark, "a figure")
    write_atomically(path, _rendered(figure, kind, {key: "fl-fair"}))
    return path


@styled
def _rendered(figure: Figure, kind: str, about: dict[str, str] | None = None) -> bytes:
    content = BytesIO()
    figure.savefig(content, format=kind, metadata=_METADATA[kind] | (about or {}))
    return content.getvalue()
