"""A round of simulated clients without messages, which cost far more than the work in them.

It handles only the stage in which every client is sound. After a fault it gives `None`, and the
server repeats that stage with messages, whose screening names the clients and leaves them out.
"""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from flwr.app import ArrayRecord

from fl_fair.core.errors import FlFairError
from fl_fair.counts.table import Counts
from fl_fair.federation import messages
from fl_fair.federation.client.handlers import worker_for
from fl_fair.federation.client.worker import Visit, Worker
from fl_fair.federation.messages import Instructions
from fl_fair.federation.method_strategy import MethodStrategy
from fl_fair.federation.screening import Roster
from fl_fair.federation.supervisor import Evaluation
from fl_fair.methods._method import CLIENT_HOOKS, overrides


@dataclass(frozen=True)
class Cohort:
    """The clients of this process, by their nodes' configs, and the method that steers them."""

    node_configs: Mapping[int, Mapping[str, Any]]
    roster: Roster
    steering: MethodStrategy

    def train(
        self, nodes: list[int], told: Instructions, arrays: ArrayRecord
    ) -> ArrayRecord | None:
        """The average of what these nodes train. They are in the order of their names."""
        steering = self.steering
        told = replace(told, method=overrides(steering.method, *CLIENT_HOOKS))
        if not (worker := worker_for(told)).can_train_together(told):
            return None
        asked = _draw_as_fedavg(nodes)
        try:
            visits = self._visits(worker, asked, told, arrays)
            trained = worker.train_together(visits, [visit.job() for visit in visits])
            sent = [visit.report("after_training") for visit in visits]
        except FlFairError:
            return None
        if not all(np.isfinite([stack.min(), stack.max()]).all() for stack in trained.values()):
            return None

        place_of = {node: place for place, node in enumerate(asked)}
        places = {self.roster.label(node): place_of[node] for node in nodes}
        weights = steering.weigh(
            {name: len(visits[at].client.train) for name, at in places.items()},
            {name: (b"", sent[at].get("state")) for name, at in places.items()},
        )
        if steering.apart:
            for name, at in places.items():
                # Copies, or a client that sits out would keep the whole round's stack in memory.
                steering.own_weights[name] = {
                    key: trained[key][at].copy() for key in steering.apart
                }
        # Added up as Flower does it, which rounds alike.
        total = sum(weights)
        shares = [(at, weight / total) for at, weight in zip(places.values(), weights, strict=True)]
        return messages.weights_record(
            {
                key: reduce(np.add, (stack[at] * share for at, share in shares))
                for key, stack in trained.items()
            }
        )

    def evaluate(
        self, nodes: list[int], told: Instructions, arrays: ArrayRecord
    ) -> Evaluation | None:
        """The counts of these nodes, from which the method has then learnt."""
        steering, worker = self.steering, worker_for(told)
        hooked = replace(told, method=overrides(steering.method, *CLIENT_HOOKS))
        alone = overrides(steering.method, "report") or worker.settings.training.finetune_epochs
        if alone or not worker.can_train_together(hooked):
            return None
        names, encoding = [self.roster.label(node) for node in nodes], worker.encoding
        axes = {key: getattr(encoding, key) for key in ("groups", "classes", "pos_label")}
        wanted = {"train": steering.observes, "validation": told.validation_counts, "test": True}
        try:
            visits = self._visits(worker, nodes, told, arrays)
            counts = {
                split: Counts(table, clients=names, **axes)
                for split in wanted
                if wanted[split] and (table := worker.count_together(visits, split)).any()
            }
        except FlFairError:
            return None
        if "test" not in counts:
            return None
        _draw_as_fedavg(nodes)
        steering.end_round(counts.get("train"), dict.fromkeys(names, (b"", None)))
        attendance = self.roster.attendance(asked=nodes, answered=nodes, untrained=())
        return Evaluation(counts["test"], attendance, [], counts.get("validation"), [])

    def _visits(
        self, worker: Worker, nodes: list[int], told: Instructions, arrays: ArrayRecord
    ) -> list[Visit]:
        steering, shared = self.steering, messages.read_weights(arrays)
        names = [self.roster.label(node) for node in nodes]
        instructions = [
            replace(told, instruction=instruction, state=state) if told.method else told
            for instruction, state in map(steering.told, names)
        ]
        weights = [shared | steering.own_weights.get(name, {}) for name in names]
        return worker.visits([self.node_configs[node] for node in nodes], instructions, weights)


def _draw_as_fedavg(nodes: list[int]) -> list[int]:
    """The order in which it asks. A method that draws next then gets what any runtime gives it."""
    return random.sample(nodes, len(nodes))
