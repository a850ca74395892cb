"""The HTML page of a comparison."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from fl_fair.report.comparison.table import CAPTION, comparison_grid
from fl_fair.report.html import render
from fl_fair.report.style import inline_svg
from fl_fair.runs.comparison import Comparison

_DESCRIPTIONS = {
    "decomposition": "Unique, redundant and masked disparity for each setting",
    "tradeoff": "Accuracy against global disparity, and against local disparity",
}


def comparison_page(
    comparison: Comparison,
    columns: Sequence[str],
    figures: Mapping[str, Figure],
    against: str | None,
) -> str:
    first = comparison.rows[0]
    shared = {
        key: first.shown(key)
        for key, value in first.settings.items()
        if value is not None
        and all(row.settings.get(key, value) == value for row in comparison.rows)
        and key not in comparison.varying
    }
    return render(
        "comparison/page.html",
        comparison=comparison,
        runs=sum(len(row.runs) for row in comparison.rows),
        grid=comparison_grid(comparison, columns),
        caption=CAPTION,
        figures={name: inline_svg(figure, _DESCRIPTIONS[name]) for name, figure in figures.items()},
        against=against,
        shared=shared,
    )
