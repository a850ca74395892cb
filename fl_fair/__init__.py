"""Measure, explain, bound and repair global and local unfairness in federated learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fl_fair.core import installation as _installation
from fl_fair.core.errors import FlFairError, FlFairWarning, InputError, RunError, SolverError
from fl_fair.core.version import __version__ as __version__

if TYPE_CHECKING:
    from fl_fair.analysis.audit import audit
    from fl_fair.analysis.bound import bound
    from fl_fair.analysis.decomposition import decompose
    from fl_fair.analysis.frontier import frontier
    from fl_fair.counts.files.pooling import read_counts
    from fl_fair.counts.table import Counts
    from fl_fair.experiments.python_run import run
    from fl_fair.experiments.results import load_run
    from fl_fair.rules.classifier import BudgetClassifier
    from fl_fair.training.method import Method


__all__ = [
    "BudgetClassifier",
    "Counts",
    "FlFairError",
    "FlFairWarning",
    "InputError",
    "Method",
    "RunError",
    "SolverError",
    "audit",
    "bound",
    "decompose",
    "frontier",
    "load_run",
    "read_counts",
    "run",
]

# Loaded on first use, so that `fl-fair --help` and each new client process start quickly.
_HOMES = {
    "BudgetClassifier": "rules.classifier",
    "Counts": "counts.table",
    "audit": "analysis.audit",
    "bound": "analysis.bound",
    "decompose": "analysis.decomposition",
    "frontier": "analysis.frontier",
    "load_run": "experiments.results",
    "read_counts": "counts.files.pooling",
    "run": "experiments.python_run",
    "Method": "training.method",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fl_fair' has no attribute {name!r}")
    if name == "run" and _installation.lacking_for_training():
        # It fails only when called, so that help() and `import *` work in fl-fair-skinny.
        return lambda *_, **__: _installation.require_full("fl_fair.run")
    return getattr(import_module(f"fl_fair.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
