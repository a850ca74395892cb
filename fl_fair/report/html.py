"""Renders the package's templates. Every value is escaped unless it is `Markup`."""

from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fl_fair.core.notions import NOTIONS
from fl_fair.core.text import printable
from fl_fair.core.version import __version__
from fl_fair.report import palette


def render(template: str, package: str = "fl_fair.report", /, **values: Any) -> str:
    """Fill in a file from the `templates` folder of `package`. Every page extends `base.html`."""
    return _environment(package).get_template(template).render(values)


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("fl_fair.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"version": __version__, "palette": palette, "notions": NOTIONS}
    return environment


def _shown(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return "–" if value is None else value
