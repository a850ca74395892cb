"""A stored run must decide its own rows just as its clients did."""

import json

import numpy as np
import pytest
import torch

import fl_fair as ff
from fl_fair.cli.main import main
from fl_fair.runs.checkpoint import unpack
from fl_fair.settings.run import Settings
from tests.methods.own import Everything, people
from tests.small_runs import stored

FRAME = people()


class OwnHead(ff.Method):
    def keep_apart(self, names):
        return names[-2:]


def trained(path, *overrides, strategy=None):
    common = ("rounds=3", "evaluate_on=all", "training.learning_rate=0.05", "model.hidden=[4]")
    roles = {"label": "y", "sensitive": "sex", "client": "site"}
    return ff.run(*common, *overrides, data=FRAME, strategy=strategy, output_dir=path, **roles)


def counted(decisions):
    columns = {"sensitive_features": FRAME.sex, "clients": FRAME.site}
    return ff.Counts.from_predictions(FRAME.y, decisions, **columns).array


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("heads") / "run", strategy=OwnHead())


@pytest.mark.parametrize(
    ("strategy", "epochs"), [(None, 1), (Everything(), 0), (OwnHead(), 0), (OwnHead(), 1)]
)
def test_predict_gives_the_runs_own_counts(tmp_path, strategy, epochs):
    run = trained(tmp_path, f"training.finetune_epochs={epochs}", strategy=strategy)
    assert np.array_equal(counted(ff.load_run(tmp_path).predict(FRAME)), run.counts[-1].array)
    with pytest.raises(ff.InputError, match="no client is named"):
        run.predict(FRAME.drop(columns="site"))
    shared = run.predict(FRAME.drop(columns="site"), shared_model=True)
    assert not np.array_equal(counted(shared), run.counts[-1].array)


def test_only_the_personal_weights_are_stored_and_differ(heads):
    arrays, notes = unpack(heads.path / "personal.safetensors")
    assert notes == {"format_version": 3, "round": 3, "clients": ["east", "north", "south"]}
    assert set(arrays) == {f"{at}/2.{kind}" for at in range(3) for kind in ("weight", "bias")}
    north, south = heads.model_for("North "), heads.model_for("south")
    assert torch.equal(north[0].weight, south[0].weight)
    assert np.array_equal(north[2].weight.detach(), arrays["1/2.weight"])
    assert not torch.equal(north[2].weight, south[2].weight)
    assert torch.equal(heads.shared_model[0].weight, north[0].weight)


def test_an_unknown_client_is_refused_unless_the_shared_model_is_asked_for(heads):
    for ask in (lambda: heads.predict(FRAME, client="west"), lambda: heads.model_for("west")):
        with pytest.raises(ff.InputError, match="no personal model for 'west'"):
            ask()
    with pytest.warns(ff.FlFairWarning, match="shared model"):
        assert len(heads.predict(FRAME, client="west", handle_unknown="average")) == len(FRAME)


def test_personal_weights_resume_exactly_and_train_alike_one_by_one(heads, tmp_path):
    trained(tmp_path / "cut", "rounds=2", strategy=OwnHead())
    cut = trained(tmp_path / "cut", "resume=true", strategy=OwnHead())
    assert stored(cut.path) == stored(heads.path)
    files = [(run.path / "personal.safetensors").read_bytes() for run in (cut, heads)]
    assert files[0] == files[1]
    alone = trained(tmp_path / "alone", "runtime.vectorize=false", strategy=OwnHead())
    weights = [run.model_for("east")[2].weight for run in (alone, heads)]
    assert torch.allclose(*weights, atol=1e-4)


def test_the_command_applies_a_rule_to_each_clients_own_model(tmp_path):
    run = trained(tmp_path / "run", "training.finetune_epochs=1", "postprocess=budget")
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    files = [str(run.path), str(tmp_path / "rows.csv"), "-o", str(tmp_path / "out.csv")]
    assert main(["predict", *files, "--client-column", "site"]) == 0
    scores = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1)[:, 2]
    assert np.array_equal(counted((scores > 0.5).astype(int)), run.counts[-1].array)


def test_a_model_that_its_weights_do_not_explain_is_not_saved(tmp_path):
    class Hooked(ff.Method):
        def prepare(self, client):
            client.model.forward = lambda inputs: 1 + client.model[2](client.model[:2](inputs))

    with pytest.warns(ff.FlFairWarning, match="more than the values of weights"):
        run = trained(tmp_path, strategy=Hooked())
    with pytest.raises(ff.InputError, match="has not saved"):
        run.predict(FRAME)


@pytest.mark.parametrize("send", [False, True])
def test_fine_tuned_models_leave_real_sites_only_on_request(tmp_path, monkeypatch, send):
    monkeypatch.setattr(Settings, "simulated", False)
    settings = ["training.finetune_epochs=1", f"training.send_finetuned={send}"]
    if send:  # Real sites sum securely by default, and must agree to show their weights.
        with pytest.raises(ff.InputError, match=r"send_finetuned.*federation\.secure=none"):
            trained(tmp_path / "refused", *settings)
        settings.append("federation.secure=none")
    path = trained(tmp_path / "run", *settings).path
    assert (path / "personal.safetensors").exists() == send
    assert ("personal_models" in json.loads((path / "summary.json").read_text())) == send


class FirstIsBest(ff.Method):
    merit = 0

    def observe(self, counts, reports):
        self.merit -= 1

    def assess_round(self):
        return self.merit, ""


def test_a_run_that_could_not_fit_its_rule_says_why_and_which_model_it_kept(tmp_path):
    guarantee = ("evaluate_on=test", "postprocess=budget", "bound.confidence=0.95")
    with pytest.raises(ff.InputError, match=r"too few.*start a new run"):
        trained(tmp_path, *guarantee, strategy=FirstIsBest())
    run = ff.load_run(tmp_path)
    with pytest.raises(ff.InputError, match=r"has no rule.*too few") as refusal:
        run.predict(FRAME)
    assert "resume" not in str(refusal.value)
    for use in (lambda: run.model, lambda: run.model_for("north")):
        with pytest.raises(ff.InputError, match=r"unfinished.*after round 1"):
            use()
    assert run.shared_model is not None
