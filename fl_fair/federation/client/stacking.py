"""How the clients of one process answer together, as a small model's work is nearly all overhead.

The replies are those of `LocalClient.train` and `LocalClient.evaluate`, up to rounding.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from flwr.app import Message
from numpy.typing import NDArray

from fl_fair.core.errors import FlFairError
from fl_fair.core.packing import Arrays
from fl_fair.counts.cells import Cells
from fl_fair.counts.scores import most_likely
from fl_fair.federation import messages
from fl_fair.federation.client import threaded
from fl_fair.federation.client.handlers import worker_for
from fl_fair.federation.client.node import open_session
from fl_fair.federation.client.worker import LocalClient
from fl_fair.federation.messages import Instructions, LazyMessage, Reply, Request
from fl_fair.training.devices import torch_threads
from fl_fair.training.stacked import can_stack, predict_stacked, train_stacked
from fl_fair.training.trainer import Objective


def answer_together(
    incoming: Sequence[Message], node_configs: Sequence[Mapping[str, Any]]
) -> list[Message] | None:
    """The replies, or `None` if the ClientApp must answer one by one.

    That is also the way after any fault, since it tells which clients the fault belongs to.
    """
    kinds = {message.metadata.message_type for message in incoming}
    if kinds not in ({messages.TRAIN}, {messages.EVALUATE}, {messages.RANKS}):
        return None
    try:
        requests = _read_requests(incoming)
        instructions = requests[0].instructions
        # One of Flower's strategies may give each client other settings.
        if messages.TRAIN in kinds and any(each.instructions != instructions for each in requests):
            return None
        settings = open_session(instructions.run, instructions.config).settings
        if settings.privacy or settings.secure != "none":  # Each has a step around the ClientApp.
            return None
        worker = worker_for(instructions)
        clients = list(map(worker.client, node_configs, requests))
        if clients[0].has_hook("prepare"):
            return None
        if worker.encoding.shapes is not None:
            replies = threaded.answer(incoming[0].metadata.message_type, clients)
        elif messages.RANKS in kinds:  # Encoding so many bins would take longer than counting them.
            replies = list(map(LocalClient.rank, clients))
        else:
            replies = _train(clients) if messages.TRAIN in kinds else _evaluate(clients)
    except FlFairError:
        return None
    if replies is None:
        return None
    return list(map(messages.reply_in_process, incoming, replies))


def _read_requests(incoming: Sequence[Message]) -> list[Request]:
    """Flower's strategies send all clients the same records, which are read once."""
    first = incoming[0]
    if not isinstance(first, LazyMessage) and all(m.content is first.content for m in incoming):
        return [messages.read_request(first)] * len(incoming)
    return list(map(messages.read_request, incoming))


def _train(clients: list[LocalClient]) -> list[Reply] | None:
    first, worker = clients[0], clients[0].worker
    objective = Objective(worker.regularizer, first.instructions.proximal_mu)
    if first.steers_training or not can_stack(worker.model, objective):
        return None
    losses = [client.training_loss() for client in clients]
    by_steps: dict[tuple[int, int, float], list[LocalClient]] = {}
    for client in clients:
        own = client.training
        by_steps.setdefault((own.epochs, own.batch_size, own.learning_rate), []).append(client)
    reached: dict[LocalClient, Arrays] = {}
    for alike in by_steps.values():
        stacks = _train_alike(alike, objective)
        if not all(np.isfinite([stack.min(), stack.max()]).all() for stack in stacks.values()):
            return None
        for client, *weights in zip(alike, *stacks.values(), strict=True):
            reached[client] = dict(zip(stacks, weights, strict=True))
    return [each.trained(reached[each], loss) for each, loss in zip(clients, losses, strict=True)]


def _train_alike(clients: list[LocalClient], objective: Objective) -> Arrays:
    """The stacked weights of clients that take the same steps."""
    worker, training = clients[0].worker, clients[0].training
    jobs, starts = [client.job() for client in clients], [client.received for client in clients]
    workers = torch.get_num_threads() // training.threads
    with torch_threads(training.threads):
        return train_stacked(
            worker.model, jobs, objective, training, worker.device, workers=workers, starts=starts
        )


def _evaluate(clients: list[LocalClient]) -> list[Reply] | None:
    if clients[0].settings.training.finetune_epochs:
        return None
    if not can_stack(clients[0].worker.model, Objective()):
        return None
    # Under federation.reports=sampled, those who trained are asked for more.
    by_request: dict[Instructions, list[LocalClient]] = {}
    for client in clients:
        by_request.setdefault(client.instructions, []).append(client)
    replies: dict[LocalClient, Reply] = {}
    for alike in by_request.values():
        replies.update(zip(alike, _evaluate_alike(alike), strict=True))
    return [replies[client] for client in clients]


def _evaluate_alike(clients: list[LocalClient]) -> list[Reply]:
    first = clients[0]
    if first.reports or first.data.test.persons is not None or first.worker.encoding.strata:
        return [client.evaluate() for client in clients]
    splits = first.instructions.counted_splits
    found = {split: _predict(clients, split) for split in {*splits, first.validation_split}}
    _, losses, sizes = found[first.validation_split]
    replies = []
    for at, client in enumerate(clients):
        reply = client.counted({split: Cells(found[split][0][at]) for split in splits})
        replies.append(reply)
        if sizes[at]:
            reply.validation_loss = losses[at] / sizes[at], sizes[at]
    return replies


def _predict(
    clients: list[LocalClient], split: str
) -> tuple[NDArray[np.int64], list[float], list[int]]:
    """By client: the split's counts, the sum of its validation losses, and its number of rows."""
    first, worker = clients[0], clients[0].worker
    parts, weights = [each.rows(split) for each in clients], [each.received for each in clients]
    training, (groups, classes) = worker.settings.training, worker.cells
    counts = np.zeros((len(clients), groups + 1, classes, classes), dtype=np.int64)
    losses = np.zeros(len(clients))
    with torch_threads(training.threads):
        for owners, rows, logits in predict_stacked(worker.model, parts, weights, worker.device):
            decisions = most_likely(logits, training.threshold)
            np.add.at(counts, (owners, rows.groups, rows.labels, decisions), 1)
            if split == first.validation_split:
                np.add.at(losses, owners, first.weighted_losses(torch.from_numpy(logits), rows))
    # The last place holds the training rows that have no group.
    return counts[:, :groups], losses.tolist(), list(map(len, parts))
