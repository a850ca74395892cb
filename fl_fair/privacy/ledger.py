"""A client's own record of all that it has released, kept on its disk.

One folder stands for one table of rows. It has a subfolder for each run, with `ledger.json` and the
latest answer of each kind. Neither holds anything that the server was not sent.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import filelock
import numpy as np
import safetensors.numpy

from fl_fair.core.checks import check_format
from fl_fair.core.defaults import with_defaults
from fl_fair.core.packing import Arrays
from fl_fair.core.seeds import derive_seed
from fl_fair.core.settings import Privacy
from fl_fair.core.storage import to_json, write_atomically
from fl_fair.privacy.accounting import Cost, Guarantee, compose
from fl_fair.privacy.coverage import Refusal

FORMAT_VERSION = 1
LEDGER = "ledger.json"
# They say where a run works. Any other setting may move a row to another part, or change the plan.
_FREE = ("output_dir", "resume", "federation", "runtime", "tracker")

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Paid(Generic[T]):
    """A value that a ledger has paid for, and what the client has spent by now."""

    value: T
    spent: Guarantee

    def map(self, change: Callable[[T], U]) -> "Paid[U]":
        """Whatever is made of the value alone is paid for too."""
        return Paid(change(self.value), self.spent)


class NoAccount(Refusal):
    """The client has no record of a run that has already begun."""


@dataclass(frozen=True)
class Ledger:
    """One run's account in a client's folder. Every call reads it anew, under the folder's lock."""

    folder: Path
    run: str
    privacy: Privacy
    config: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{32}", self.run):
            raise Refusal("The server gave no valid id for this private run.")

    def open(self) -> bool:
        """Start the run's account, unless it has one. Return whether it is new."""
        with self._locked():
            if is_new := not self._path.exists():
                self._path.parent.mkdir(exist_ok=True)
                self._write([], Guarantee(0.0, 0.0))
        return is_new

    def pay(self, cost: Cost, request: str, release: Callable[[], Arrays]) -> Paid[Arrays]:
        """The result of `release`, which adds the noise that `cost` states, once it is on record.

        `request` is a digest of all that the server chose. The same request gets the same answer
        again, at no cost, since new noise could be averaged away.
        """
        with self._locked():
            entries = self._read()
            costs = [Cost(**entry["cost"]) for entry in entries]
            kept = self._path.with_name(f"{cost.kind}.safetensors".replace(" ", "-"))
            for earlier, entry in zip(costs, entries, strict=True):
                if (earlier.kind, earlier.round) == (cost.kind, cost.round):
                    answer = kept.read_bytes() if kept.exists() else b""
                    if (entry["request"], entry["answer"]) != (request, _digest(answer)):
                        raise Refusal(
                            f"It has already sent its {_named(cost)}, and that share of the "
                            "privacy budget is spent. Only the latest request can be repeated, "
                            "with the same model."
                        )
                    return Paid(safetensors.numpy.load(answer), compose(costs, self.privacy.delta))
            spent = compose([*costs, cost], self.privacy.delta)
            if not spent.epsilon <= self.privacy.epsilon:
                raise Refusal(
                    f"Its {_named(cost)} would bring the ε spent to {spent.epsilon:.4g}, which "
                    f"overspends privacy.epsilon={self.privacy.epsilon:g}."
                )
            arrays = {name: np.asarray(array, order="C") for name, array in release().items()}
            write_atomically(kept, answer := safetensors.numpy.save(arrays))
            entry = {"cost": vars(cost), "request": request, "answer": _digest(answer)}
            self._write([*entries, entry], spent)
            return Paid(arrays, spent)

    def seed(self, client: str, cost: Cost) -> int | None:
        """`None`, for the system's secure randomness, unless the run is a seeded simulation."""
        purpose = ("noise", client, cost.kind, cost.round)
        return derive_seed(self.config["seed"], *purpose) if self.privacy.seeded else None

    def total(self, *, others: bool = False) -> Guarantee:
        """What all runs in the folder, or all `others`, have spent. Each splits the rows anew."""
        with self._locked():
            paths = set(self.folder.glob(f"*/{LEDGER}")) - ({self._path} if others else set())
            runs = [_load(path)["spent"] for path in sorted(paths)]
        return Guarantee(*(sum(run[key] for run in runs) for key in Guarantee._fields))

    @property
    def _path(self) -> Path:
        return self.folder / self.run / LEDGER

    def _read(self) -> list[dict[str, Any]]:
        if not self._path.exists():
            raise NoAccount(
                "It has no ledger of this run, which has already begun, and takes no fresh "
                "budget. Either it was absent at the start, or its ledger was moved or lost."
            )
        stored = _load(self._path)
        before, now = with_defaults(stored["config"]), with_defaults(self.config)
        if changed := [key for key in now if key not in _FREE and before.get(key) != now[key]]:
            raise Refusal(
                f"Its ledger has this run with another setting of {changed[0]}. Repeat the first "
                "settings, or start a new run in another output_dir, which spends anew."
            )
        return stored["releases"]

    def _write(self, entries: list[dict[str, Any]], spent: Guarantee) -> None:
        header = {"format": "fl-fair ledger", "format_version": FORMAT_VERSION}
        content = {"spent": spent._asdict(), "releases": entries, "config": self.config}
        write_atomically(self._path, to_json(header | content))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / ".lock")
            held = lock.acquire()
        except OSError as error:
            raise Refusal(
                f"It cannot keep its privacy ledger in {self.folder}: {error.strerror}. Name "
                "another folder as `ledger` in the site's policy or the node's --node-config."
            ) from None
        with held:
            yield


def _load(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored, newest=FORMAT_VERSION)
    except (OSError, ValueError) as error:
        raise Refusal(f"Its privacy ledger {path} cannot be read: {error}") from None
    return stored


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _named(cost: Cost) -> str:
    return cost.kind + f" of round {cost.round}" * bool(cost.round)
