"""The first screen's picture: the groups' rates as bars, with the people behind them."""

from matplotlib.figure import Figure
from rich.cells import cell_len

from fl_fair.analysis.auditing.findings import Findings
from fl_fair.report.formats import rate
from fl_fair.report.palette import BLUE, FAINT, INK, MUTED, ORANGE, VERMILION
from fl_fair.report.style import add_heading, literal, name_labels, new_panel, styled
from fl_fair.report.words.phrases import tally
from fl_fair.report.words.picture import Picture

# In inches. The figure is narrow, so that its text is still legible on a phone.
_WIDTH, _LINE, _LETTER = 4.3, 0.235, 0.072


@styled
def rates_figure(audit: Findings, picture: Picture) -> Figure:
    """A bar for each group at each place. One that rests on a handful of rows is hollow."""
    bars = [share for shares in picture.places.values() for share in shares]
    groups = [share.group for share in bars]
    names = dict(zip(groups, name_labels("Group", groups, 20), strict=True))
    tallies = {share: tally(audit.counts, share) for share in bars}
    lead = picture.lead
    marked = dict.fromkeys((lead.concern.group, *lead.concern.also) if lead.concern else (), ORANGE)
    marked |= {lead.worse.group: VERMILION, lead.better.group: BLUE}
    notes = ["Orange groups are clearly worse off too."] if ORANGE in map(marked.get, names) else []
    if any(s.few for s in bars):
        notes.append("A hollow bar rests on too few people to rely on.")
    titled = bool(picture.titles)
    lines = len(bars) + 1.1 * len(picture.places) * titled + len(notes)
    left = 0.12 + _LETTER * max(map(cell_len, names.values()))
    figure, axes = new_panel(0.38 + _LINE * lines, width=_WIDTH, left=left, top=0.33, bottom=0.05)
    axes.set_axis_off()
    room = _WIDTH - left - 0.2
    scale = (room - 0.4 - 0.062 * max(map(len, tallies.values()))) / (
        max(s.rate for s in bars) or 1
    )

    line = 0.0
    for client, shares in picture.places.items():
        if titled:
            title = literal(picture.titles[client])
            axes.text(0.02 - left, line + 0.15, title, va="center", color=MUTED, size=8.5)
            line += 1.1
        for share in shares:
            colour = marked.get(share.group, FAINT) if picture.real else FAINT
            length = share.rate * scale
            axes.barh(line, length, 0.68, fc="none" if share.few else colour, ec=colour, lw=0.9)
            axes.text(-0.07, line, names[share.group], ha="right", va="center")
            ink = MUTED if share.few else INK
            axes.text(length + 0.05, line, rate(share.rate), va="center", color=ink, weight="bold")
            axes.text(
                room + 0.18, line, tallies[share], ha="right", va="center", color=MUTED, size=8
            )
            line += 1
    for at, note in enumerate(notes):
        axes.text(0.02 - left, line + 0.1 + 0.8 * at, note, va="center", color=MUTED, size=8)
    axes.set(xlim=(-0.01, room), ylim=(lines - 0.5, -0.5))
    add_heading(figure, literal(picture.title, longest=52))
    return figure
