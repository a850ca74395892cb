"""A run that measures with controls."""

import numpy as np
import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from tests.cli.test_controls import loans

pytestmark = pytest.mark.usefixtures("scratch")
OPTIONS = ("rounds=2", "data.control=[grade,job]", "data.bands={grade:[2]}", "evaluate_on=all")
ROLES = {"label": "y", "sensitive": "sex", "client": "site"}


def test_a_run_counts_its_rows_by_stratum_and_trains_as_without_them():
    frame = loans(1500).drop(columns="p")
    frame.loc[:19, "job"] = None
    run = ff.run(*OPTIONS, data=frame, **ROLES)
    raw = ff.run(OPTIONS[0], OPTIONS[-1], data=frame, **ROLES)
    assert run.counts[-1].without("control") == raw.counts[-1]
    expected = ff.Counts.from_predictions(
        frame["y"].astype(str),
        np.array(run.predict(frame)).astype(str),
        sensitive_features=frame["sex"],
        clients=frame["site"],
        control_features={"grade": frame["grade"] >= 2, "job": frame["job"].fillna("")},
    )
    audit = ff.audit(expected)
    assert run.summary["adjusted"]["rates"] == pytest.approx(audit.adjusted.rates)
    assert run.summary["local_disparity"] == pytest.approx(audit.local_disparity)
    assert run.summary["adjusted"]["controls"] == ["grade", "job"]
    assert "budget" not in run.summary["advice"]["command"].removeprefix("fl-fair")
    assert main(["report", str(run.path)]) == 0


@pytest.mark.parametrize("other", ["postprocess=budget", "strategy=budget"])
def test_a_run_does_not_fix_another_question(other):
    with pytest.raises(ff.InputError, match="another question"):
        ff.run(*OPTIONS[:3], other, data=loans(100), **ROLES)
