"""What a client does with each message. `messages` lists what its replies hold."""

import json
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from flwr.app import Context, Message

from fl_fair.core.errors import FlFairError, InputError
from fl_fair.data.description import describe
from fl_fair.data.rows import ClientRows
from fl_fair.federation import messages
from fl_fair.federation.messages import Instructions, Introduction
from fl_fair.federation.site import DATA_PATH, open_session
from fl_fair.files.source import CellError
from fl_fair.runs.checkpoint import Arrays

if TYPE_CHECKING:
    from fl_fair.federation.worker import Worker


def introduce(message: Message, context: Context) -> Message:
    instructions = Instructions.read(message)
    client = open_session(instructions.run, instructions.config).rows(context.node_config)
    # Of the encoding, a client is told only the format at this point.
    wanted = json.loads(instructions.encoding or "{}").get("format_version", 1)
    introduction = Introduction(
        name=client.name,
        training_rows=len(client.train),
        test_rows=len(client.test),
        description=describe(client, encoding_format=wanted),
    )
    return messages.reply_to(message, introduction=introduction)


def train(message: Message, context: Context) -> Message:
    worker, client, instructions = _prepare(message, context)
    loss = worker.training_loss(client)
    weights = worker.train(client, instructions)
    return _trained(message, client, weights, loss)


def train_together(
    requests: Sequence[Message], contexts: Sequence[Context]
) -> list[Message] | None:
    """The replies of `train` for nodes that share a process, or `None` to ask them one by one."""
    if any(request.content is not requests[0].content for request in requests):
        return None  # the strategy tells each client something else
    worker, _, instructions = _prepare(requests[0], contexts[0])
    clients = [worker.session.rows(context.node_config) for context in contexts]
    trained = worker.train_together(clients, instructions)
    if trained is None:
        return None
    return [
        _trained(request, client, weights, worker.training_loss(client))
        for request, client, weights in zip(requests, clients, trained, strict=True)
    ]


def evaluate(message: Message, context: Context) -> Message:
    worker, client, instructions = _prepare(message, context)
    training = worker.count(client, "train") if instructions.training_counts else None
    worker.personalise(client, instructions)
    return messages.reply_to(message, test=worker.count(client, "test"), training=training)


def count_training_rows(message: Message, context: Context) -> Message:
    worker, client, _ = _prepare(message, context)
    return messages.reply_to(message, training=worker.count(client, "train"))


def count_scores(message: Message, context: Context) -> Message:
    worker, client, instructions = _prepare(message, context)
    if DATA_PATH in context.node_config and worker.session.settings.postprocess is None:
        raise InputError("A site counts its rows by score only under postprocess=budget.")
    worker.personalise(client, instructions)
    return messages.reply_to(message, scores=worker.count_scores(client))


def apply_rule(message: Message, context: Context) -> Message:
    worker, client, instructions = _prepare(message, context)
    worker.personalise(client, instructions)
    table = worker.count_decisions(client, messages.read_rule_part(message))
    return messages.reply_to(message, test=table)


def report_failures(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    """A Flower mod that answers an exception with a reason that is safe to send.

    Flower would send the exception's own text, which can quote a site's rows.
    """
    try:
        return handle(message, context)
    except Exception as error:
        reason = (
            str(error) if isinstance(error, FlFairError) else f"{type(error).__name__}: {error}"
        )
        if DATA_PATH in context.node_config:
            logging.getLogger("flwr").error(
                "%s", reason, exc_info=not isinstance(error, FlFairError)
            )
            if isinstance(error, CellError):
                reason = error.without_values
            elif not isinstance(error, FlFairError):
                reason = f"{type(error).__name__}; the node's own log has the details"
        return messages.error_reply(message, reason, bad_input=isinstance(error, InputError))


def _trained(message: Message, client: ClientRows, weights: Arrays, loss: float | None) -> Message:
    rows = len(client.train)
    return messages.reply_to(message, name=client.name, weights=weights, rows=rows, loss=loss)


def _prepare(message: Message, context: Context) -> tuple["Worker", ClientRows, Instructions]:
    from fl_fair.federation.worker import open_worker

    instructions = Instructions.read(message)
    worker = open_worker(instructions.run, instructions.config, instructions.encoding)
    worker.load(messages.arrays_of(message))
    return worker, worker.session.rows(context.node_config), instructions
