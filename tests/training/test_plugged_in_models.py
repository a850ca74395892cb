import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from fl_fair import load_run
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
    small_run(tmp_path, *plugged_in("normalised"), "rounds=1", "training.batch_size=209")
    assert load_run(tmp_path).summary["partial_rounds"] == []
    assert load_file(tmp_path / "model.safetensors")["1.num_batches_tracked"] == pytest.approx(2)
