"""`fl_fair.run`: a run from Python, with the caller's own data, model and method."""

import inspect
import os
import pkgutil
import random
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from fl_fair.core.errors import InputError, InputTypeError
from fl_fair.data.clients import data_source
from fl_fair.data.given import Given
from fl_fair.experiments import run as running
from fl_fair.experiments.config import load_config, settings_of
from fl_fair.experiments.naming import as_setting, is_setting, name_of
from fl_fair.experiments.overrides import key_of
from fl_fair.experiments.results import Run, as_run
from fl_fair.runs.round import Round
from fl_fair.settings.component import Component
from fl_fair.settings.run import Settings
from fl_fair.training.batches import load_inputs
from fl_fair.training.devices import all_seeded
from fl_fair.training.method import Method, arguments_of, encode
from fl_fair.training.models import build_model


def run(
    *overrides: str,
    data: Any = None,
    validation_data: Any = None,
    test_data: Any = None,
    label: Any = None,
    sensitive: Any = None,
    client: Any = None,
    model: Any = None,
    strategy: Any = None,
    on_round: Callable[[Round], object] | None = None,
    output_dir: str | os.PathLike[str] | None = None,
) -> Run:
    """Train a federation, analyse every round, and store the run. Every argument is optional.

    Of a Dataset's dict items, the label is by default `label` or `labels`, and the group `group`.
    The inputs are the entries in `data.features`, or else those that hold many numbers, or else a
    Pillow image, as `[3, height, width]` from 0 to 1. The model gets several as keyword arguments.
    Augmentation repeats with the seed if it uses the global generator of torch, NumPy or `random`.

    A model's trained parameters and buffers are averaged, and its frozen ones are not sent. A
    frozen part, or a single batch norm or dropout layer, keeps its `.eval()` mode. A model with
    weights of 16 bits to train is given 32, since small steps would round to nothing.

    Args:
        *overrides: Any overrides of `fl-fair run`, one in each string, such as `"rounds=20"`.
        data: A data frame or a `Dataset`, which `partition` deals to clients, or a dict with one
            of them for each client. A Dataset's items are `(input, label, group)`, where the input
            is a tensor or a dict of tensors, or they are dicts, as Hugging Face's are. With `None`,
            the config's data is used.
        validation_data: The validation rows, given as `data` is. With `None`, they are drawn from
            `data`.
        test_data: Likewise the test rows. A dict keeps them by client, and a single frame or
            Dataset is dealt so that each client has the mix of its training rows.
        label: The column, or the key of a dict item, to predict.
        sensitive: The one that holds the group, or a list of such.
        client: The one that names each row's client, if there is one.
        model: A function or class that returns a `torch.nn.Module`. It gets `inputs` and `outputs`
            if it names them. `inputs` is one input's shape, or a number if it is a flat row.
        strategy: A `Method`, or a Flower strategy. The run works on a copy, so one object serves
            many runs. This, `model` and `data` may also be the name of a built-in choice.
        on_round: Called after each round with its `number`, `counts` and `figures`.
        output_dir: The run's directory. With `None`, it is a new folder under `outputs/`.

    Returns:
        The finished `Run`, as `load_run` gives it.

    Raises:
        InputError: If an argument cannot be used, or an object cannot reach the clients of the
            runtime. Only `runtime=inprocess`, the default, can be handed any object.

    Example:
        >>> import fl_fair as ff
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"age": [20, 30, 50, 60] * 50, "sex": ["f", "m"] * 100})
        >>> frame["y"] = (frame["age"] > 40).astype(int)
        >>> run = ff.run("rounds=3", "training.learning_rate=0.01",
        ...              data=frame, label="y", sensitive="sex")
        >>> run.predict(frame[:4]).tolist()
        [0, 0, 1, 1]
    """
    if wrong := [each for each in overrides if not isinstance(each, str)]:
        raise InputTypeError(
            f'Each override is a string such as "rounds=5"; got a {type(wrong[0]).__name__}. '
            "Give data, a model or a method by keyword, and a list of overrides as *overrides."
        )
    if on_round is not None and not callable(on_round):
        raise InputTypeError(f"on_round must be a function; got {on_round!r}.")
    chosen = {"data": data, "model": model, "strategy": strategy}
    chosen = {group: value for group, value in chosen.items() if value is not None}
    for key in map(key_of, overrides):
        if key.removesuffix("._target_") in chosen or (key == "data.path" and "data" in chosen):
            raise InputError(f"{key} is set by an override and by an argument. Give only one.")
    objects = {group: value for group, value in chosen.items() if not isinstance(value, str)}
    # An object starts from the choice that has no options of its own.
    names = chosen | {group: _PLAINEST[group] for group in objects}
    config = load_config([*(f"{group}={name}" for group, name in names.items()), *overrides])
    if output_dir is not None:
        config["output_dir"] = os.fspath(output_dir)
    roles = {"label": label, "sensitive": sensitive, "client": client}
    config["data"] |= {key: as_setting(value) for key, value in roles.items() if value is not None}

    parts = {"train": objects.get("data"), "validation": validation_data, "test": test_data}
    parts = {part: value for part, value in parts.items() if value is not None}
    given: dict[str, Any] = {}
    if parts:
        given["data"] = _adopt_data(parts, config)
    if "model" in objects:
        given["model"] = _adopt_model(model, config["model"])
    if "strategy" in objects:
        given["strategy"] = _adopt_strategy(strategy, config["strategy"])
    if config["runtime"]["name"] != "inprocess":
        for group in given:
            _check_reach(group, objects[group], config)
    state = random.getstate()  # Flower's strategies sample with it, so the run seeds it.
    try:
        settings = settings_of(config).with_given(given)
        if "data" in given and given["data"].items:
            _try_model(settings, given["data"])
        files = running.run(settings, on_round=on_round or (lambda result: None))
    finally:
        random.setstate(state)
    return as_run(files, model=given.get("model"), trusted=True)


