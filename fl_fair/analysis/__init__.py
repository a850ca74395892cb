"""Counts in, numbers out."""

from importlib import import_module
from types import ModuleType


def notebook_views() -> ModuleType:
    """The module that shows results in a notebook. This is the only import from a higher layer.

    It happens when a notebook asks a result to show itself, so no analysis loads matplotlib.
    """
    return import_module("fl_fair.report.notebook")
