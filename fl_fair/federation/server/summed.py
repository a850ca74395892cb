"""federation.secure=all at the coordinator, which gets one pooled table for the sites' own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Message

from fl_fair.analysis.summed import ALL_SITES, LocalSum, Pooled, Sums, Tally, pooled_table
from fl_fair.core.errors import RunError
from fl_fair.core.names import Name, listed
from fl_fair.core.packing import Arrays
from fl_fair.counts.table import Counts, merge
from fl_fair.data.description import checked_description
from fl_fair.data.summed import measured_columns, with_sums
from fl_fair.federation import messages
from fl_fair.federation.messages import Reply, Request
from fl_fair.federation.screening import Screening
from fl_fair.federation.server.clients import Check
from fl_fair.federation.server.secure import SecureClients
from fl_fair.rules.rule import Rule

_SUMMED = (messages.EVALUATE, messages.AUDIT, messages.SCORE_COUNTS, messages.APPLY_RULE)


class SummedClients(SecureClients):
    """Their replies hold tables with the predictions erased, and the sums give the rest.

    Every sum needs every site. A model changes little in a round, so the pooled tables of two
    rounds would show what a site that was in only one of them has counted.
    """

    _sums: Arrays  # behind the latest replies

    def ask(
        self, stage: str, requests: Iterable[Message], check: Check, *, minimum: int | None = None
    ) -> Screening[Reply]:
        requests = list(requests)
        if not requests or requests[0].metadata.message_type not in _SUMMED:
            return super().ask(stage, requests, check, minimum=minimum)
        replies, self._sums = self._sum_behind(stage, requests, check, minimum)
        total, rows = self._sums.get("loss", (0, 0))
        if rows:
            next(iter(replies.accepted.values())).validation_loss = float(total / rows), int(rows)
        return replies

    def descriptions(self, replies: Mapping[Name, Reply]) -> dict[str, Any]:
        descriptions, stage = super().descriptions(replies), "Summing the descriptions"
        for earlier in self._opened.values():  # of a run that stopped before its first checkpoint
            if set(earlier) != descriptions.keys():
                raise RunError(
                    f"This run has opened sums over {listed(earlier, quoted=False)}, and one over "
                    "other sites would show the difference. Resume it with just those sites."
                )
        for site, description in descriptions.items():
            checked_description(site, description)
        if not (columns := measured_columns(descriptions)):
            return descriptions
        request = Request(replace(self._instructions, columns=tuple(columns)))
        asking = messages.requests_for(self.connected(stage), messages.DESCRIBE, request)
        _, sums = self._sum_behind(stage, asking, lambda reply: None, None)
        return with_sums(descriptions, sums)

    def counted_as(self, client: Name) -> Name:
        return ALL_SITES

    def table(self, part: str, counts: Counts, at: int = 0) -> Counts:
        sums, sizes = self._sums, counts
        cells = sums[part].reshape(-1, len(sizes.groups), *sizes.array.shape[2:])[at]
        table = pooled_table(sizes, np.rint(cells).astype(np.int64))
        is_sound = np.array_equal(table.array.sum(axis=(1, 3)), sizes.array.sum(axis=(1, 3)))
        if not is_sound or table.array.min() < 0:
            raise RunError("The sites' summed counts do not fit the sizes that they have stated.")
        found = Sums(sizes=sizes)
        if f"local {part}" in sums:
            found = replace(found, local=LocalSum(*sums[f"local {part}"].tolist()))
        if "tally" in sums and part == "test":
            tally, budgeted = (sums[key].tolist() for key in ("tally", "budgeted"))
            found = replace(found, tally=Tally(*tally), budgeted=LocalSum(*budgeted))
        return Pooled.knowing(table, found)

    def _admit(self, screening: Screening[Reply]) -> None:
        super()._admit(screening)
        sites = len(self.roster.enrolled())
        self._min_sites = {name: max(own, sites) for name, own in self._min_sites.items()}

    @property
    def _why_so_many(self) -> str:
        return f"under federation.secure=all, a sum needs all {self._fewest} sites"


def for_each_site(rule: Rule, fitted_on: Sequence[Counts]) -> Rule:
    """A rule for these pooled tables, as the same one under each site's name."""
    sizes = merge([table.sums.sizes for table in fitted_on if isinstance(table, Pooled)])
    chances = rule.chances.repeat(len(sizes.clients), axis=1)
    return replace(rule, clients=sizes.clients, chances=chances, rows=sizes.array.sum(axis=(2, 3)))
