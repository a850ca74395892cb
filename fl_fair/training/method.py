"""The base class of a training method, what its client half is given, and how hooks are called."""

import json
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from fl_fair.core.errors import FlFairError, InputError
from fl_fair.core.names import Name
from fl_fair.core.packing import Arrays, freeze, thaw
from fl_fair.counts.table import Counts
from fl_fair.tables.source import CellError

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fl_fair.settings.run import Training
    from fl_fair.training.batches import Batch

SERVER_HOOKS = (
    "select",
    "instruct",
    "keep_apart",
    "weigh",
    "aggregate",
    "observe",
    "observe_validation",
    "assess_round",
)
_SINGLING_OUT = ("keep_apart", "weigh", "aggregate", "prepare", "after_training")
CLIENT_HOOKS = ("prepare", "before_training", "row_weights", "loss", "after_training", "report")


@dataclass(frozen=True, kw_only=True)
class ThisRound:
    """What both halves of a method know of the round that is being run.

    Attributes:
        number: From 1.
        clients: How many take part in the run, whether or not they train in this round.
        training: The `training` settings of this client in this round. On the server, they are
            those of a client of the median size, which matters only where they are `auto`.
    """

    number: int
    clients: int
    training: "Training"

    @property
    def learning_rate(self) -> float:
        return self.training.learning_rate


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Client:
    """One client in one round, as a method's client half sees it. It shows training rows only.

    Attributes:
        name: The client's name.
        round: The round's number, from 1.
        instruction: What the server half's `instruct` gave for this client in this round.
        state: A dict that is kept for this client from round to round. It starts empty.
        group_names, classes: What the codes in `groups` and `labels` stand for.
        groups, labels: The codes of each training row, as tensors of `[rows]`. A row without a
            group has the code `len(group_names)`.
        steps: How many steps the optimiser takes in a round in which this client trains.
    """

    name: Name
    round: int
    instruction: Any
    state: dict[str, Any]
    group_names: tuple[Name, ...]
    classes: tuple[Name, ...]
    groups: "Tensor"
    labels: "Tensor"
    steps: int
    _model: Callable[[], "nn.Module"]
    _logits: Callable[[], "Tensor"]
    _counts: Callable[[], NDArray[np.int64]]

    @property
    def model(self) -> "nn.Module":
        """The model, with the weights that this client was sent."""
        return self._model()

    def logits(self) -> "Tensor":
        """The model's present outputs for the training rows: `[rows, outputs]`, no gradient."""
        return self._in_same_mode(self._logits)

    def losses(self) -> "Tensor":
        """The model's present cross-entropy on each training row, `[rows]`."""
        from fl_fair.training.batches import cross_entropy

        return cross_entropy(self.logits(), self.labels)

    def counts(self) -> "Tensor":
        """The training rows by `[group, label, prediction]`, under the model as it is now."""
        import torch

        return torch.from_numpy(self._in_same_mode(self._counts))

    def _in_same_mode(self, predict: Callable[[], Any]) -> Any:
        """Predicting puts the model in evaluation mode, which may be in the middle of training."""
        modes = [(part, part.training) for part in self.model.modules()]
        found = predict()
        for part, training in modes:
            part.training = training
        return found


