"""A client's own record of all that it has released, kept on its disk.

One folder stands for one table of rows. It has a subfolder for each run, with `ledger.json` and the
latest answer of each kind. Neither holds anything that is not paid for. A site's folder
also has the secret by which its rows are split.

A ledger lists the run's settings, every release with its noise, and what is spent. A release is
refused if it is not in the plan, would overspend, or was already made for another model. So a
resume fails if the repeated round is averaged over other clients than before. Simulated clients
keep theirs in the run directory, which all machines of a Ray cluster must then share.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy

from fl_fair.core import migrations
from fl_fair.core.errors import InputError
from fl_fair.core.migrations import check_format
from fl_fair.core.packing import Arrays
from fl_fair.core.seeds import derive_seed
from fl_fair.core.storage import make_folder, to_json, write_atomically
from fl_fair.privacy.accounting import Cost, Guarantee, compose
from fl_fair.privacy.coverage import Refusal
from fl_fair.settings.run import Privacy

FORMAT_VERSION = 1
LEDGER = "ledger.json"
_SECRET = "split.key"
# They say where a run works. Any other setting may move a row to another part, or change the plan.
_FREE = ("output_dir", "resume", "federation", "runtime", "tracker")


class NoAccount(Refusal):
    """The client has no record of a run that has already begun."""


@dataclass(frozen=True)
class Ledger:
    """One run's account in a client's folder. Every call reads it anew, under the folder's lock.

    `split` is a fingerprint of what, beside the config, decides which part a row is in.
    """

    folder: Path
    run: str
    privacy: Privacy
    config: Mapping[str, Any]
    split: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{32}", self.run):
            raise Refusal("The server gave no valid id for this private run.")

    def open(self) -> bool:
        """Start the run's account, unless it has one. Return whether it is new."""
        with _locked(self.folder):
            if is_new := not self._path.exists():
                make_folder(self._path.parent, private=True)
                self._write([], Guarantee(0.0, 0.0))
        return is_new

    def pay(self, cost: Cost, request: str, release: Callable[[], Arrays]) -> Arrays:
        """The result of `release`, which adds the noise that `cost` states.

        The cost is on record before `release` is called, and only `release` may use the rows.

        `request` is a digest of all that the server chose. The same request gets the same answer
        again, at no cost, since new noise could be averaged away.
        """
        with _locked(self.folder):
            entries = self._read()
            costs = [Cost(**entry["cost"]) for entry in entries]
            kept = self._path.with_name(f"{cost.kind}.safetensors".replace(" ", "-"))
            same = (
                entry
                for earlier, entry in zip(costs, entries, strict=True)
                if (earlier.kind, earlier.round) == (cost.kind, cost.round)
            )
            if (entry := next(same, None)) is None:
                spent = compose([*costs, cost], self.privacy.delta)
                if not spent.epsilon <= self.privacy.epsilon:
                    raise Refusal(
                        f"Its {_named(cost)} would bring the ε spent to {spent.epsilon:.4g}, which "
                        f"overspends privacy.epsilon={self.privacy.epsilon:g}."
                    )
                entries.append(entry := {"cost": vars(cost), "request": request, "answer": None})
                self._write(entries, spent)
            else:
                spent = compose(costs, self.privacy.delta)
            # An entry from before a crash may have no answer either. Then nothing was sent.
            if (entry["request"], entry["answer"]) == (request, None):
                arrays = {name: np.asarray(array, order="C") for name, array in release().items()}
                write_atomically(kept, answer := safetensors.numpy.save(arrays), private=True)
                entry["answer"] = _digest(answer)
                self._write(entries, spent)
                return arrays
            answer = kept.read_bytes() if kept.exists() else b""
            if (entry["request"], entry["answer"]) != (request, _digest(answer)):
                raise Refusal(
                    f"It has already sent its {_named(cost)}, and that share of the privacy budget "
                    "is spent. Only the latest request can be repeated, with the same model."
                )
            return safetensors.numpy.load(answer)

    def seed(self, client: str, cost: Cost) -> int | None:
        """`None`, for the system's secure randomness, unless the run is a seeded simulation."""
        purpose = ("noise", client, cost.kind, cost.round)
        return derive_seed(self.config["seed"], *purpose) if self.privacy.seeded else None

    def total(self, *, others: bool = False) -> Guarantee:
        """What all runs in the folder, or all `others`, have spent. Each splits the rows anew."""
        with _locked(self.folder):
            accounts = read_accounts(self.folder)
        runs = [each["spent"] for run, each in accounts.items() if not others or run != self.run]
        return Guarantee(*(sum(run[key] for run in runs) for key in Guarantee._fields))

    def spent(self) -> Guarantee:
        """What this run has spent."""
        return Guarantee(**_load(self._path)["spent"])

    def releases(self) -> int:
        """How many this run has paid for."""
        return len(_load(self._path)["releases"]) if self._path.exists() else 0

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
        if stored.get("split", "") != self.split:
            raise Refusal(
                "It would now split its rows in another way than when this run began, since its "
                f"name, its {_SECRET} or its release of fl-fair has changed. Start a new run."
            )
        before, now = _as_text(stored["config"]), _as_text(self.config)
        if changed := [key for key in now | before if before.get(key) != now.get(key)]:
            raise Refusal(
                f"Its ledger has this run with another setting of {'.'.join(changed[0])}. Repeat "
                "the first settings, or start a new run in another output_dir, which spends anew."
            )
        return stored["releases"]

    def _write(self, entries: list[dict[str, Any]], spent: Guarantee) -> None:
        header = {"format": "fl-fair ledger", "format_version": FORMAT_VERSION}
        content = {"spent": spent._asdict(), "releases": entries, "config": self.config}
        write_atomically(
            self._path, to_json(header | content | {"split": self.split}), private=True
        )


def split_secret(folder: Path) -> str:
    """The secret by which the rows of this folder are split. The first call makes it."""
    with _locked(folder):
        if not (path := folder / _SECRET).exists():
            write_atomically(path, secrets.token_hex(32), private=True)
        return path.read_text()


def read_accounts(folder: Path) -> dict[str, dict[str, Any]]:
    """What each `ledger.json` in the folder holds, by the run's id."""
    return {path.parent.name: _load(path) for path in sorted(folder.glob(f"*/{LEDGER}"))}


def _as_text(config: Mapping[str, Any]) -> dict[tuple[str, ...], str]:
    """The binding settings by name. As values, [0, 1] would equal [false, true], read otherwise."""
    settings: dict[tuple[str, ...], Any] = {}
    for section, content in migrations.config(config).items():
        if section in _FREE:
            continue
        if isinstance(content, Mapping):
            settings |= {(section, key): value for key, value in content.items()}
        else:
            settings[section,] = content
    return {name: json.dumps(value) for name, value in settings.items() if value is not None}


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        make_folder(folder, private=True)
        lock = filelock.FileLock(folder / ".lock")
        held = lock.acquire()
    except (InputError, OSError) as error:
        raise Refusal(
            f"It cannot keep its privacy ledger. {str(error).rstrip('.')}. Name another folder as "
            "`ledger` in the site's policy or the node's --node-config."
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
    return f"{cost.kind} of round {cost.round}" if cost.round else cost.kind
