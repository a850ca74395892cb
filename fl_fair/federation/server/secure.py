"""The coordinator's side of secure sums, whose protocol is in `privacy/secure_sum.py`."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from math import prod

import numpy as np
from flwr.app import ArrayRecord, Message

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError, RunError
from fl_fair.core.names import listed
from fl_fair.core.packing import Arrays
from fl_fair.core.storage import to_json
from fl_fair.federation import messages
from fl_fair.federation.link import Link
from fl_fair.federation.messages import Instructions, Reply, Request
from fl_fair.federation.screening import Screening, WeightShapes, check_shapes
from fl_fair.federation.server.clients import Check, Clients
from fl_fair.privacy.secure_sum import FEWEST_SITES, Masked, total
from fl_fair.runs import layout
from fl_fair.runs.directory import RunDirectory
from fl_fair.runs.reading import read_file
from fl_fair.settings.run import Settings

_RESUME = "Nothing of this sum was revealed. When the sites can answer, add resume=true."


def for_sites(settings: Settings, sites: int) -> Settings:
    """The settings for so many sites. By default, one site alone is not asked for secure sums."""
    if settings.secure == "none" or sites >= FEWEST_SITES:
        return settings
    if settings.federation.secure != "auto":
        raise InputError(f"federation.secure={settings.secure} needs at least two sites.")
    section = {**settings.config["federation"], "secure": "none"}
    return replace(
        settings,
        federation=replace(settings.federation, secure="none"),
        config={**settings.config, "federation": section},
    )


class SecureClients(Clients):
    """Sites whose weights come only as a sum. A strategy finds that mean in every reply.

    No sum is asked for that a site's policy forbids, even while that site is away. Two sums of the
    same values over different sites would differ by some sites' own. So the sites of the latest
    sum are on disk before it is opened, and a resumed run repeats it over the same.
    """

    def __init__(
        self, link: Link, settings: Settings, instructions: Instructions, directory: RunDirectory
    ) -> None:
        super().__init__(link, settings, instructions)
        self._directory, path = directory, directory.path / layout.SUMS
        stored = read_file(path, json.loads) if path.exists() else {}
        self._min_sites: dict[str, int] = stored.get("min_sites", {})
        self._opened: dict[str, list[str]] = stored.get("opened", {})
        directory.standing["secure"] = settings.secure

    def ask(
        self, stage: str, requests: Iterable[Message], check: Check, *, minimum: int | None = None
    ) -> Screening[Reply]:
        requests = list(requests)
        if not requests or requests[0].metadata.message_type != messages.TRAIN:
            return super().ask(stage, requests, check, minimum=minimum)
        if len(requests) < self._fewest:
            raise InputError(
                f"{stage}: {self._why_so_many}, and only {len(requests)} would train. Raise the "
                "share that trains, such as federation.fraction."
            )
        model = messages.read_request(requests[0]).arrays or ArrayRecord()
        check = partial(_check_weights, shapes={name: tuple(model[name].shape) for name in model})
        replies, sums = self._sum_behind(stage, requests, check, minimum)
        # As in an open run, a mean of whole numbers is a float.
        mean = {name: sums[name].astype(np.result_type(model[name].dtype, 1.0)) for name in model}
        for reply in replies.accepted.values():
            reply.weights = mean
        return replies

    def _check_connected(self, stage: str, nodes: list[int]) -> None:
        super()._check_connected(stage, nodes)
        if len(nodes) < self._fewest:
            away = listed(self.roster.away(nodes), quoted=False)
            raise RunError(f"{stage}: {self._why_so_many}, and it lacks {away}. {_RESUME}")

    def _check_opening(self, screening: Screening[Reply]) -> None:
        """Stop before any training if a site would refuse to sum with those that are there."""
        super()._check_opening(screening)
        sites = [reply.terms for reply in screening.by_name().values() if reply.terms]
        for site in sites:
            peers = site.peers or [other.identity for other in sites]
            if strangers := [other.name for other in sites if other.identity not in peers]:
                raise InputError(
                    f"The site {site.name} refuses. Its policy's peers lack the key of "
                    f"{listed(strangers, quoted=False)}."
                )
            if len(sites) < site.min_sites:
                causes = screening.explain(screening.problems) or "Wait until more are connected."
                raise InputError(
                    f"The site {site.name} sums with at least {site.min_sites} sites, and only "
                    f"{listed([each.name for each in sites], quoted=False)} joined. {causes}"
                )

    def _admit(self, screening: Screening[Reply]) -> None:
        super()._admit(screening)
        for reply in screening.accepted.values():
            if reply.terms is not None:
                self._min_sites[reply.name] = reply.terms.min_sites

    @property
    def _fewest(self) -> int:
        return max([FEWEST_SITES, *self._min_sites.values()])

    @property
    def _why_so_many(self) -> str:
        reason = f"a secure sum needs {self._fewest} sites"
        if self._fewest == FEWEST_SITES:
            return reason
        strictest = [name for name, own in self._min_sites.items() if own == self._fewest]
        return f"{reason}, by the policy of {listed(strictest, quoted=False)}"

    def _ask_enough(
        self, stage: str, requests: list[Message], check: Check, minimum: int | None
    ) -> Screening[Reply]:
        least = self._participation.min_clients if minimum is None else minimum
        screening = self._exchange(requests, check)
        screening.stop_if_refused()
        if 0 < len(screening.accepted) < self._fewest:
            causes = screening.explain(screening.problems)
            raise RunError(f"{stage}: {self._why_so_many}. {causes} {_RESUME}")
        screening.conclude(stage, minimum=max(least, 1))
        return screening

    def _sum_behind(
        self, stage: str, requests: list[Message], check: Check, minimum: int | None
    ) -> tuple[Screening[Reply], Arrays]:
        """The replies of the sites that stay to the end, and the sums of what they keep back."""

        def check_offer(reply: Reply) -> None:
            if reply.offer is None:
                raise ValueError("it lacks its offer for the secure sum")
            check(reply)

        replies = self._ask_enough(stage, requests, check_offer, minimum)
        shapes = next(iter(replies.accepted.values())).kept  # The signatures bind all to the same.
        sizes = list(map(prod, shapes.values()))
        instructions = messages.read_request(requests[0]).instructions
        values = self._add_up(stage, instructions, replies, sum(sizes), minimum)
        parts = zip(shapes, np.split(values, np.cumsum(sizes)[:-1]), strict=True)
        return replies, {name: part.reshape(shapes[name]) for name, part in parts}

    def _add_up(
        self,
        stage: str,
        instructions: Instructions,
        replies: Screening[Reply],
        length: int,
        minimum: int | None,
    ) -> Floats:
        """The protocol's last two steps. A site that drops out is taken from the `replies`."""
        for attempt in count(1):
            self._keep_to_earlier_sites(stage, replies)
            nodes = self.roster.in_order(replies.accepted)
            offers = [asdict(reply.offer) for reply in replies.by_name().values() if reply.offer]
            request = Request(replace(instructions, roster=json.dumps(offers), attempt=attempt))
            check = partial(_check_masked, length=length, sites=len(nodes))
            asking = messages.requests_for(nodes, messages.MASK, request)
            answers = self._ask_enough(stage, asking, check, minimum)
            if not answers.problems:
                break
            replies.reject(answers.problems)
        masked = [reply.masked for reply in answers.by_name().values() if reply.masked]

        self._opened = {stage: list(map(str, replies.by_name()))}
        stored = {"min_sites": self._min_sites, "opened": self._opened}
        self._directory.write(layout.SUMS, to_json(stored))
        seeds = self._seeds(stage, instructions, nodes, masked)
        try:
            return total([each.words for each in masked], seeds)
        except ValueError as flaw:
            raise RunError(f"{stage}: {flaw}, so a site has not kept to the protocol.") from None

    def _seeds(
        self, stage: str, instructions: Instructions, nodes: list[int], masked: list[Masked]
    ) -> list[bytes]:
        """From the first site that answers."""

        def check(reply: Reply) -> None:
            if list(map(len, reply.seeds)) != [32] * len(nodes):
                raise ValueError("it lacks the seeds")

        for place, node in enumerate(nodes):
            boxes = tuple(each.boxes[place].hex() for each in masked)
            request = Request(replace(instructions, boxes=boxes))
            asking = messages.requests_for([node], messages.OPEN, request)
            answers = super().ask("Opening the sum", asking, check, minimum=0)
            if node in answers.accepted:
                return answers.accepted[node].seeds
        raise RunError(f"{stage}: no site has opened the sum. When they are back, add resume=true.")

    def _keep_to_earlier_sites(self, stage: str, replies: Screening[Reply]) -> None:
        if (earlier := self._opened.get(stage)) is None:
            return
        names = {node: str(self.roster.label(node)) for node in replies.accepted}
        if absent := [name for name in earlier if name not in names.values()]:
            raise RunError(
                f"{stage} was summed with {listed(absent, quoted=False)} before the run stopped, "
                "and a second sum over other sites would show the difference. When all are back, "
                "add resume=true. Otherwise start a new run with another seed."
            )
        replies.reject({node: "it came too late" for node in names if names[node] not in earlier})


def _check_weights(reply: Reply, *, shapes: WeightShapes) -> None:
    check_shapes(reply.kept, shapes)
    if not reply.rows or reply.offer is None or reply.offer.rows != reply.rows:
        raise ValueError("it has no rows, or has signed another number of them")


def _check_masked(reply: Reply, *, length: int, sites: int) -> None:
    masked = reply.masked
    if masked is None or masked.words.shape != (length + 1,) or len(masked.boxes) != sites:
        raise ValueError("its masked values do not fit the sum")
