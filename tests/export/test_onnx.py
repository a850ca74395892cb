"""A run's ONNX file, run in onnxruntime and compared with `predict`."""

import numpy as np
import onnx
import onnxruntime
import pytest

import fl_fair as ff
from fl_fair.cli.main import main
from tests.postprocessed_runs import loans, loans_run

pytestmark = pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")

PLAIN = ("postprocess.deterministic=true", "bound.confidence=null")
JOBS = ["Crème brûlée (chef)", "o'clock-maker .*", "pilot"]


def applicants(seed):
    rows, rng = loans(3000, seed=seed), np.random.default_rng(seed)
    return rows.assign(
        job=rng.choice([*JOBS, None], len(rows)),
        # Named like an output of `predict`, and with gaps.
        score=np.where(
            rng.random(len(rows)) < 0.1, np.nan, rows.income + rng.normal(0, 9, len(rows))
        ),
        region=rng.integers(1, 4, len(rows)),
        age=rng.integers(18, 70, len(rows)),
    )


def trained(folder, *settings, **options):
    return ff.load_run(loans_run(folder, *settings, **options).path)


def export(run, *options, status=0):
    path = run.path.parent / "model.onnx"
    assert main(["export", str(run.path), "-o", str(path), "--overwrite", *options]) == status
    if status == 0:
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path)
    return None


def served(session, rows):
    feed = {}
    for column in session.get_inputs():
        values = rows[column.name]
        if column.type == "tensor(string)":
            feed[column.name] = values.to_numpy(object)
        else:
            feed[column.name] = values.to_numpy(float)
    return session.run(None, feed)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    applicants(0).to_csv(folder / "loans.csv", index=False)
    settings = "data.sensitive=[sex,age] +data.bands.age=[40] data.categorical=[region] model=mlp"
    settings += " data.features=[job,income,region,score,sex] bound.local_budget=0.01"
    run = trained(folder, *settings.split(), *PLAIN)
    return run, export(run)


def test_it_decides_raw_columns_as_predict_does(full):
    (run, session), rows = full, applicants(1)
    labels, probabilities, unseen = served(session, rows)
    assert set(labels) == {"no", "yes"} and not unseen.any()
    assert list(labels) == list(run.predict(rows))
    assert probabilities == pytest.approx(run.predict_proba(rows), abs=1e-5)
    assert list(served(session, rows[:1])[0]) == list(labels[:1])


def test_spellings_and_strange_values_are_read_as_predict_reads_them(full):
    (run, session), rows = full, applicants(1)[:400]
    jobs = [" CRÈME  BRÛLÉE (chef)", "Cre\u0300me bru\u0302le\u0301e (chef)", "O’clock–maker .*"]
    jobs += ["pilot.", " ", "o'clock-maker xyz", "copilot", "pilot\nx"]
    rows = rows.assign(
        job=np.resize(jobs, len(rows)),
        region=rows.region.astype(float),
        sex=rows.sex.str.lower(),
        bank=rows.bank.str.title(),
        income=np.resize([np.nan, 1e30, -5, 50, 61.5], len(rows)),
    )
    labels, probabilities, unseen = served(session, rows)
    assert list(labels) == list(run.predict(rows))
    assert probabilities == pytest.approx(run.predict_proba(rows), abs=1e-5)
    assert unseen[:8].tolist() == [0, 0, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "change", [{"sex": "Other"}, {"sex": None}, {"age": np.nan}, {"bank": "south"}, {"bank": ""}]
)
def test_an_unknown_group_or_site_gets_no_decision(full, change):
    assert set(served(full[1], applicants(1)[:50].assign(**change))[0]) == {""}


def test_many_classes_with_and_without_their_rule(tmp_path):
    run = trained(
        tmp_path, *PLAIN, "bound.global_budget=0.02", "bound.local_budget=0.03", classes=3
    )
    rows = loans(seed=1, classes=3)
    decided = served(export(run), rows)[0]
    assert list(decided) == list(run.predict(rows))
    alone = served(export(run, "--no-rule"), rows)[0]
    assert list(alone) == list(np.array(["low", "mid", "top"])[run.predict_proba(rows).argmax(1)])
    assert list(alone) != list(decided)


def test_a_personal_model_is_exported_for_its_client(tmp_path, capsys):
    run = trained(
        tmp_path, "postprocess=none", "training.finetune_epochs=2", "training.threshold=0.3"
    )
    export(run, status=2)
    assert "--client" in capsys.readouterr().err
    rows = loans(seed=1).drop(columns="bank")
    labels, probabilities, _ = served(export(run, "--client", "north"), rows)
    assert list(labels) == list(run.predict(rows, client="north"))
    assert probabilities == pytest.approx(run.predict_proba(rows, client="north"), abs=1e-5)
    assert probabilities != pytest.approx(run.predict_proba(rows, client="east"), abs=1e-5)


def test_a_rule_with_lots_is_refused(tmp_path, capsys):
    run = trained(tmp_path, "postprocess.deterministic=false", "bound.confidence=null")
    export(run, status=2)
    assert "draws lots" in capsys.readouterr().err
    assert not (tmp_path / "model.onnx").exists()


def test_the_file_and_the_terminal_say_that_the_model_has_not_learnt(tmp_path, capsys):
    session = export(trained(tmp_path, "rounds=1", *PLAIN), "--no-rule")
    assert "still improving" in session.get_modelmeta().description
    assert "still improving" in capsys.readouterr().err
