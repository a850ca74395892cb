"""A user's method on real Ray workers."""

import importlib
from pathlib import Path

import pytest

import fl_fair as ff
from tests.methods.own import Everything
from tests.small_runs import SMALL, stored

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.mark.processes
def test_ray_gives_the_same_bytes(monkeypatch):
    # Ray's workers cannot import from `tests`, since folktables installs a package of that name.
    monkeypatch.syspath_prepend(Path(__file__).parent)
    method = importlib.import_module("own").Everything(2.0)
    expected = ff.run(*SMALL, strategy=Everything(2.0))
    assert stored(ff.run(*SMALL, "runtime=ray", strategy=method).path) == stored(expected.path)