def _adopt_data(parts: Mapping[str, Any], config: dict[str, Any]) -> Given:
    if "train" not in parts:
        raise InputError(
            "test_data and validation_data go with a frame or a Dataset in data=. For a file, "
            "name the column that says train, validation or test in data.split_column."
        )
    given = Given(parts, config, all_seeded)
    # A fingerprint would let a reader of a private run's config test a guess about one row.
    private = config["privacy"]["name"] != "none"
    config["data"] |= given.options | {"given": "private" if private else given.fingerprint}
    if given.augments and config["postprocess"].get("fit_on") == "auto":
        config["postprocess"]["fit_on"] = "validation"  # A rule must fit real inputs.
    return given


def _try_model(settings: Settings, given: Given) -> None:
    """Here, since the server reads no rows, and a Dataset's model needs real ones for a trial."""
    label, items = str(settings.data.options["label"]), next(iter(given.items.values()))
    key = data_source(settings.data).roles().conventions.key
    names = (name for table in given.tables.values() for name in table.coded(label).names)
    if (classes := len({key(name, label=True) for name in names})) < 2:
        return  # The run names that fault itself.
    sample = load_inputs(items, np.arange(2) % len(items), torch.device("cpu"))
    build_model(
        settings.model, inputs=items.shapes, classes=classes, seed=settings.seed, sample=sample
    )


def _adopt_model(model: Any, section: dict[str, Any]) -> Callable[..., Any]:
    if not callable(model) or (hasattr(model, "state_dict") and not inspect.isclass(model)):
        raise InputTypeError(
            f"model must be a function that builds a torch module, not a {type(model).__name__}, "
            "since the server and the clients each build their own from the run's seed. "
            "Write model=lambda inputs, outputs: ..."
        )
    section |= _naming(getattr(model, "func", model)) | _recorded(getattr(model, "keywords", {}))
    if not hasattr(model, "func"):
        return model
    if model.args or "name" in model.keywords:  # They can be no settings, yet tell models apart.
        section["name"] = name_of(model)
    # A partial's options are in the config to tell runs apart, and it holds them whole itself.
    own = inspect.signature(model)

    def build(**options: Any) -> Any:
        return model(**{key: options[key] for key in options.keys() - model.keywords.keys()})

    build.__signature__ = own  # type: ignore[attr-defined]
    return build


