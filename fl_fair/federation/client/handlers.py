"""What a client does with each message. `messages` lists what its replies hold."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Message

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import FlFairError, InputError
from fl_fair.core.packing import Arrays
from fl_fair.data.declared import describe_declared
from fl_fair.data.description import describe
from fl_fair.data.encoding import Encoding
from fl_fair.data.rows import ClientRows
from fl_fair.federation import messages
from fl_fair.federation.client.node import (
    DATA_PATH,
    noisy_left_out,
    noisy_size,
    open_account,
    open_session,
)
from fl_fair.federation.messages import Instructions, Introduction
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.ledger import NoAccount, Paid
from fl_fair.settings.run import Settings
from fl_fair.tables.source import CellError

if TYPE_CHECKING:
    from fl_fair.federation.client.worker import Visit, Worker


def consent(message: Message, context: Context) -> Message:
    """An empty reply, once the settings and the columns have passed every check."""
    instructions = Instructions.read(message)
    open_session(instructions.run, instructions.config).rows(context.node_config)
    return messages.reply_to(message)


def introduce(message: Message, context: Context) -> Message:
    instructions = Instructions.read(message)
    session = open_session(instructions.run, instructions.config)
    client = session.rows(context.node_config)
    if session.settings.privacy:
        ledger = session.ledger(context.node_config, instructions)
        if not instructions.begun:
            open_account(ledger)
        declared = partial(_declared_introduction, client, session.settings)
        return messages.reply_to(
            message,
            introduction=noisy_size(ledger, client).map(declared),
            left_out=noisy_left_out(ledger, client),
        )
    introduction = Introduction(
        name=client.name,
        training_rows=len(client.train),
        test_rows=len(client.test),
        description=describe(client),
    )
    return messages.reply_to(message, introduction=introduction)


def train(message: Message, context: Context) -> Message:
    visit = _visit(message, context, Instructions.read(message))
    loss = visit.training_loss()
    visit.train()
    own = visit.report("after_training")  # first, since it may change the model
    return _trained(message, visit, visit.weights(), loss, own)


def train_together(
    requests: Sequence[Message], contexts: Sequence[Context]
) -> list[Message] | None:
    """The replies of `train` for nodes that share a process, or `None` to ask them one by one."""
    contents = {id(request.content): request for request in requests}
    told = {key: Instructions.read(request) for key, request in contents.items()}
    first, *others = (replace(each, instruction=b"", state=b"") for each in told.values())
    # A strategy may give each client other settings.
    if any(other != first for other in others):
        return None
    if not (worker := worker_for(first)).can_train_together(first):
        return None
    visits, jobs, losses = [], [], []
    for request, context in zip(requests, contexts, strict=True):
        # Each client's weights may differ, and the one model holds them only until the next visit.
        visits.append(visit := _visit(request, context, told[id(request.content)]))
        losses.append(visit.training_loss())
        jobs.append(visit.job())
    trained = worker.train_together(visits, jobs)
    each = ({name: stack[at] for name, stack in trained.items()} for at in range(len(visits)))
    return [
        _trained(request, visit, weights, loss, visit.report("after_training"))
        for request, visit, weights, loss in zip(requests, visits, each, losses, strict=True)
    ]


def evaluate(message: Message, context: Context) -> Message:
    visit = _visit(message, context, Instructions.read(message))
    training = visit.count("train") if visit.instructions.training_counts else None
    own = visit.report("report")
    visit.fine_tune()
    return messages.reply_to(message, training=training, **_held_out(visit), **own)


def count_training_rows(message: Message, context: Context) -> Message:
    visit = _visit(message, context, Instructions.read(message))
    return messages.reply_to(message, training=visit.count("train"))


def count_scores(message: Message, context: Context) -> Message:
    visit = _visit(message, context, Instructions.read(message))
    if DATA_PATH in context.node_config and visit.worker.settings.postprocess is None:
        raise InputError("A site counts its rows by score only under postprocess=budget.")
    visit.fine_tune()
    return messages.reply_to(message, scores=visit.count_scores())


def apply_rule(message: Message, context: Context) -> Message:
    visit = _visit(message, context, Instructions.read(message))
    visit.fine_tune()
    return messages.reply_to(message, **_held_out(visit, messages.read_rule_part(message)))


def send_own_weights(message: Message, context: Context) -> Message:
    visit = _visit(message, context, Instructions.read(message))
    training, real = visit.worker.settings.training, DATA_PATH in context.node_config
    if real and training.finetune_epochs and not training.send_finetuned:
        raise InputError("A site sends its fine-tuned model only with training.send_finetuned.")
    visit.fine_tune()
    return messages.reply_to(message, weights=visit.changed_weights())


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
        if messages.is_private(message):
            return _private_failure(message, error, reason, real=DATA_PATH in context.node_config)
        if DATA_PATH in context.node_config:
            logging.getLogger("flwr").error(
                "%s", reason, exc_info=not isinstance(error, FlFairError)
            )
            if isinstance(error, CellError):
                reason = error.without_values
            elif not isinstance(error, FlFairError):
                reason = f"{type(error).__name__}; the node's own log has the details"
        return messages.error_reply(message, reason, bad_input=isinstance(error, InputError))


def _private_failure(message: Message, error: Exception, reason: str, *, real: bool) -> Message:
    """Only a refusal's reason leaves. Any other could tell of a row, if only by its number."""
    refused = isinstance(error, Refusal)
    if real or not refused:
        unforeseen = not isinstance(error, FlFairError)
        logging.getLogger(__name__).error("%s", reason, exc_info=unforeseen)
    if not refused:
        reason = "it failed, and under privacy=dp the cause stays in the node's own log"
    bad_input = refused and not isinstance(error, NoAccount)
    return messages.error_reply(message, reason, bad_input=bad_input)


def _declared_introduction(client: ClientRows, settings: Settings, rows: int) -> Introduction:
    """What follows from the settings, the schema and the noisy number of training rows."""
    split = settings.split
    share = split.validation if settings.evaluate_on == "validation" else split.test
    return Introduction(
        name=client.name,
        training_rows=rows,
        test_rows=math.ceil(rows * share / (1 - split.validation - split.test)),
        description=describe_declared(client.train.dataset),
    )


def _trained(
    message: Message,
    visit: "Visit",
    weights: Arrays | Paid[Arrays],
    loss: float | None,
    own: dict[str, Any],
) -> Message:
    name, rows = visit.client.name, visit.size()
    return messages.reply_to(message, name=name, weights=weights, rows=rows, loss=loss, **own)


def _held_out(visit: "Visit", rule: Floats | None = None) -> dict[str, Any]:
    splits = ["validation", "test"] if visit.instructions.validation_counts else ["test"]
    return {split: visit.count(split, rule) for split in splits}


def worker_for(instructions: Instructions) -> "Worker":
    return _open_worker(instructions.run, instructions.config, instructions.encoding)


@lru_cache(maxsize=1)
def _open_worker(run: str, config: str, encoding: str) -> "Worker":
    session, agreed = open_session(run, config), Encoding.from_dict(json.loads(encoding))
    if session.settings.privacy:
        from fl_fair.federation.client.private_worker import PrivateWorker

        return PrivateWorker(session, agreed)
    from fl_fair.federation.client.worker import Worker

    return Worker(session, agreed)


def _visit(message: Message, context: Context, instructions: Instructions) -> "Visit":
    worker = worker_for(instructions)
    return worker.visit(context.node_config, instructions, messages.arrays_of(message))
