"""Runs on people who have several rows."""

import numpy as np
import pytest

import fl_fair as ff
from tests.methods.own import people

pytestmark = pytest.mark.usefixtures("scratch")
QUICK = ("rounds=2", "model=logistic", "training.learning_rate=0.05", "training.keep=last")
ROLES = {"label": "y", "sensitive": "sex"}
TIMES = 7


def repeated(size=900):
    frame = people(size).rename_axis("id").reset_index()
    return frame.loc[frame.index.repeat(TIMES)].sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "clients", [("partition=column", "partition.column=site"), ("partition=iid",)]
)
def test_a_persons_rows_stay_together_and_count_as_one_persons(clients):
    run = ff.run(*QUICK, *clients, "data.person=id", "postprocess=budget", data=repeated(), **ROLES)
    cells = run.counts[-1].cells
    # Only whole people give every cell a multiple of their rows.
    assert cells.count.sum() > 500 and not (cells.count % TIMES).any()
    assert cells.squares == pytest.approx(TIMES * cells.count)
    scores = run.postprocessing.score_counts.cells
    assert scores.squares == pytest.approx(TIMES * scores.count)
    stored = ff.audit(run.counts[-1]).intervals["accuracy"]
    once = ff.audit(ff.Counts(cells.count // TIMES)).intervals["accuracy"]
    assert (stored.low, stored.high) == pytest.approx((once.low, once.high))
    assert len(run.predict_proba(people(10))) == 10  # The ID is no input.


def test_a_person_at_two_clients_is_in_the_same_part_at_both():
    frame = people(600).rename_axis("id").reset_index().drop(columns="site")
    sites = {"a": frame, "b": frame.assign(x=frame.x + 1e-3)}
    counts = ff.run(*QUICK, "data.person=id", data=sites, **ROLES).counts[-1]
    sizes = counts.array.sum(axis=3)
    assert (sizes[:, 0] == sizes[:, 1]).all()


def test_a_test_client_is_not_judged_on_people_whom_the_model_has_met():
    frame = repeated(600)
    frame["site"] = np.where(frame["id"] < 300, np.arange(len(frame)) % 2, frame["id"] % 2)
    run = ff.run(
        *QUICK, "data.person=id", "split.test_clients=0.5", data=frame, client="site", **ROLES
    )
    counts = ff.Counts.from_dict(run.summary["test_clients"]["counts"])
    assert 150 * TIMES <= counts.rows < 200 * TIMES and counts.cells.clustered is not None


def test_a_fixed_split_may_not_have_a_person_in_two_parts():
    frame = repeated(100)
    with pytest.raises(ff.InputError, match=r"data\.person have both train and test"):
        ff.run(*QUICK, "data.person=id", data=frame[:500], test_data=frame[500:], **ROLES)


def test_a_private_run_is_the_same_whatever_the_number_of_a_persons_rows(tmp_path):
    once = people(3000).rename_axis("id").reset_index()
    schema = "data.schema={x:{mean:0,scale:1},sex:[f,m],y:[0,1]}"
    private = ("privacy=dp", "privacy.seeded=true", "data.person=id", schema)
    runs = []
    for frame in (once, once.loc[once.index.repeat(1 + 500 * (once.index == 0) + once.index % 3)]):
        with pytest.warns(ff.FlFairWarning, match="not private"):
            runs.append(ff.run(*QUICK, *private, data=frame, client="site", **ROLES))
    assert runs[0].counts[-1] == runs[1].counts[-1]
    assert len({(run.path / "model.safetensors").read_bytes() for run in runs}) == 1
