"""privacy=dp at a client: one step around the ClientApp, which all that leaves must pass.

In a private run no message reaches the usual handlers. Each reply is built here, of public names
and of what the client's ledger has paid for, and a type of message that is not named here is
refused. The client checks everything for itself, since it need not trust the server.
"""

import hashlib
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Context, Message

from fl_fair.core.errors import FlFairError
from fl_fair.core.packing import Arrays
from fl_fair.counts.laplace import discrete_laplace
from fl_fair.data.declared import describe_declared
from fl_fair.data.rows import ClientRows
from fl_fair.federation import messages
from fl_fair.federation.client.handlers import Handler
from fl_fair.federation.client.node import (
    DATA_PATH,
    NAME,
    PARTITION_ID,
    Session,
    open_session,
    own_ledger,
)
from fl_fair.federation.messages import Instructions, Introduction, Reply, Request
from fl_fair.privacy.accounting import Guarantee
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.ledger import Ledger, NoAccount
from fl_fair.privacy.left_out import LeftOut
from fl_fair.privacy.plan import left_out_cost, size_cost
from fl_fair.settings.run import Settings

_log = logging.getLogger(__name__)


def answer_privately(message: Message, context: Context, call_next: Handler) -> Message:
    """A Flower mod. Of an error, only a refusal's reason leaves: any other could tell of a row."""
    request = messages.read_request(message)
    session = open_session(request.instructions.run, request.instructions.config)
    if session.settings.privacy is None:
        return call_next(message, context)
    try:
        reply = _reply(message.metadata.message_type, request, session, context.node_config)
        return Message(reply.to_records(), reply_to=message)
    except Refusal as refusal:
        if DATA_PATH in context.node_config:
            _log.error("%s", refusal)
        bad_input = not isinstance(refusal, NoAccount)
        return messages.error_reply(message, str(refusal), bad_input=bad_input)
    except Exception as error:
        _log.error("%s", error, exc_info=not isinstance(error, FlFairError))
        reason = "it failed, and under privacy=dp the cause stays in the node's own log"
        return messages.error_reply(message, reason, bad_input=False)


def _reply(kind: str, request: Request, session: Session, node_config: Mapping[str, Any]) -> Reply:
    rows = session.rows(node_config)
    if kind == messages.CONSENT:  # The settings and the columns have passed every check.
        return Reply(spent=Guarantee(0.0, 0.0))
    ledger = open_ledger(session, node_config, request.instructions)
    if kind == messages.DESCRIBE:
        if not request.instructions.begun:
            _open_account(ledger)
        introduction = _introduction(rows, session.settings, _noisy_size(ledger, rows))
        left_out = _noisy_left_out(ledger, rows)
        return Reply(introduction=introduction, left_out=left_out, spent=ledger.spent())
    from fl_fair.federation.client.private_client import PrivateClient  # It needs torch.

    client = PrivateClient(session, node_config, request, ledger)
    match kind:
        case messages.TRAIN:
            reply = client.train(_noisy_size(ledger, rows))
        case messages.EVALUATE:
            reply = client.evaluate()
        case messages.SCORE_COUNTS:
            reply = client.count_scores()
        case messages.APPLY_RULE:
            reply = client.apply_rule()
        case _:
            raise Refusal(f"This run's privacy budget has no share for the message {kind}.")
    reply.spent = ledger.spent()
    return reply


def open_ledger(
    session: Session, node_config: Mapping[str, Any], instructions: Instructions
) -> Ledger:
    """The node's account of a private run. A site keeps it where the server has no say."""
    privacy = session.settings.privacy
    assert privacy is not None
    if DATA_PATH in node_config and privacy.seeded:
        raise Refusal("A site does not take privacy.seeded=true, which protects nobody.")
    folder = own_ledger(node_config) or Path(instructions.ledgers, str(node_config[PARTITION_ID]))
    split = ""
    if secret := session.split_secret(node_config):
        name = node_config.get(NAME, Path(str(node_config[DATA_PATH])).name)
        split = hashlib.sha256(f"{secret} {name}".encode()).hexdigest()[:16]
    return Ledger(folder, instructions.account, privacy, session.settings.config, split)


def _open_account(ledger: Ledger) -> None:
    """Start a private run's account, and tell the site what its rows have spent in other runs."""
    if ledger.open() and (earlier := ledger.total()).epsilon:
        _log.warning(
            "Earlier runs have spent ε = %.4g and δ = %.2g of these rows. This one adds up to "
            "ε = %g. The ledgers are in %s.",
            *(*earlier, ledger.privacy.epsilon, ledger.folder),
        )


def _introduction(client: ClientRows, settings: Settings, rows: int) -> Introduction:
    """What follows from the settings, the schema and the noisy number of training rows."""
    split = settings.split
    share = split.validation if settings.evaluate_on == "validation" else split.test
    dealt = {"dealt": client.dealt} if client.dealt else {}
    return Introduction(
        name=client.name,
        training_rows=rows,
        test_rows=math.ceil(rows * share / (1 - split.validation - split.test)),
        description=describe_declared(client.train.dataset) | dealt,
    )


def _noisy_size(ledger: Ledger, client: ClientRows) -> int:
    """The number of training rows, with noise that is drawn once for the whole run."""
    cost = size_cost(ledger.privacy)

    def release() -> Arrays:
        noise = discrete_laplace(cost.epsilon, (1,), ledger.seed(client.name, cost))
        return {"rows": np.maximum(len(client.train) + noise, 1)}

    return int(ledger.pay(cost, "", release)["rows"][0])


def _noisy_left_out(ledger: Ledger, client: ClientRows) -> LeftOut | None:
    """The numbers of rows that the schema leaves out, with noise that is drawn once."""
    if (exact := client.left_out) is None:
        return None
    cost = left_out_cost(ledger.privacy)

    def release() -> Arrays:
        cells = np.array(list(exact.values()), dtype=np.int64)
        seed = ledger.seed(client.name, cost)
        return {"cells": cells + discrete_laplace(cost.epsilon, cells.shape, seed)}

    return dict(zip(exact, ledger.pay(cost, "", release)["cells"].tolist(), strict=True))
