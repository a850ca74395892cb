"""A method, models and data as a user's own module would hold them."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import fl_fair as ff


class Everything(ff.Method):
    """Uses each hook, and state on both sides."""

    def __init__(self, step=1.0):
        self.step, self.pull, self.losses = step, 0.0, {}

    def instruct(self, client):
        return {"pull": self.pull + 0.1 * len(client)}

    def prepare(self, client):
        if "bias" in client.state:
            client.model[-1].bias.data.copy_(client.state["bias"])

    def row_weights(self, client):
        return [[1, 2], [1, 1]]

    def loss(self, logits, batch, client):
        gap = (batch.scores(logits) * (2.0 * batch.groups - 1)).mean()
        return super().loss(logits, batch, client) + client.instruction["pull"] * gap

    def after_training(self, client):
        client.state["bias"] = client.model[-1].bias + 0.01 * torch.rand(1)
        return client.losses().mean()

    def weigh(self, rows, reports):
        return {name: rows[name] * reports[name] for name in rows}

    def report(self, client):
        return {"loss": float(client.losses().mean()), "cells": client.counts()}

    def observe(self, counts, reports):
        self.losses = {name: report["loss"] for name, report in reports.items()}
        self.pull += self.step * ff.decompose(counts).global_disparity


def people(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "sex": rng.choice(["f", "m"], rows)})
    frame["site"] = rng.choice(["north", "south", "east"], rows)
    frame["y"] = (frame.x + (frame.sex == "m") + rng.normal(0, 0.5, rows) > 0.5).astype(int)
    return frame


class Pictures(torch.utils.data.Dataset):
    """The label is whether the left half is brighter. It counts the items that are read."""

    def __init__(self, rows, seed, as_dict=False):
        rng = np.random.default_rng(seed)
        self.groups = rng.integers(2, size=rows)
        self.labels = (rng.random(rows) < 0.3 + 0.4 * self.groups).astype(int)
        self.pixels = torch.from_numpy(rng.normal(size=(rows, 1, 4, 4))).float()
        self.pixels[..., :2] += torch.from_numpy(2.0 * self.labels - 1).view(-1, 1, 1, 1)
        self.as_dict, self.reads = as_dict, 0

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        self.reads += 1
        pixels = self.pixels[row]
        given = (
            {"pixels": pixels, "mask": torch.ones(3, dtype=torch.long)} if self.as_dict else pixels
        )
        return given, torch.tensor(self.labels[row]), "ab"[self.groups[row]]


def frozen_backbone(inputs, outputs):
    backbone = nn.Linear(int(np.prod(inputs)), 50).requires_grad_(False)
    return nn.Sequential(nn.Flatten(), backbone, nn.Linear(50, outputs))


class Keywords(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.head = nn.Linear(16, outputs)

    def forward(self, pixels, mask):
        return {"logits": self.head(pixels.flatten(1)) * mask[:, :1]}
