"""What a client does with each message. Under privacy=dp, `privacy` answers in its place."""

import json
import logging
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Message

from fl_fair.core.errors import FlFairError, InputError
from fl_fair.data.description import describe
from fl_fair.data.encoding import Encoding
from fl_fair.federation import messages
from fl_fair.federation.client.node import DATA_PATH, HISTOGRAMS, open_session
from fl_fair.federation.messages import Instructions, Introduction, Reply, Request
from fl_fair.tables.source import CellError

if TYPE_CHECKING:
    from fl_fair.federation.client.worker import Worker

Handler = Callable[[Message, Context], Message]


def answer(message: Message, context: Context) -> Message:
    request, kind = messages.read_request(message), message.metadata.message_type
    reply = _reply(kind, request, context.node_config)
    return Message(reply.to_records(), reply_to=message)


def _reply(kind: str, request: Request, node_config: Mapping[str, Any]) -> Reply:
    instructions = request.instructions
    if kind == messages.DESCRIBE:
        session = open_session(instructions.run, instructions.config)
        rows = session.rows(node_config)
        histograms = session.settings.numbers == "bins" and node_config.get(HISTOGRAMS, True)
        introduction = Introduction(
            name=rows.name,
            training_rows=len(rows.train),
            test_rows=len(rows.test),
            description=describe(rows, histograms=histograms),
        )
        return Reply(introduction=introduction)
    client = worker_for(instructions).client(node_config, request)
    client.hook("prepare")
    match kind:
        case messages.TRAIN:
            return client.train()
        case messages.EVALUATE | messages.AUDIT:
            return client.evaluate()
        case messages.TRAINING_COUNTS:
            return client.count_training_rows()
        case messages.SCORE_COUNTS:
            return client.count_scores()
        case messages.APPLY_RULE:
            return client.apply_rule()
        case messages.RANKS:
            return client.rank()
        case messages.OWN_WEIGHTS:
            return client.own_weights()
    raise InputError(f"This run has no use for the message {kind}.")


def report_failures(message: Message, context: Context, call_next: Handler) -> Message:
    """A Flower mod that answers an exception with a reason that is safe to send.

    Flower would send the exception's own text, which can quote a site's rows.
    """
    try:
        return call_next(message, context)
    except Exception as error:
        foreseen = isinstance(error, FlFairError)
        reason = str(error) if foreseen else f"{type(error).__name__}: {error}"
        if DATA_PATH in context.node_config:
            logging.getLogger("flwr").error("%s", reason, exc_info=not foreseen)
            if isinstance(error, CellError):
                reason = error.without_values
            elif not foreseen:
                reason = f"{type(error).__name__}; the node's own log has the details"
        return messages.error_reply(message, reason, bad_input=isinstance(error, InputError))


def worker_for(instructions: Instructions) -> "Worker":
    return _open_worker(instructions.run, instructions.config, instructions.encoding)


@lru_cache(maxsize=1)
def _open_worker(run: str, config: str, encoding: str) -> "Worker":
    # Here, as a deployed client starts anew for each message, and an introduction needs no torch.
    from fl_fair.federation.client.worker import Worker

    return Worker(open_session(run, config), Encoding.from_dict(json.loads(encoding)))
