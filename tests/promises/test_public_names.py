"""All that a user's program can name. Add lines to `public.txt`; never change or drop one."""

import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import yaml

import fl_fair as ff
import fl_fair.federation
from fl_fair.cli.main import COMMANDS
from fl_fair.experiments.config import CONF
from fl_fair.runs.claiming import flatten

HERE = Path(__file__).parent


def signature(name, function):
    """A line for each parameter, so that a new option is a new line."""
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f"{position}: " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({place}{parameter.replace(annotation=parameter.empty)})"


def python_names():
    for module in (ff, fl_fair.federation):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                yield f"{full}({', '.join(base.__name__ for base in value.__bases__)})"
                continue
            yield from signature(full, value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_") and callable(method := getattr(value, member)):
                    yield from signature(f"{full}.{member}", method)


def result_names():
    run = ff.load_run(HERE / "format_1" / "run")
    counts = run.counts[-1]
    for result in (counts, ff.decompose(counts), ff.bound(counts), ff.audit(counts), run):
        yield from (f"{type(result).__name__}.{name}" for name in dir(result) if name[0] != "_")
    yield from (f"frontier[{column}]" for column in ff.frontier(counts, size=2))


def command_line():
    for command in COMMANDS:
        for action in import_module(f"fl_fair.cli.{command}")._parser()._actions:
            yield from (f"fl-fair {command} {flag}" for flag in action.option_strings)


def config_keys():
    for path in CONF.rglob("*.yaml"):
        choice = path.relative_to(CONF).with_suffix("").as_posix()
        yield f"conf {choice}"
        if not choice.startswith("experiment/"):
            keys = dict(flatten(yaml.safe_load(path.read_text()))).keys() - {"defaults", "name"}
            yield from (f"conf {choice}: {key}" for key in keys)


def public_names():
    return sorted({*python_names(), *result_names(), *command_line(), *config_keys()})


def test_the_public_names_are_the_listed_ones():
    assert public_names() == (HERE / "public.txt").read_text().splitlines()


def test_help_and_analysis_load_nothing_heavy():
    script = """
import sys
from fl_fair.cli.main import main
main(["--help"])
assert "numpy" not in sys.modules
import fl_fair as ff
ff.audit(ff.Counts([[[[50, 10], [20, 30]]], [[[30, 30], [10, 60]]]]))
assert not {"torch", "flwr", "hydra", "cvxpy", "dit", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
