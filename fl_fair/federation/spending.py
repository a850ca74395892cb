"""The server's side of a private run: its lasting id, and what the clients say they have spent."""

import math
import uuid
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace

from flwr.app import Message

from fl_fair.core.errors import FlFairWarning
from fl_fair.core.settings import Privacy
from fl_fair.federation.messages import Instructions, Introduction, take_receipt
from fl_fair.privacy.accounting import Guarantee
from fl_fair.runs import layout
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_file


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
        self._directory.standing |= {
            "format_version": layout.NOISY_FORMAT_VERSION,
            "privacy": {
                "epsilon": rounded,
                "delta": self._spent.delta,
                "seeded": self._privacy.seeded,
            },
        }


def warn_of_weakness(privacy: Privacy, clients: Mapping[str, Introduction]) -> None:
    if privacy.seeded:
        message = "With privacy.seeded=true, the noise follows from the seed: it is not private."
        warnings.warn(message, FlFairWarning, stacklevel=2)
    if (rows := max(each.training_rows for each in clients.values())) * privacy.delta >= 1:
        warnings.warn(
            f"A client has about {rows:,} training rows, so privacy.delta="
            f"{privacy.delta:g} would allow whole rows to leak. Set privacy.delta="
            f"{10 ** math.floor(math.log10(0.1 / rows)):g}.",
            FlFairWarning,
            stacklevel=2,
        )
