"""Each public name explains its arguments and fields, and has an example that runs."""

import doctest
import inspect
import re
from dataclasses import fields, is_dataclass

import pytest

import fl_fair
import fl_fair.federation
from fl_fair.analysis.audit import Audit
from fl_fair.analysis.bound import Bound
from fl_fair.analysis.decomposition import Decomposition
from fl_fair.experiments.results import Run

MODULES = (fl_fair, fl_fair.federation)
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]
PUBLIC += [Audit, Bound, Decomposition, Run]
each_public_name = pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)


@each_public_name
def test_there_is_an_example_and_all_examples_run(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.DocTestParser().get_examples(public.__doc__ or ""), "It has no example."
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    # An example has to import all that it uses but its own subject, as a reader would.
    for examples in doctest.DocTestFinder().find(public, globs={public.__name__: public}):
        runner.run(examples, out=report.append)
    assert not runner.failures, "".join(report)


def unexplained(public):
    """The arguments and fields that its docstring does not name."""
    names = set()
    if is_dataclass(public):
        names = {field.name for field in fields(public)}
    elif callable(public) and not (inspect.isclass(public) and issubclass(public, Exception)):
        names = set(inspect.signature(public).parameters) - {"self"}
    prose = (public.__doc__ or "").partition(">>>")[0]
    return {name for name in names - set(re.findall(r"\w+", prose)) if name[0] != "_"}


@each_public_name
def test_every_argument_and_field_is_named(public):
    assert not unexplained(public)


@pytest.mark.parametrize(
    "owner", [fl_fair.Counts, fl_fair.BudgetClassifier, Audit, Bound, Decomposition]
)
def test_every_method_and_property_is_explained(owner):
    for name, member in inspect.getmembers(owner):
        if name[0] != "_" and (inspect.isroutine(member) or isinstance(member, property)):
            assert member.__doc__, name
            assert not unexplained(member), name
