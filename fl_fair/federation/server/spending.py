"""The server's side of a private run: its lasting id, and what the clients say they have spent."""

import math
import uuid
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace

from flwr.app import Message

from fl_fair.core.errors import FlFairWarning
from fl_fair.data.encoding import Encoding
from fl_fair.federation.messages import Instructions, Introduction, take_receipt
from fl_fair.privacy.accounting import Guarantee
from fl_fair.privacy.left_out import judge_left_out
from fl_fair.privacy.plan import check_delta, left_out_cost
from fl_fair.runs import layout
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_file
from fl_fair.settings.run import Privacy, Settings


class Spending:
    """Keeps the summary's `privacy` up to date. The clients' own ledgers enforce the budget."""

    def __init__(self, privacy: Privacy, directory: RunDirectory) -> None:
        self._privacy, self._directory = privacy, directory
        self._spent = Guarantee(0.0, 0.0)
        if directory.checkpoint is not None:  # A client that has gone says nothing more.
            earlier = directory.checkpoint.state["summary"]["privacy"]
            self._spent = Guarantee(earlier["epsilon"], earlier["delta"])
        self.note(())

    def introduce(self, instructions: Instructions) -> Instructions:
        """The instructions, with the id under which the clients' ledgers know this run."""
        path = self._directory.path.absolute()
        begun = (path / layout.ENCODING).exists()
        if not begun and not (path / layout.RUN_ID).exists():
            self._directory.write(layout.RUN_ID, uuid.uuid4().hex)
        account = read_file(path / layout.RUN_ID, str.strip)
        ledgers = str(path / layout.LEDGERS)
        return replace(instructions, account=account, ledgers=ledgers, begun=begun)

    def note(self, replies: Iterable[Message]) -> None:
        for receipt in filter(None, map(take_receipt, replies)):
            self._spent = Guarantee(*map(max, self._spent, receipt))
        rounded = min(math.ceil(self._spent.epsilon * 1e4) / 1e4, self._privacy.epsilon)
        self._directory.standing["privacy"] = {
            "epsilon": rounded,
            "delta": self._spent.delta,
            "seeded": self._privacy.seeded,
        }


def vet_clients(
    settings: Settings, clients: Mapping[str, Introduction], encoding: Encoding
) -> Encoding:
    """Stop a run that does not fit the clients' noisy counts, or note the rows that it lacks."""
    privacy, split = settings.privacy, settings.split
    assert privacy is not None
    check_delta(privacy, max(each.training_rows for each in clients.values()))
    share = 1 - split.validation - split.test
    dropped = judge_left_out(
        {name: each.left_out for name, each in clients.items() if each.left_out},
        {name: max(each.training_rows, 1) / share for name, each in clients.items()},
        left_out_cost(privacy).epsilon,
        drop_missing=bool(settings.data.options.get("drop_missing")),
    )
    if privacy.seeded:
        message = "With privacy.seeded=true, the noise follows from the seed: it is not private."
        warnings.warn(message, FlFairWarning, stacklevel=2)
    if not dropped:
        return encoding
    note = (
        f"By a noisy count, about {dropped:,} rows lack a declared group or label. They are in no "
        "figure."
    )
    warnings.warn(note, FlFairWarning, stacklevel=2)
    return replace(encoding, dropped_rows=dropped, notes=(*encoding.notes, note))
