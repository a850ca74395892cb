"""The selection rates and impact ratios of a survey as CSV, which a spreadsheet opens safely."""

import csv
import io
from datetime import date
from pathlib import Path

from fl_fair.analysis.auditing.breakdown import FEW_ROWS
from fl_fair.analysis.auditing.findings import Findings
from fl_fair.analysis.auditing.impact import SMALL_SHARE, Impact
from fl_fair.core.errors import InputError
from fl_fair.core.names import Name, display, listed
from fl_fair.core.storage import make_folder, write_atomically
from fl_fair.core.text import printable, spreadsheet_text
from fl_fair.report.subject import Subject
from fl_fair.report.words import controls
from fl_fair.report.words.measures import place_rows, remarks

_FIGURES = ("rows", "selected", "rate", "rate_low", "rate_high", "ratio", "ratio_low", "ratio_high")
_COLUMNS: tuple[str, ...] = ("sensitive", "period", "client", "group", *_FIGURES)
_COLUMNS += ("reference", "note", "outcome", "favourable", "audited_on", "source")
# New York City's rules ask for the reason whenever a category is left out of the ratios.
_NO_REFERENCE = (
    f"not taken as the reference, since it has under {SMALL_SHARE:.0%} of the rows and under "
    f"{FEW_ROWS} people, which makes its rate unreliable"
)
_HIDDEN = "small groups pooled or left out, so that nobody's outcome can be read off"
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


def write_impact(subject: Subject, path: Path) -> None:
    """A row for each group of each audit and place, and one for the rows of unknown group."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    source = listed([Path(name).name for name, _ in subject.files], quoted=False)
    fixed = {"audited_on": date.today().isoformat(), "source": _cell(source)}
    if subject.survey is None:
        writer.writerow(fixed | {"outcome": subject.outcome, "note": _HIDDEN})
    if subject.survey:
        for part, period, audit in subject.survey.audits():
            about = fixed | {"sensitive": _cell(part.title), "period": _cell(period)}
            about |= {"outcome": audit.outcome, "favourable": _cell(audit.counts.pos_label)}
            totals, basis = place_rows(audit.impact), _basis(audit)
            for row in audit.impact:
                notes = remarks(row, totals)
                if audit.reference is None and (row.ratio or 0) > 1:
                    notes.append(_NO_REFERENCE)
                writer.writerow(about | _cells(row) | {"note": "; ".join([*notes, *basis])})
            if period is None:
                note = (
                    "unknown group; not counted" if part.unknown_rows is None else "unknown group"
                )
                writer.writerow(about | {"rows": part.unknown_rows, "note": note})
    make_folder(path.parent)
    write_atomically(path, _HEADER + b"\r\n" + text.getvalue().encode())


def _basis(audit: Findings) -> list[str]:
    applies = {
        _cell(f"rates adjusted for {controls.names(audit.counts)}"): bool(audit.counts.controls),
        "weighted rates": audit.counts.weighted,
        "with privacy noise": audit.counts.noise is not None,
        _HIDDEN: audit.hidden_below > 0,
    }
    return [note for note, wanted in applies.items() if wanted]


def _cells(row: Impact) -> dict[str, object]:
    names = {key: _cell(getattr(row, key)) for key in ("client", "group", "reference")}
    return {key: getattr(row, key) for key in _FIGURES} | names


def _cell(name: Name | None) -> str:
    return "" if name is None else spreadsheet_text(printable(display(name)))