class Method:
    """A training method: its server half and its client half. The defaults together are FedAvg.

    Override the hooks that you need. A round calls them in this order:

    1. On the server, `select`, `instruct` for each client, and `keep_apart`.
    2. At each selected client, `prepare`, `before_training`, `row_weights`, `loss` for each batch,
       and `after_training`.
    3. On the server, `aggregate`, which by default averages by `weigh`.
    4. At each client, with the new shared model, `prepare` and `report`.
    5. On the server, `observe_validation`, `observe` and `assess_round`.

    The halves share nothing but what these hooks return. The server half keeps its state in the
    method's attributes. The client half gets a fresh copy of the method for each message, and
    keeps its state in `client.state`. Whatever travels or is kept may hold numbers, text, NumPy
    arrays, tensors, and lists, tuples and dicts of them.

    In every hook, `self.this_round` has the round's `number`, its `learning_rate`, and the number
    of `clients`. Every array that a hook is handed is a tensor, apart from those in `Counts`.

    A subclass's `__init__` may take any arguments and options. The run's config records them. On
    the command line, an argument `notion` is given the run's. Start a helper's name with an
    underscore, since a public name that is close to a hook's is taken for a slip.

    Example:
        >>> import fl_fair as ff
        >>> class EqualVotes(ff.Method):
        ...     def weigh(self, rows, reports):
        ...         return {client: 1 for client in rows}
        >>> ff.run("data=synthetic", "data.rows=400", "rounds=1", strategy=EqualVotes()).status
        'completed'
    """

    # Slots keep these out of `vars`, and so out of the state.
    __slots__ = ("__dict__", "__weakref__", "_arguments", "this_round")
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    this_round: ThisRound

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        method = super().__new__(cls)
        method._arguments = arguments, options  # for the run's config
        return method

    def __init__(self) -> None:
        pass

    def select(self, clients: Sequence[Name], round: int) -> Iterable[Name]:
        """On the server, once a round: which of these clients are to train. By default, all.

        `clients` are the connected ones, or the sample that `federation.fraction` draws of them.
        """
        return clients

    def instruct(self, client: Name) -> Any:
        """On the server, once a round: what this client is to find in `client.instruction`."""
        return None

    def keep_apart(self, names: Sequence[str]) -> Sequence[str]:
        """On the server, once a round: which of the model's weights are to be personal.

        `names` are those of the `state_dict`, in its order and without frozen ones. For the chosen
        ones, a client gets back what it last trained, and not the average. Clients send nothing
        more for that, and can still train many at once. By default, none is chosen.
        """
        return ()

    def prepare(self, client: Client) -> None:
        """At a client, whenever it has loaded the shared weights: change its model.

        This is the place to put in a personal layer from `client.state`. The client's figures
        are then those of its own model, whose weights the run saves. So change only their values.
        """

    def before_training(self, client: Client) -> None:
        """At a client, with the model that it is about to train: note what later hooks need.

        What it writes to `self` lasts until `after_training`.
        """

    def row_weights(self, client: Client) -> ArrayLike | None:
        """At a client, before training: each row's factor in the loss, by `[group, label]`.

        `None` leaves all rows alike. Unlike `loss`, this lets many clients train at once. With a
        third axis, `[group, label, target]`, a row weighs their sum, and trains for one class that
        is drawn by them.
        """
        return None

    def loss(self, logits: "Tensor", batch: "Batch", client: Client) -> "Tensor":
        """At a client: the number to minimise for one batch. Any regulariser is added to it.

        `logits` is `[rows, outputs]`, with one output for two classes. `batch` has the `inputs`,
        and for each row its `groups`, `labels` and `weights`. `batch.losses(logits)` gives each
        row's cross-entropy, and `batch.scores(logits)` its probability of the positive class.
        Where rows have weights, a loss that does not read them is refused.
        """
        return (batch.losses(logits) * batch.weights).mean()

    def after_training(self, client: Client) -> Any:
        """At a client, with its trained model: a report for `weigh` or `aggregate`, or `None`.

        Any change that it makes to the model, such as clipping the update, is sent too.
        """
        return None

    def weigh(self, rows: Mapping[Name, float], reports: Mapping[Name, Any]) -> Mapping[Name, Any]:
        """On the server: the weight of each client's model in the average, at least 0.

        `rows` has the number of training rows of each client that trained, and `reports` what its
        `after_training` gave. The weights need not add up to 1.
        """
        return rows

    def aggregate(
        self,
        shared: Mapping[str, "Tensor"],
        trained: Mapping[Name, Mapping[str, "Tensor"]],
        rows: Mapping[Name, float],
        reports: Mapping[Name, Any],
    ) -> Mapping[str, Any]:
        """On the server: the new shared weights. By default, the average that `weigh` asks for.

        `shared` has the parameters that the round began with, by name, and `trained` those of each
        client that trained. `rows` and `reports` are as for `weigh`. Buffers, such as batch norm's
        statistics, are not among them: with this hook, they are averaged by rows.
        """
        weights = self.weigh(rows, reports)
        total = sum(float(weights[client]) for client in trained)
        shares = {client: float(weights[client]) / total for client in trained}
        return {name: sum(shares[c] * trained[c][name] for c in trained) for name in shared}

    def report(self, client: Client) -> Any:
        """At a client, with the new shared model: what `observe` is to see, or `None`."""
        return None

    def observe(self, counts: Counts, reports: Mapping[Name, Any]) -> None:
        """On the server, at the end of a round: learn from the new shared model.

        `counts` are its predictions on the clients' training rows, and `reports` has what each
        client's `report` gave. Clients send those counts only if this hook is overridden. Under
        `federation.reports=sampled`, both come only from the clients that trained in this round.
        """

    def observe_validation(self, counts: Counts) -> None:
        """On the server, just before `observe`: the new model's predictions on the validation rows.

        It is not called where they judge the run or fit its rule, nor under `privacy=dp`.
        """

    def assess_round(self) -> tuple[float | None, str]:
        """On the server, after `observe`: the new model's merit, and a sentence on what it lacks.

        The run delivers the round of the highest merit, unless `training.keep=best` picks one. With
        `None`, it delivers the last. That round's sentence, unless it is empty, is a caveat in the
        terminal, the report and the summary.
        """
        return None, ""

    def needs_each_model(self) -> bool:
        """Whether the method cannot run under secure sums, which give only the mean by rows.

        By default, that is so if it has a hook that could see, send or single out a client's own
        model. A method whose `after_training` only clips the update can say `False`.
        """
        return overrides(self, *_SINGLING_OUT)

    def state_dict(self) -> dict[str, Any]:
        """What the server half must get back after a resume. By default, all its attributes."""
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` gave, in a newly built method."""
        vars(self).update(state)


def arguments_of(method: Method) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and the keyword arguments that the method was built with."""
    return method._arguments  # noqa: SLF001 (a public name would be kept for good)


def overrides(method: Method, *hooks: str) -> bool:
    """Whether the method has its own version of any of these hooks."""
    own = (getattr(getattr(method, hook), "__func__", None) for hook in hooks)
    return any(found is not getattr(Method, hook) for hook, found in zip(hooks, own, strict=True))


def call(method: Method, hook: str, *arguments: Any) -> Any:
    """Call a hook. An exception in it becomes an error that names the hook and the line."""
    try:
        return getattr(method, hook)(*arguments)
    except FlFairError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = frames[min(1, len(frames) - 1)]
        where = f"{type(method).__name__}.{hook}"
        place = f" at line {own.lineno} of {Path(own.filename).name}" if len(frames) > 1 else ""
        # The exception's text may quote a site's rows, so it stays at a real site.
        brief = f"{where} raised {type(error).__name__}{place}"
        raise CellError(f"{brief}: {error}", f"{brief}.") from error


def freeze_value(value: Any, arrays: Arrays) -> tuple[str, Any] | None:
    """What `freeze` needs for the types that only a method's state and messages hold."""
    if isinstance(value, Counts):
        return "counts", value.to_dict()
    if hasattr(value, "detach"):
        from fl_fair.training.weights import to_numpy

        return "tensor", freeze(to_numpy(value), arrays)
    return None


def thaw_value(kind: str, content: Any, arrays: Arrays) -> Any:
    """The reverse of `freeze_value`. Any other kind is an error."""
    if kind == "counts":
        return Counts.from_dict(content)
    if kind == "tensor":
        import torch

        return torch.from_numpy(thaw(content, arrays).copy())
    return thaw([kind, content], arrays)


def encode(value: Any, source: str) -> bytes:
    """A method's value as bytes that can hold no code. `source` says in an error what gave it."""
    if value is None:
        return b""
    arrays: Arrays = {}

    def other(part: Any) -> tuple[str, Any]:
        if frozen := freeze_value(part, arrays):
            return frozen
        raise InputError(
            f"{source} holds a {type(part).__name__}, which cannot be sent. Use numbers, text, "
            "NumPy arrays, tensors, and lists, tuples and dicts of them."
        )

    layout = np.frombuffer(json.dumps(freeze(value, arrays, other)).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"layout": layout})


def decode(content: bytes) -> Any:
    if not content:
        return None
    arrays = safetensors.numpy.load(content)
    layout = json.loads(arrays["layout"].tobytes())
    return thaw(layout, arrays, lambda kind, inner: thaw_value(kind, inner, arrays))


def describe(name: str, value: Any) -> Iterator[str]:
    """The kind and size of each part of a value, without the value, as in "report.loss: number"."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from describe(f"{name}.{key}", part)
    elif isinstance(value, list | tuple):
        yield from {line for part in value for line in describe(f"{name}[{len(value)}]", part)}
    elif getattr(value, "ndim", 0):
        yield f"{name}: array {list(value.shape)}"
    elif value is not None:
        yield f"{name}: {({str: 'text', Counts: 'counts'}).get(type(value), 'number')}"
