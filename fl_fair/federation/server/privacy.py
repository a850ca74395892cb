"""The server's side of privacy=dp. It only keeps the books: each client enforces its own budget."""

import math
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace

from flwr.app import Message

from fl_fair.core.errors import warn
from fl_fair.core.names import Name
from fl_fair.data.encoding import Encoding
from fl_fair.federation.messages import Instructions, Reply, read_receipt
from fl_fair.federation.server.clients import introduction_of
from fl_fair.privacy.accounting import Guarantee
from fl_fair.privacy.coverage import refuse_uncovered
from fl_fair.privacy.left_out import judge_left_out
from fl_fair.privacy.plan import check_delta, left_out_cost
from fl_fair.runs import layout
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_file
from fl_fair.settings.run import Settings


class PrivateRun:
    """Gives the run its lasting id, and keeps the summary's `privacy` up to date."""

    def __init__(self, settings: Settings, strategy: object, directory: RunDirectory) -> None:
        """Refuse at once what the clients would refuse, before they have spent anything."""
        assert settings.privacy is not None
        refuse_uncovered(settings)
        from fl_fair.federation.client.private_client import check_method  # It needs the extra.

        check_method(strategy)
        self._settings, self._privacy, self._directory = settings, settings.privacy, directory
        self._spent = Guarantee(0.0, 0.0)
        if directory.checkpoint is not None:  # A client that has gone says nothing more.
            earlier = directory.checkpoint.state["summary"]["privacy"]
            self._spent = Guarantee(earlier["epsilon"], earlier["delta"])
        self.note_spending(())

    def with_account(self, instructions: Instructions) -> Instructions:
        """The instructions, with the id under which the clients' ledgers know this run."""
        path = self._directory.path.absolute()
        begun = (path / layout.ENCODING).exists()
        if not begun and not (path / layout.RUN_ID).exists():
            self._directory.write(layout.RUN_ID, uuid.uuid4().hex)
        account = read_file(path / layout.RUN_ID, str.strip)
        ledgers = str(path / layout.LEDGERS)
        return replace(instructions, account=account, ledgers=ledgers, begun=begun)

    def note_spending(self, replies: Iterable[Message]) -> None:
        for receipt in filter(None, map(read_receipt, replies)):
            self._spent = Guarantee(*map(max, self._spent, receipt))
        rounded = min(math.ceil(self._spent.epsilon * 1e4) / 1e4, self._privacy.epsilon)
        self._directory.standing["privacy"] = {
            "epsilon": rounded,
            "delta": self._spent.delta,
            "seeded": self._privacy.seeded,
        }

    def vet(self, replies: Mapping[Name, Reply], encoding: Encoding) -> Encoding:
        """Stop a run that does not fit the noisy introductions, or note the rows that it lacks."""
        privacy, split = self._privacy, self._settings.split
        sizes = {reply.name: introduction_of(reply).training_rows for reply in replies.values()}
        check_delta(privacy, max(sizes.values()))
        share = 1 - split.validation - split.test
        dropped = judge_left_out(
            {reply.name: reply.left_out for reply in replies.values() if reply.left_out},
            {name: max(rows, 1) / share for name, rows in sizes.items()},
            left_out_cost(privacy).epsilon,
            drop_missing=bool(self._settings.data.options.get("drop_missing")),
        )
        if privacy.seeded:
            warn("With privacy.seeded=true, the noise follows from the seed: it is not private.")
        if not dropped:
            return encoding
        note = (
            f"By a noisy count, about {dropped:,} rows lack a declared group or label. They are in "
            "no figure."
        )
        warn(note)
        return replace(encoding, dropped_rows=dropped, notes=(*encoding.notes, note))
