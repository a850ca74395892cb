import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

import fl_fair as ff
from fl_fair import load_run
from fl_fair.training.weights import set_weights
from tests.small_runs import small_run, stored


def normalised(inputs, outputs):
    layers = [nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, outputs)]
    return nn.Sequential(*layers)


def lazy(outputs):
    return nn.Sequential(nn.LazyLinear(8), nn.ReLU(), nn.LazyLinear(outputs))


class AlwaysDropping(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)

    def forward(self, rows):
        return super().forward(nn.functional.dropout(rows))


def plugged_in(name):
    return ["model=logistic", f"model._target_={__name__}.{name}"]


@pytest.mark.parametrize("name", ["normalised", "lazy", "AlwaysDropping"])
def test_the_seed_alone_decides_the_result_also_after_a_resume(name, tmp_path):
    torch.manual_seed(1)
    small_run(tmp_path / "whole", *plugged_in(name))
    torch.manual_seed(2)
    small_run(tmp_path / "cut", *plugged_in(name), "rounds=1")
    small_run(tmp_path / "cut", *plugged_in(name), "resume=true")
    assert stored(tmp_path / "whole") == stored(tmp_path / "cut")


def test_batch_norm_survives_a_last_batch_of_one_row(tmp_path):
    # Each client has 210 training rows: one full batch and one lone row, in each of two epochs.
    steps = ("rounds=1", "training.epochs=2", "training.batch_size=209")
    small_run(tmp_path, *plugged_in("normalised"), *steps)
    assert load_run(tmp_path).summary["partial_rounds"] == []
    assert load_file(tmp_path / "model.safetensors")["1.num_batches_tracked"] == pytest.approx(2)


def separable(rows=600):
    generator = torch.Generator().manual_seed(0)
    labels, groups = torch.randint(2, (2, rows), generator=generator)
    inputs = 0.3 * torch.randn(rows, 3, generator=generator) + 2 * labels[:, None] - 1
    return torch.utils.data.TensorDataset(inputs, labels, groups)


def trained(model, *overrides, **options):
    quick = ("rounds=2", "training.epochs=2", "training.batch_size=32", "training.keep=last")
    rate = "training.learning_rate=0.05"
    return ff.run(*quick, rate, *overrides, model=model, **{"data": separable()} | options)


class Headed(nn.Module):
    def __init__(self, backbone, prepare=lambda x: x):
        super().__init__()
        self.backbone, self.head, self.prepare = backbone, nn.Linear(3, 1), prepare

    def forward(self, x):
        return self.head(self.backbone(self.prepare(x)).float())


class Stateful(nn.Identity):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.full((2, 2), -torch.inf).triu(1))
        self.register_buffer("least", torch.full((2,), torch.finfo().min))
        self.register_buffer("graph", torch.eye(2).to_sparse())

    def get_extra_state(self):
        return {"version": 1}

    def set_extra_state(self, state):
        pass


ODD_MODELS = {
    "frozen bfloat16": lambda: Headed(
        nn.Linear(3, 3).bfloat16().requires_grad_(False), torch.Tensor.bfloat16
    ),
    "trained bfloat16": lambda: Headed(nn.Linear(3, 3).bfloat16(), torch.Tensor.bfloat16),
    "no axis of outputs": lambda: nn.Sequential(nn.Linear(3, 1), nn.Flatten(0)),
    "masks and extra state": lambda: Headed(Stateful()),
    "sparse": lambda: Headed(nn.Embedding(2, 3, sparse=True), lambda x: (x[:, 0] > 0).long()),
}


@pytest.mark.parametrize("name", ODD_MODELS)
def test_ordinary_torch_models_train_and_predict(name, scratch):
    run, data = trained(ODD_MODELS[name]), separable()
    assert run.summary["accuracy"] > 0.95
    assert np.mean(run.predict(data) == data.tensors[1].numpy()) > 0.95


def test_steps_too_small_for_16_bits_are_not_lost(scratch):
    def ones():
        model = nn.Linear(3, 1, bias=False)
        nn.init.ones_(model.weight)
        return model.bfloat16()

    # Next to 1, bfloat16 has steps of 0.008.
    assert (trained(ones, "training.learning_rate=0.0001").model.weight > 1).all()


def test_two_logits_train_as_their_difference_does(scratch):
    def zeros(outputs):
        model = nn.Sequential(nn.Linear(3, outputs))
        for tensor in model.parameters():
            nn.init.zeros_(tensor)
        return model

    inputs, labels, groups = separable().tensors
    frame = pd.DataFrame(inputs.numpy()).assign(y=labels.numpy(), z=groups.numpy())
    schema = "data.schema={0:{mean:0,scale:1},1:{mean:0,scale:1},2:{mean:0,scale:1}}"
    options, sgd = {"data": frame, "label": "y", "sensitive": "z"}, "training.optimizer=sgd"
    # Each of the two logits takes a step, so their difference moves twice as far.
    two = trained(lambda: zeros(2), sgd, schema, **options)
    one = trained(lambda: zeros(1), sgd, schema, "training.learning_rate=0.1", **options)
    np.testing.assert_allclose(two.predict_proba(frame), one.predict_proba(frame), atol=1e-5)
    assert two.counts[-1].array.tolist() == one.counts[-1].array.tolist()


@pytest.mark.parametrize(
    ("backbone", "drifts"),
    [
        (lambda: nn.Sequential(nn.BatchNorm1d(3)).requires_grad_(False).eval(), False),
        (lambda: nn.Sequential(nn.BatchNorm1d(3).eval()), False),
        (lambda: nn.Sequential(nn.BatchNorm1d(3)).eval(), True),  # as from_pretrained gives it
        (lambda: nn.Sequential(nn.BatchNorm1d(3)).requires_grad_(False), True),
    ],
)
def test_eval_mode_holds_for_a_frozen_part_and_a_single_layer(backbone, drifts, scratch):
    norm = trained(lambda: Headed(backbone()), "rounds=1").model.backbone[0]
    assert (norm.running_var != 1).any() == norm.running_mean.any() == drifts


def test_an_averaged_index_is_rounded():
    model = nn.Linear(1, 1, bias=False)
    model.register_buffer("index", torch.tensor([3]))
    set_weights(model, {"weight": np.ones((1, 1)), "index": np.array([3 - 1e-15])})
    assert model.index.item() == 3


def test_a_loss_must_read_the_weights_that_rows_have(scratch):
    class Careless(ff.Method):
        def loss(self, logits, batch, client):
            return batch.losses(logits).mean()  # and not batch.weights

    class Careful(ff.Method):
        def loss(self, logits, batch, client):
            return weighted_mean(batch.losses(logits), batch)

    def weighted_mean(losses, batch):
        return (losses * batch.weights).mean()

    weighted = ("rounds=1", "training.class_weights={0:1,1:3}")
    with pytest.raises(ff.InputError, match=r"batch\.weights"):
        trained(None, *weighted, strategy=Careless())
    assert trained(None, "rounds=1", strategy=Careless()).status == "completed"
    assert trained(None, *weighted, strategy=Careful()).status == "completed"
