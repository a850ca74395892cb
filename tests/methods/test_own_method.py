import numpy as np
import pytest
import torch

import fl_fair as ff
from fl_fair.federation.array_records import read_weights
from tests.methods.own import Everything
from tests.small_runs import SMALL, intercept, stored

pytestmark = pytest.mark.usefixtures("scratch")
TARGET = "strategy._target_=tests.methods.own.Everything"


def test_the_defaults_together_are_fedavg():
    class Explicit(ff.Method):
        def loss(self, logits, batch, client):
            return super().loss(logits, batch, client)

    plain = ff.run(*SMALL, "runtime.vectorize=false")
    assert stored(ff.run(*SMALL, "runtime.vectorize=false", strategy=ff.Method()).path) == stored(
        plain.path
    )
    own = ff.run(*SMALL, strategy=Explicit()).model.state_dict()
    torch.testing.assert_close(own, plain.model.state_dict(), atol=1e-6, rtol=0)


def test_the_average_follows_the_weights(monkeypatch):
    class ByName(ff.Method):
        def weigh(self, rows, reports):
            return {"0": 1, "1": 0, "2": 3}

    sent = {}

    def note(reply, client, number):
        if reply.metadata.message_type == "train":
            sent[client] = read_weights(reply.content["arrays"])["0.bias"]
        return reply

    intercept(monkeypatch, note)
    bias = ff.run(*SMALL, "model=logistic", strategy=ByName()).model[0].bias.item()
    assert bias == pytest.approx((sent[0] + 3 * sent[2]).item() / 4)


@pytest.mark.parametrize("more", [[], ["training.keep=best", "postprocess=budget"]])
@pytest.mark.filterwarnings("ignore::fl_fair.FlFairWarning")
def test_an_object_and_a_target_agree_and_resume_exactly(more):
    method, settings = Everything(step=2.0), [*SMALL, "federation.fraction=0.7", *more]
    whole = ff.run(*settings, "rounds=4", strategy=method)
    ff.run(*settings, TARGET, "+strategy.step=2.0", output_dir="cut")
    cut = ff.run(
        *settings, TARGET, "+strategy.step=2.0", "rounds=4", "resume=true", output_dir="cut"
    )
    assert stored(whole.path) == stored(cut.path)
    assert whole.summary == cut.summary
    assert (method.pull, whole.config["strategy"]["step"]) == (0, 2.0)


def test_the_run_records_what_the_clients_sent():
    run = ff.run(*SMALL, strategy=Everything())
    assert run.summary["method"]["sent"] == [
        "after_training: number",
        "counts of training rows",
        "report.cells: array [2, 2, 2]",
        "report.loss: number",
        "state.bias: array [1]",
    ]
    with pytest.raises(ff.InputError, match=r"personal.*model_for"):
        _ = run.model
    assert run.shared_model is not None


def test_each_client_gets_its_own_instruction_also_when_they_train_together():
    class Uneven(ff.Method):
        def instruct(self, client):
            return np.array([[1, 1 + 5 * int(client)], [1, 1]])

        def row_weights(self, client):
            return client.instruction

    together, alone, plain = (
        ff.run(*SMALL, *more, strategy=method).model.state_dict()
        for more, method in (([], Uneven()), (["runtime.vectorize=false"], Uneven()), ([], None))
    )
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
    assert not torch.allclose(together["0.weight"], plain["0.weight"], atol=1e-4)


def test_a_change_after_training_is_sent():
    class Zeroing(ff.Method):
        def after_training(self, client):
            client.model[0].bias.data.zero_()

    assert not ff.run(*SMALL, strategy=Zeroing).model[0].bias.any()


def test_the_client_half_cannot_pass_anything_through_self():
    class Leaky(ff.Method):
        calls = 0

        def report(self, client):
            self.calls += 1
            return self.calls

        def observe(self, counts, reports):
            assert (self.calls, set(reports.values())) == (0, {1})
            assert counts.rows == 630  # the training rows

    assert ff.run(*SMALL, strategy=Leaky()).status == "completed"


@pytest.mark.parametrize(
    ("hook", "body", "cause"),
    [
        ("instruct", lambda self, client: 1 / 0, r"Bad.instruct raised ZeroDivisionError at line"),
        ("instruct", lambda self, client: object(), "object, which cannot be sent"),
        ("prepare", lambda self, client: {}["k"], "Bad.prepare raised KeyError"),
        ("loss", lambda self, logits, *_: logits.mean() * float("nan"), "nan, which is not finite"),
        ("loss", lambda self, logits, *_: logits, r"one number; got \[\d+, 1\]"),
        ("loss", lambda self, *_: torch.ones(()), "does not depend on the model"),
        ("row_weights", lambda self, client: [1, 2], r"shape \[2, 2\]"),
        ("weigh", lambda self, rows, reports: dict.fromkeys(rows, -1), "at least 0"),
        ("weigh", lambda self, rows, reports: [1, 1, 1], "must give a dict"),
        ("observe", lambda self, counts: None, "Bad.observe raised TypeError"),
    ],
)
def test_a_faulty_method_is_named_in_round_one(hook, body, cause, scratch):
    with pytest.raises(ff.InputError, match=cause):
        ff.run(*SMALL, strategy=type("Bad", (ff.Method,), {hook: body})(), output_dir="run")
    assert not (scratch / "run").exists()


def test_a_misspelt_hook_does_not_pass_as_fedavg():
    class Typo(ff.Method):
        def weight(self, rows, reports):
            return rows

    with pytest.raises(ff.InputError, match="Did you mean weigh"):
        ff.run(*SMALL, strategy=Typo())


def test_an_uncalled_function_is_named():
    class Careless(ff.Method):
        def __init__(self, power=1):
            self.exponent = power

        def loss(self, logits, batch, client):
            return self._raised(batch.losses(logits)).mean()

        def _raised(self, losses):
            return losses**self.exponent

        def combine(self, updates):
            return updates

    with pytest.warns(ff.FlFairWarning, match="combine is no hook") as caught:
        run = ff.run(*SMALL, strategy=Careless())
    assert "raised" not in str(caught.pop(ff.FlFairWarning).message)
    assert run.config["strategy"]["power"] == 1


def test_an_object_that_other_processes_would_build_differently_is_refused():
    class Local(ff.Method):
        pass

    changed = Everything()
    changed.pull = 3.0
    for objects in ({"strategy": Local()}, {"strategy": changed}, {"model": lambda: None}):
        with pytest.raises(ff.InputError, match=r"cannot reach.*runtime=inprocess"):
            ff.run(*SMALL, "runtime=ray", **objects)