def _adopt_strategy(strategy: Any, section: dict[str, Any]) -> Callable[..., Any]:
    if inspect.isclass(strategy):
        section |= _naming(strategy)
        return strategy
    if options := section.keys() - {"name", "_target_"}:
        raise InputError(f"Give {min(options)} to the strategy object itself, not as an override.")
    arguments = _arguments(strategy)
    section |= _naming(type(strategy)) | _recorded(arguments)
    own = inspect.signature(type(strategy).__init__).parameters.get("name")
    if "name" in arguments and (own is None or own.default != arguments["name"]):
        section["name_"] = as_setting(arguments["name"])
    try:
        pristine = deepcopy(strategy)
    except Exception as error:  # A user's attribute can raise anything.
        raise InputError(f"The strategy cannot be copied ({error!r}). Give its class.") from error
    return lambda **recorded: deepcopy(pristine)


_PLAINEST = {"data": "table", "model": "logistic", "strategy": "fedavg"}


def _naming(code: Any) -> dict[str, str]:
    own = code if hasattr(code, "__qualname__") else type(code)
    return {"name": name_of(own), "_target_": f"{own.__module__}.{own.__qualname__}"}


def _arguments(strategy: Any) -> dict[str, Any]:
    """The options that the strategy was built with, as its attributes hold them now."""
    signature = inspect.signature(type(strategy).__init__)
    passed: dict[str, Any] = {}
    if isinstance(strategy, Method):
        positional, keywords = arguments_of(strategy)
        defaults = {name: each.default for name, each in signature.parameters.items()}
        passed = {name: default for name, default in defaults.items() if is_setting(default)}
        passed |= dict(zip(list(signature.parameters)[1:], positional, strict=False)) | keywords
    names, held = [*signature.parameters, *passed], getattr(strategy, "__dict__", {})
    return passed | {name: held[name] for name in names if name in held}


def _recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options as the config can hold them. Its own two keys are not theirs to take."""
    return {key: as_setting(options[key]) for key in options if key not in ("name", "_target_")}


def _check_reach(group: str, value: Any, config: Mapping[str, Any]) -> None:
    """Other processes build everything anew from the config, so that must give this very object."""
    section, runtime = config[group], config["runtime"]["name"]
    if group == "data":
        raise InputError(
            f"Data that is handed over in Python cannot reach the clients of runtime={runtime}. "
            "Use runtime=inprocess, or save the table and name it in data.path."
        )
    options = {key: section[key] for key in section.keys() - {"name", "_target_"}}
    try:
        found = pkgutil.resolve_name(section["_target_"])
        if inspect.isclass(value) or group == "model":
            same = found is getattr(value, "func", value) and not getattr(value, "args", ())
            same &= all(options[key] == own for key, own in getattr(value, "keywords", {}).items())
        else:
            rebuilt = Component.from_config(group, section).build({}, notion=config["notion"])
            same = found is type(value) and _state(rebuilt) == _state(value)
    except Exception:  # Whatever stops it here would stop it there.
        same = False
    if not same or section["_target_"].startswith("__main__."):
        raise InputError(
            f"The {group} {section['name']} cannot reach the clients of runtime={runtime}, which "
            "import it and build it anew from its arguments. Define it at the top level of a "
            "module on PYTHONPATH, not in a script or a notebook, and give it only numbers, text "
            "and lists. Or use runtime=inprocess."
        )


def _state(strategy: Any) -> bytes:
    own = strategy.state_dict() if isinstance(strategy, Method) else vars(strategy)
    return encode({key: own[key] for key in own if not inspect.isroutine(own[key])}, "")
