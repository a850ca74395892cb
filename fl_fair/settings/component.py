"""A replaceable part of a run: a data set, partition, model, regulariser or strategy."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from fl_fair.errors import InputError
from fl_fair.settings.checks import suggest


@dataclass(frozen=True)
class Component:
    """One config group's choice: a built-in `name`, or the user's own `_target_`, with options.

    Built-ins go by name so that a stored config does not depend on the package's inner layout.
    """

    group: str
    name: str
    target: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_config(cls, group: str, section: object) -> "Component":
        if not isinstance(section, Mapping) or not (section.get("name") or section.get("_target_")):
            raise InputError(
                f"{group} must be a section with a name or a _target_; got {section!r}."
            )
        options = dict(section)
        name, target = options.pop("name", None), options.pop("_target_", None)
        return cls(group, str(name or target), None if target is None else str(target), options)

    def build(self, package: str, **context: Any) -> Any:
        """Call the component's factory with its options.

        The built-in called `name` is the attribute `build` of the module `<package>.<name>`.
        The factory also gets those entries of `context` that its signature names. An option
        with a `_target_` of its own is built first, as when one strategy wraps another.
        """
        factory = self._factory(package)
        parameters = inspect.signature(factory).parameters
        offered = {key: value for key, value in context.items() if key in parameters}
        self._check_options(parameters, offered)
        arguments = {**offered, **self.options}
        for key, option in self.options.items():
            if isinstance(option, Mapping) and "_target_" in option:
                inner = Component.from_config(f"{self.group}.{key}", option)
                arguments[key] = inner.build(package, **context)
        if isinstance(factory, type) and is_dataclass(factory) and self.target is None:
            from fl_fair.settings.conversion import convert

            return convert(factory, arguments, key=self.group)
        try:
            return factory(**arguments)
        except (TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{self.group}={self.target or self.name} refused its options: {error}"
            ) from error

    def _factory(self, package: str) -> Callable[..., Any]:
        if self.target is None:
            modules = pkgutil.iter_modules(pkgutil.resolve_name(package).__path__)
            known = [module.name for module in modules if not module.name.startswith("_")]
            if self.name not in known:
                raise InputError(
                    f"{self.group}={self.name} is not built in ({', '.join(known)}). "
                    f"To use your own, set {self.group}._target_."
                )
            return pkgutil.resolve_name(f"{package}.{self.name}:build")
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
