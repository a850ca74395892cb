"""A replaceable part of a run: a data set, partition, model, regulariser or strategy."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from fl_fair.core.errors import InputError
from fl_fair.core.names import suggest
from fl_fair.core.validation import convert

# A group's factories by name, or the name of a package with a module for each choice, whose
# attribute `build` is the factory. A package lets a heavy choice be imported only when it is used.
BuiltIn = Mapping[str, Callable[..., Any]] | str


@dataclass(frozen=True)
class Component:
    """One config group's choice: a built-in `name`, or the user's own `_target_`, with options.

    Built-ins go by name so that a stored config does not depend on the package's inner layout.
    """

    group: str
    name: str
    target: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # What a caller handed over in Python: the factory, or for a data set, the data.
    given: Any = field(default=None, repr=False)

    @classmethod
    def from_config(cls, group: str, section: object) -> "Component":
        if not isinstance(section, Mapping) or not (section.get("name") or section.get("_target_")):
            raise InputError(
                f"{group} must be a section with a name or a _target_; got {section!r}."
            )
        options = dict(section)
        name, target = options.pop("name", None), options.pop("_target_", None)
        return cls(group, str(name or target), None if target is None else str(target), options)

    def build(self, built_in: BuiltIn, **context: Any) -> Any:
        """Call the component's factory with its options.

        The factory also gets those entries of `context` that its signature names. An option
        with a `_target_` of its own is built first, as when one strategy wraps another.
        """
        factory = self._factory(built_in)
        parameters = inspect.signature(factory).parameters
        offered = {key: value for key, value in context.items() if key in parameters}
        self._check_options(parameters, offered)
        arguments = {**offered, **self.options}
        for key, option in self.options.items():
            if isinstance(option, Mapping) and "_target_" in option:
                inner = Component.from_config(f"{self.group}.{key}", option)
                arguments[key] = inner.build(built_in, **context)
        if isinstance(factory, type) and is_dataclass(factory) and self.target is None:
            return convert(factory, arguments, key=self.group)
        try:
            return factory(**arguments)
        except (TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{self.group}={self.target or self.name} refused its options: {error}"
            ) from error

    def _factory(self, built_in: BuiltIn) -> Callable[..., Any]:
        if self.given is not None:
            return self.given
        if self.target is None:
            known = _modules_of(built_in) if isinstance(built_in, str) else sorted(built_in)
            if self.name not in known:
                raise InputError(
                    f"{self.group}={self.name} is not built in ({', '.join(known)}). "
                    f"To use your own, set {self.group}._target_."
                )
            if isinstance(built_in, str):
                return pkgutil.resolve_name(f"{built_in}.{self.name}:build")
            return built_in[self.name]
        try:
            factory = pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{self.group}._target_={self.target} cannot be imported: {error}. "
                "Install its package, or add its folder to PYTHONPATH."
            ) from error
        if not callable(factory):
            raise InputError(f"{self.group}._target_={self.target} is not a class or a function.")
        return factory

    def _check_options(
        self, parameters: Mapping[str, inspect.Parameter], offered: Mapping[str, Any]
    ) -> None:
        named = {
            key: parameter
            for key, parameter in parameters.items()
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        }
        choice = f"{self.group}={self.target or self.name}"
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in self.options:
                if key not in named:
                    own = [name for name in named if name not in offered]
                    raise InputError(
                        f"{choice} has no option {key!r}.{suggest(key, own)} "
                        f"It takes: {', '.join(own) or 'no options'}."
                    )
        for key, parameter in named.items():
            if parameter.default is parameter.empty and key not in {**offered, **self.options}:
                raise InputError(f"{choice} needs {self.group}.{key}.")


def _modules_of(package: str) -> list[str]:
    modules = pkgutil.iter_modules(pkgutil.resolve_name(package).__path__)
    return [module.name for module in modules if not module.name.startswith("_")]
