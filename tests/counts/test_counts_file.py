import json

import pytest

from fl_fair import InputError
from fl_fair.counts.files.counts_file import is_counts_file, read_counts_file, write_counts_file

CELL = {"client": "Zürich", "group": ["F", "007"], "prediction": "1", "rows": 3, "weight": 0.1}
CELL["squares"] = 0.005
FILE = {
    "format": "fl-fair counts",
    "format_version": 4,
    "sensitive": ["sex", "ward"],
    "threshold": None,
    "score_for": None,
    "positive": "1",
    "rows": 3,
    "dropped_rows": 2,
    "cells": [CELL],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_survives_an_editor_and_is_written_back_the_same(tmp_path, encoding):
    (path := tmp_path / "attachment.txt").write_text(json.dumps(FILE), encoding=encoding)
    assert is_counts_file(path)
    write_counts_file(path, *read_counts_file(path))
    assert json.loads(path.read_bytes()) == FILE


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 9, "cells": "anything"}, "format 9, .* Upgrade fl-fair"),
        ({"format_version": "1"}, "format_version is '1'"),
        ({"format": "other"}, "not a counts file"),
        ({"rows": 4}, "hold 3 rows, but it says 4"),
        ({"threshold": 0.5}, "must be 'high score' or 'low score'"),
        ({"cells": []}, "cells: List should have at least 1"),
        ({"cells": [CELL | {"rows": -3}]}, "cells.0.rows"),
        ({"cells": [CELL | {"rows": 2.5}]}, "cells.0.rows"),
        ({"cells": [CELL | {"weight": float("nan")}]}, "cells.0.weight"),
        ({"cells": [CELL | {"group": ["F"]}]}, "must have 2 names"),
        ({"cells": [CELL, CELL | {"label": "1"}]}, "cells.1 has other keys"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, change, message):
    (path := tmp_path / "counts.json").write_text(json.dumps(FILE | change))
    with pytest.raises(InputError, match=message):
        read_counts_file(path)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    (path := tmp_path / "counts.json").write_text(json.dumps(FILE)[:-9])
    with pytest.raises(InputError, match="not valid JSON"):
        read_counts_file(path)
