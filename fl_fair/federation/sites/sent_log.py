"""A site's log of its replies, which also shows when its privacy ledger has lost entries.

A line is written before its reply leaves. It has the `time`, the type of `message`, the `run` and
the `round`, in a private run the `ledger` and its number of `releases`, and either the `error` or
all that was `sent`. A table's `array` is by group, label and prediction.
"""

import json
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from fl_fair.core import migrations
from fl_fair.core.errors import RunError
from fl_fair.federation.messages import RECEIPT
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.ledger import read_accounts

LOG = "sent.jsonl"


class SentLog:
    """One line of JSON for each reply.

    Attributes:
        answered: By a run's token and type of message, digests of the requests that were answered.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / LOG
        self.answered: dict[tuple[str, str], set[str]] = defaultdict(set)
        # What the ledger must hold: each account's number of releases, and the most that one run
        # has spent by its receipts.
        self._releases: dict[str, int] = {}
        self._spent, self._ledger = 0.0, ""
        with suppress(FileNotFoundError), self.path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # cut short by a crash, and so never sent
                    self._note(json.loads(line))

    def append(self, entry: dict[str, Any]) -> None:
        """Put the entry on disk, on a line of its own."""
        line = json.dumps(entry).encode() + b"\n"
        try:
            self.path.touch(mode=0o600)
            with self.path.open("a+b") as file:
                migrations.sent_log(self.path)
                file.seek(max(file.tell() - 1, 0))
                if file.read(1) not in (b"", b"\n"):
                    line = b"\n" + line
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RunError(
                f"Cannot write {self.path}: {error.strerror}. Nothing is sent without a record."
            ) from None
        self._note(entry)

    def check_ledger(self, folder: Path) -> None:
        """Refuse a ledger that lacks what the log shows to have been sent."""
        accounts = read_accounts(folder)
        held = {run: len(account["releases"]) for run, account in accounts.items()}
        spent = sum(account["spent"]["epsilon"] for account in accounts.values())
        if spent >= self._spent and all(held.get(r, 0) >= n for r, n in self._releases.items()):
            return
        way = "Put the whole ledger back."
        if self._ledger != str(folder):
            way = (
                f"It was elsewhere before: add `ledger: {json.dumps(self._ledger)}` to the policy."
            )
        raise Refusal(
            f"The privacy ledger in {folder} lacks spending that {self.path} shows, so the rows "
            f"would spend their budget again. {way} Only if the site now holds other people's "
            "rows, move that log away instead."
        )

    def _note(self, entry: dict[str, Any]) -> None:
        if "sent" in entry:
            self.answered[entry["run"], entry["message"]].add(entry["request"])
            if spent := entry["sent"].get(RECEIPT, {}).get("epsilon"):
                self._spent, self._ledger = max(self._spent, spent), entry["ledger"]
            if entry.get("releases"):
                self._releases[entry["account"]] = entry["releases"]
