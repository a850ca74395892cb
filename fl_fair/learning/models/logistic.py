"""Logistic regression, multinomial for more than two classes."""

from torch import nn


def build(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs))
