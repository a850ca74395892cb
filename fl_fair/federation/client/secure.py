"""Secure sums at a client: one step around the ClientApp, which keeps back what is to be summed.

The reply leaves with an offer in the place of those values. They wait in the node's state, and
leave only under a mask. `privacy/secure_sum.py` is the protocol.
"""

import hashlib
import json
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np
from flwr.app import ConfigRecord, Context, Message

from fl_fair.core.errors import RunError
from fl_fair.core.packing import Arrays
from fl_fair.federation import messages
from fl_fair.federation.client.handlers import Handler
from fl_fair.federation.client.node import NAME, open_session
from fl_fair.federation.messages import Instructions, Reply, Request, Terms
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.secure_sum import Offer, Party, Trust, check_values, context_of, identity_of
from fl_fair.settings.run import Settings

TRUST = "trust"  # in a node's config, from a site's policy. Any other node has no lasting identity.
_PARTY, _KEPT = "fl-fair.party", "fl-fair.kept-back"  # in a node's state


def answer_securely(message: Message, context: Context, call_next: Handler) -> Message:
    """A Flower mod. It lies outside that of privacy=dp, and so masks what has its noise."""
    request, kind = messages.read_request(message), message.metadata.message_type
    instructions = request.instructions
    settings = open_session(instructions.run, instructions.config).settings
    if settings.secure == "none":
        return call_next(message, context)
    trust = cast(Trust, context.node_config.get(TRUST) or Trust())
    name = str(context.node_config.get(NAME, f"node {context.node_id}"))
    try:
        if kind == messages.MASK:
            reply = _mask(instructions, context, trust)
        elif kind == messages.OPEN:
            reply = _open(instructions, context)
        elif kind == messages.OWN_WEIGHTS:
            raise Refusal("Under secure sums, no model of a site's own leaves it.")
        else:
            _forget(context)
            if (answer := call_next(message, context)).has_error():
                return answer
            reply, kept = _split(answer, request, settings, context)
            if kept:
                _keep_back(kept, kind, request, settings, reply, context, trust)
    except Refusal as refusal:
        return messages.refusal(message, name, str(refusal))
    except OverflowError as flaw:
        raise RunError(str(flaw)) from None
    if kind in (messages.CONSENT, messages.DESCRIBE):
        peers = None if trust.peers is None else sorted(trust.peers)
        identity = identity_of(trust.key.public_key())
        reply.terms = Terms(reply.name or name, identity, peers, trust.min_sites)
    return Message(reply.to_records(), reply_to=message)


def _split(
    answer: Message, request: Request, settings: Settings, context: Context
) -> tuple[Reply, Arrays]:
    """The app's answer as what may leave, and what is to be summed."""
    try:
        reply = messages.read_reply(answer)
    except ValueError as flaw:  # such as NaN, which the coordinator can no longer see for itself
        raise RunError(str(flaw)) from None
    if settings.secure == "all":
        from fl_fair.federation.client.summed import split_reply  # It loads the analysis.

        kind = answer.metadata.message_type
        return split_reply(kind, reply, request.instructions, settings, context.node_config)
    public = replace(reply, weights=None, spent=messages.read_receipt(answer))
    return public, reply.weights or {}


def _keep_back(
    kept: Arrays,
    kind: str,
    request: Request,
    settings: Settings,
    reply: Reply,
    context: Context,
    trust: Trust,
) -> None:
    """Store the arrays, and give the reply their shapes and an offer in their place."""
    values = np.concatenate([kept[name].ravel() for name in sorted(kept)], dtype=np.float64)
    check_values(values)
    reply.kept = {name: kept[name].shape for name in sorted(kept)}
    run, number = request.instructions.run, request.instructions.round
    digest = _digest(_alike(request, settings), reply.kept)
    bound = context_of(run=run, round=number, purpose=kind, digest=digest)
    mean = kind == messages.TRAIN
    party, reply.offer = Party.begin(bound, trust, reply.name, (reply.rows or 0) if mean else 1)
    context.state[_PARTY] = ConfigRecord(asdict(party))
    # Under `all`, the values are rounded only as much as a sum of so many sites needs.
    sites = request.instructions.clients if settings.secure == "all" else 0
    context.state[_KEPT] = ConfigRecord({"values": values.tobytes(), "mean": mean, "sites": sites})


def _mask(instructions: Instructions, context: Context, trust: Trust) -> Reply:
    party, kept = _party(context), cast(Any, context.state[_KEPT])
    roster = [Offer(**offer) for offer in json.loads(instructions.roster)]
    values = np.frombuffer(kept["values"], np.float64)
    trust = replace(trust, min_sites=max(trust.min_sites, kept["sites"]))
    masked = party.mask(values, roster, instructions.attempt, trust, mean=kept["mean"])
    context.state[_PARTY] = ConfigRecord(asdict(party))
    return Reply(masked=masked)


def _open(instructions: Instructions, context: Context) -> Reply:
    seeds = _party(context).open(list(map(bytes.fromhex, instructions.boxes)))
    _forget(context)
    return Reply(seeds=seeds)


def _party(context: Context) -> Party:
    if _PARTY not in context.state:
        raise RunError("it has no sum under way, as after a restart")
    return Party(**cast(Any, context.state[_PARTY]))


def _forget(context: Context) -> None:
    for key in (_PARTY, _KEPT):
        context.state.pop(key, None)


def _alike(request: Request, settings: Settings) -> Request:
    """What every site must have been sent alike. Under `weights`, a method treats each apart."""
    return request if settings.secure == "all" else request._replace(instruction=b"", state=b"")


def _digest(request: Request, kept: object) -> str:
    arrays = sorted((request.arrays or {}).items())
    layout = [(name, array.dtype, tuple(array.shape), len(array.data)) for name, array in arrays]
    told = request.instructions, request.instruction, request.state
    digest = hashlib.sha256(repr((told, layout, kept)).encode())
    for _, array in arrays:
        digest.update(array.data)
    return digest.hexdigest()
