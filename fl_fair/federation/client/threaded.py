"""How the clients of one process share its cores, if their model is a plain CNN.

Only torch's own layers run in other threads. The user's code need not be safe for threads, and the
random generators are global, so the calling thread reads every item, in the usual order and under
the usual seed. The replies are those of `LocalClient.train` and `evaluate`, to the bit.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import takewhile
from queue import SimpleQueue
from threading import Event, Semaphore
from typing import Any, TypeAlias

import torch

from fl_fair.core.packing import Arrays
from fl_fair.federation import messages
from fl_fair.federation.array_records import check_finite
from fl_fair.federation.client.worker import LocalClient
from fl_fair.federation.messages import Reply
from fl_fair.training.batches import seeded_for
from fl_fair.training.devices import torch_threads
from fl_fair.training.models import is_plain_cnn
from fl_fair.training.prediction import input_batches, logits_of
from fl_fair.training.trainer import Objective, descend
from fl_fair.training.weights import get_weights, set_weights

# The inputs and weights that all running and waiting clients may hold: 512 MB in 32 bits.
_MOST_VALUES = 2**27

# A client's work with a thread's model. It takes batches for as long as the function says so.
_Task: TypeAlias = Callable[[torch.nn.Module, Callable[[object], bool]], Any]


def answer(kind: str, clients: Sequence[LocalClient]) -> list[Reply] | None:
    """The replies, or `None` if the clients must answer one by one, as after any fault."""
    worker = clients[0].worker
    if worker.device.type != "cpu" or not is_plain_cnn(worker.model):
        return None
    if torch.is_autocast_enabled("cpu"):  # The caller's mode would not reach the threads.
        return None
    try:
        if kind == messages.TRAIN:
            return _train(clients)
        return _evaluate(clients) if kind == messages.EVALUATE else None
    except Exception:  # A user's Dataset can raise anything.
        return None


def _train(clients: Sequence[LocalClient]) -> list[Reply] | None:
    first, worker = clients[0], clients[0].worker
    if first.steers_training or (worker.regularizer and not worker.regularizer.stackable):
        return None
    objective = Objective(worker.regularizer, first.instructions.proximal_mu)

    def read(client: LocalClient) -> _Task:
        loss, job, training = client.training_loss(), client.job(), client.training
        with seeded_for(job.rows.features, job.seed, worker.device):
            batches = list(job.batches(training.batch_size, worker.device))

        def task(model: torch.nn.Module, goes_on: Callable[[object], bool]) -> Any:
            descend(model, takewhile(goes_on, batches), job.shift, objective, training)
            weights = get_weights(model, client.received)
            check_finite(weights.values())
            return weights, loss

        return task

    items = max(len(client.data.train) * client.training.epochs for client in clients)
    if (found := _in_threads(read, clients, items)) is None:
        return None
    return [client.trained(*own) for client, own in zip(clients, found, strict=True)]


def _evaluate(clients: Sequence[LocalClient]) -> list[Reply] | None:
    training, device = clients[0].settings.training, clients[0].worker.device
    if training.finetune_epochs or any(client.reports for client in clients):
        return None

    def splits(client: LocalClient) -> list[str]:
        wanted = dict.fromkeys([*client.instructions.counted_splits, client.validation_split])
        return [split for split in wanted if len(client.rows(split))]

    def read(client: LocalClient) -> _Task:
        batches = {}
        for split in splits(client):
            with seeded_for(features := client.rows(split).features, 0, device):
                batches[split] = list(input_batches(features, device, training.batch_size))
        return lambda model, goes_on: {
            split: logits_of(model, takewhile(goes_on, batches[split])) for split in batches
        }

    items = max(sum(len(client.rows(split)) for split in splits(client)) for client in clients)
    if (found := _in_threads(read, clients, items)) is None:
        return None
    for client, logits in zip(clients, found, strict=True):
        client.known_logits = logits
    return [client.evaluate() for client in clients]


def _in_threads(
    read: Callable[[LocalClient], _Task], clients: Sequence[LocalClient], items: int
) -> list[Any] | None:
    """What each client's task gives, or `None` if tasks of so many `items` take too much memory."""
    worker, own = clients[0].worker, clients[0].settings.training.threads
    inputs = items * sum(math.prod(size) for size, _ in (worker.encoding.shapes or {}).values())
    # Beside the weights, a step holds their gradients and the optimiser's two moments.
    weights = 4 * sum(tensor.numel() for tensor in worker.model.parameters())
    room = _MOST_VALUES // (inputs + weights) - 1  # One more is read while these run.
    if min(room, len(clients)) < 2:
        return None
    threads = min(max(torch.get_num_threads() // own, 1), room)
    places, stopped, futures = Semaphore(threads + 1), Event(), []
    models = SimpleQueue[torch.nn.Module]()
    for _ in range(threads):
        models.put(deepcopy(worker.model))

    def goes_on(_: object) -> bool:
        return not stopped.is_set()

    def with_spare_model(task: _Task, weights: Arrays) -> Any:
        model = models.get()
        try:
            set_weights(model, weights)
            return task(model, goes_on)
        finally:
            models.put(model)

    # Left to itself, a new thread would compute on all cores, and so round differently.
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(own,))
    with torch_threads(own), pool:
        try:
            for client in clients:
                places.acquire()
                task = read(client)
                if client.has_hook("row_weights"):  # It may have changed the model in any way.
                    futures.append(pool.submit(task, deepcopy(client.model), goes_on))
                else:
                    futures.append(pool.submit(with_spare_model, task, client.received))
                futures[-1].add_done_callback(lambda _: places.release())
            return [future.result() for future in futures]
        finally:
            stopped.set()  # Ctrl-C then waits for one step, and not for whole clients.
