"""Train a small CNN on the made-up scans of three hospitals, and put a fair rule on top of it.

    python examples/images.py

A scan shows a bright spot if the patient is ill. One group's spots are fainter, so the trained
model misses more of that group's illnesses. Post-processing narrows the gap.
"""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import fl_fair as ff

SIZE = 12


def scans(rows: int, faint_share: float, seed: int) -> TensorDataset:
    """Items of (image, label, group), where group 1 has the faint spots."""
    generator = torch.Generator().manual_seed(seed)
    groups = (torch.rand(rows, generator=generator) < faint_share).long()
    labels = (torch.rand(rows, generator=generator) < 0.4).long()
    centres = 2 + (SIZE - 5) * torch.rand(2, rows, 1, generator=generator)
    down, across = torch.exp(-((torch.arange(SIZE) - centres) ** 2) / 4)
    brightness = labels * torch.where(groups == 1, 1.2, 3.0)
    spots = brightness.view(-1, 1, 1) * down.unsqueeze(2) * across.unsqueeze(1)
    images = spots + torch.randn(rows, SIZE, SIZE, generator=generator)
    return TensorDataset(images.unsqueeze(1), labels, groups)


def small_cnn(inputs: tuple[int, ...], outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs[0], 8, 5),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(8, outputs),
    )


if __name__ == "__main__":
    run = ff.run(
        "rounds=5",
        "training.epochs=1",
        "training.learning_rate=0.01",
        "notion=equal_opportunity",
        "postprocess=budget",
        data={
            "north": scans(3000, 0.3, 0),
            "east": scans(3000, 0.5, 1),
            "south": scans(3000, 0.7, 2),
        },
        model=small_cnn,
        on_round=print,
    )
    for name, figures in {
        "Trained": run.summary,
        "With its rule": run.summary["postprocessed"],
    }.items():
        print(
            f"{name}: accuracy {figures['accuracy']:.1%}, "
            f"gap in true positive rates {100 * figures['global_gap']:.1f} points"
        )
    print("Eight new patients:", run.predict(scans(8, 0.5, 3), client="north"))
    run.plot().savefig(run.path / "rounds.png")
    print(f"The report is {run.path / 'report.html'}")
