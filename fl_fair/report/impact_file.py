"""The selection rates and impact ratios of a survey as CSV, which a spreadsheet opens safely."""

import csv
import io
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from fl_fair.analysis.auditing.breakdown import has_flag
from fl_fair.analysis.auditing.impact import Impact
from fl_fair.analysis.survey import Survey
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, display, listed
from fl_fair.core.storage import make_folder, write_atomically
from fl_fair.core.text import printable, spreadsheet_text
from fl_fair.report.measures import place_rows, remarks

_FIGURES = ("rows", "selected", "rate", "rate_low", "rate_high", "ratio", "ratio_low", "ratio_high")
_COLUMNS: tuple[str, ...] = ("sensitive", "period", "client", "group", *_FIGURES)
_COLUMNS += ("reference", "note", "outcome", "favourable", "audited_on", "source")
# Without the mark, Excel reads UTF-8 as another encoding.
_HEADER = f"\ufeff{','.join(_COLUMNS)}".encode()


def check_impact_path(path: Path) -> None:
    """Only an earlier table of this kind is replaced, so that a slip cannot destroy data."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"--csv names a file that ends in .csv; got {path}.")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_HEADER)) != _HEADER:
                raise InputError(
                    f"{path} exists, and is not a table of impact ratios. Name another."
                )


def write_impact(survey: Survey, path: Path, files: Sequence[Path]) -> None:
    """A row for each group of each audit and place, and one for the rows of unknown group."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    source = listed([file.name for file in files], quoted=False)
    fixed = {"audited_on": date.today().isoformat(), "source": _cell(source)}
    for part, period, audit in survey.audits():
        about = fixed | {"sensitive": _cell(part.title), "period": _cell(period)}
        about |= {"outcome": audit.outcome, "favourable": _cell(audit.counts.pos_label)}
        totals, basis = place_rows(audit.impact), ["weighted rates"] * audit.counts.weighted
        basis += ["with privacy noise"] * (audit.counts.noise is not None)
        hidden = ["small groups left out"] * has_flag(audit.flags, "suppressed")
        for row in audit.impact:
            note = "; ".join([*remarks(row, totals), *basis, *hidden])
            writer.writerow(about | _cells(row) | {"note": note})
        if period is None:
            note = "; ".join(
                ["unknown group", *["not counted"] * (part.unknown_rows is None), *hidden]
            )
            writer.writerow(about | {"rows": part.unknown_rows, "note": note})
    make_folder(path.parent)
    write_atomically(path, _HEADER + b"\r\n" + text.getvalue().encode())


def _cells(row: Impact) -> dict[str, object]:
    names = {key: _cell(getattr(row, key)) for key in ("client", "group", "reference")}
    return {key: getattr(row, key) for key in _FIGURES} | names


def _cell(name: Name | None) -> str:
    return "" if name is None else spreadsheet_text(printable(display(name)))
