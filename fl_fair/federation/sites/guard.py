"""Holds every message to a site's policy before the client sees it, and logs what is sent.

Most breaches are refused at a run's first message, and no site spends privacy until all have
accepted. The sizes of the parts, the groups and the model, and the number of messages, can only be
checked later, though always before the reply leaves. What other sites have sent by then is spent.
"""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict

from fl_fair.core.errors import InputError
from fl_fair.core.limits import check_size
from fl_fair.core.names import listed
from fl_fair.core.storage import make_folder
from fl_fair.core.version import __version__
from fl_fair.data.clients import data_source
from fl_fair.data.encoding import Encoding
from fl_fair.data.rows import ClientRows, Rows
from fl_fair.federation import messages
from fl_fair.federation.client import node
from fl_fair.federation.client.privacy import open_ledger
from fl_fair.federation.client.secure import TRUST
from fl_fair.federation.messages import Instructions, Request
from fl_fair.federation.sites.credentials import trust_of
from fl_fair.federation.sites.sent_log import SentLog
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.policy import (
    COLUMN_KEYS,
    COUNTS,
    HISTOGRAMS,
    PERSONAL_WEIGHTS,
    REPORTS,
    SCORE_BINS,
    WEIGHTS,
    Policy,
)
from fl_fair.settings.run import Settings
from fl_fair.tables.header import column_key

SITE_REPORTS = "reports"  # in its folder
_RUNS_AT_ONCE = 8
_OPENING = (messages.CONSENT, messages.DESCRIBE)
# What the reply to each message holds. A message that is not here is refused.
_KINDS = {
    **dict.fromkeys(_OPENING, COUNTS),
    messages.TRAINING_COUNTS: COUNTS,
    messages.EVALUATE: COUNTS,
    messages.AUDIT: COUNTS,
    **dict.fromkeys((messages.TRAIN, *messages.SUMMING), WEIGHTS),
    messages.SCORE_COUNTS: SCORE_BINS,
    messages.APPLY_RULE: SCORE_BINS,
    messages.OWN_WEIGHTS: PERSONAL_WEIGHTS,
}


class Guard:
    """Stands in for the ClientApp. `on_entry` sees each entry of the log."""

    def __init__(
        self,
        policy: Policy,
        app: Callable[[Message, Context], Message],
        on_entry: Callable[[dict[str, Any]], object],
        *,
        reports: bool = True,
    ) -> None:
        self._policy, self._app, self._on_entry = policy, app, on_entry
        make_folder(policy.folder, private=True)
        self.log = SentLog(policy.folder)
        own: dict[str, Any] = {
            TRUST: trust_of(policy),
            node.REPORTS: str(policy.folder / SITE_REPORTS) if reports else "",
        }
        self._node_config = node_config(policy) | own
        # By Flower's id of a run: what waits for a secure sum. It never leaves this process.
        self._state = lru_cache(maxsize=_RUNS_AT_ONCE)(lambda run: RecordDict())
        # By Flower's id of a run: the token and the config with which it was admitted.
        self._admitted: dict[int, tuple[str, str]] = {}
        self.ledger = Path(self._node_config[node.LEDGER])
        if policy.epsilon is not None:
            self.log.check_ledger(self.ledger)

    def __call__(self, message: Message, context: Context) -> Message:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        entry: dict[str, Any] = {"time": time, "message": message.metadata.message_type}
        try:
            if (version := messages.version_of(message)) != __version__:
                found = f"version {version}" if version else "another app or an older version"
                raise Refusal(f"It runs fl-fair {__version__}, and this run is from {found}.")
            request = messages.read_request(message)
            instructions = request.instructions
            entry |= {"run": instructions.run, "round": instructions.round}
            entry["request"] = _digest(request)
            reply = self._answer(message, request, context, entry)
        except Exception as error:  # The server may send anything.
            known = isinstance(error, InputError)
            if not known:
                logging.getLogger(__name__).exception("A message cannot be checked.")
            reason = str(error) if known else "The message is malformed."
            reply = messages.refusal(message, self._policy.name, reason)
        if reply.has_error():
            entry["error"] = str(messages.read_error(reply))
        else:
            entry["sent"] = _shown(reply)
        self.log.append(entry)
        self._on_entry(entry)
        return reply

    def _answer(
        self, message: Message, request: Request, context: Context, entry: dict[str, Any]
    ) -> Message:
        """The reply. In a private run, the log's `entry` gains what the ledger holds by then."""
        policy, kind = self._policy, message.metadata.message_type
        instructions = request.instructions
        session = node.open_session(instructions.run, instructions.config)
        settings, run = session.settings, (instructions.run, instructions.config)
        if context.run_id not in self._admitted:
            policy.check_settings(settings)  # first, since the others build what the config names
            _check_columns(policy, settings)
            _check_method(policy, settings)
        if self._admitted.setdefault(context.run_id, run) != run:
            raise Refusal("The run's settings have changed since it began.")
        if kind not in _KINDS:
            raise Refusal(f"It answers no message of the type {kind!r}.")
        policy.check_kind(_KINDS[kind], f"the message {kind}")
        if kind not in (*_OPENING, *messages.SUMMING):  # Those steps follow a reply that counts.
            _check_size(policy, settings, request)
            answered = self.log.answered[instructions.run, kind] | {entry["request"]}
            if len(answered) > policy.max_rounds:
                raise Refusal(
                    f"It has answered {kind} for this run as often as its policy's max_rounds "
                    f"allows, which is {policy.max_rounds}."
                )
        with ExitStack() as stack:
            if policy.epsilon is not None:
                self.log.check_ledger(self.ledger)
            if settings.privacy:
                ledger = open_ledger(session, self._node_config, instructions)
                ledger.total()  # makes the folder, or says why it cannot
                # Another site's process may hold the same rows, and spend at the same moment.
                stack.enter_context(filelock.FileLock(ledger.folder / ".policy.lock"))
                policy.check_budget(ledger)
            state = self._state(context.run_id)
            own = Context(context.run_id, context.node_id, self._node_config, state, {})
            reply = self._app(message, own)
            if settings.privacy:
                entry["ledger"] = str(self.ledger)
                entry |= {"account": ledger.run, "releases": ledger.releases()}
        if not reply.has_error():
            if messages.holds_method_parts(reply):
                policy.check_kind(REPORTS, "the run's method")
            if not settings.privacy:
                _check_min_count(policy, settings, instructions, session.rows(self._node_config))
        return reply


def node_config(policy: Policy) -> dict[str, Any]:
    """What tells the client its rows. The server has no say in any of it."""
    sends = {node.HISTOGRAMS: HISTOGRAMS in policy.send}
    if policy.partition is not None:
        own = dict(zip((node.PARTITION_ID, node.NUM_PARTITIONS), policy.partition, strict=True))
        return own | sends | {node.LEDGER: str(policy.ledger or policy.folder / "ledgers")}
    assert policy.data is not None
    return sends | {
        node.DATA_PATH: str(policy.data),
        node.NAME: policy.name,
        node.LEDGER: str(policy.ledger or node.usual_ledger(policy.data)),
        node.ALLOWED: {key: policy.columns(key) for key in COLUMN_KEYS},
    }


def _check_columns(policy: Policy, settings: Settings) -> None:
    """The columns that the config names. `load_site` checks those that it takes from the header."""
    roles = data_source(settings.data).roles()
    if roles.min_count < policy.min_count:
        raise Refusal(
            f"The run has data.min_count={roles.min_count}, and its policy needs at least "
            f"{policy.min_count}."
        )
    label, sensitive = roles.conventions.label, roles.conventions.sensitive
    inputs = [name for name in roles.features or () if name not in (label, *sensitive)]
    for key, named in {"labels": [label], "groups": sensitive, "inputs": inputs}.items():
        if (allowed := policy.columns(key)) is not None:
            keys = set(map(column_key, allowed))
            if forbidden := [name for name in named if column_key(name) not in keys]:
                raise Refusal(
                    f"Its policy does not have {listed(forbidden)} among its {key}, which are "
                    f"{listed(allowed)}."
                )


def _check_method(policy: Policy, settings: Settings) -> None:
    """So that a method whose replies would be refused does not get as far as the first round."""
    if {REPORTS, PERSONAL_WEIGHTS} <= set(policy.send) and settings.secure == "none":
        return
    from fl_fair.federation.strategy import build_choice
    from fl_fair.federation.summable import refuse_unsummable
    from fl_fair.training.method import Method, overrides

    refuse_unsummable(settings, method := build_choice(settings))
    if isinstance(method, Method):
        if overrides(method, "report", "after_training"):
            policy.check_kind(REPORTS, type(method).__name__)
        if overrides(method, "prepare"):
            policy.check_kind(PERSONAL_WEIGHTS, type(method).__name__)


def _check_size(policy: Policy, settings: Settings, request: Request) -> None:
    """The server writes the encoding, and with it the sizes of the model and of the counts."""
    encoding = Encoding.from_dict(json.loads(request.instructions.encoding))
    if encoding.shapes is not None:
        raise Refusal("The encoding is that of a torch Dataset, and a site holds a table.")
    check_size(groups=len(encoding.groups), classes=len(encoding.classes))
    policy.check_model(settings, inputs=encoding.width, classes=len(encoding.classes))
    policy.check_weights(sum(prod(array.shape) for array in (request.arrays or {}).values()))


def _check_min_count(
    policy: Policy, settings: Settings, instructions: Instructions, client: ClientRows
) -> None:
    """Exact counts of a small part, or of a small group in it, would tell of single people."""
    parts = {"training": client.train, "validation": client.validation, "test": client.test}
    parts = {part: rows.of_distinct_people() for part, rows in parts.items()}
    if any(0 < len(rows) < policy.min_count for rows in parts.values()):
        raise Refusal(
            "The run's split leaves fewer rows in a part than its policy's min_count, "
            f"which is {policy.min_count}. Change split.validation or split.test."
        )
    names, groups = client.train.dataset.group_names, client.train.dataset.groups
    sizes = {
        part: np.bincount(groups[rows.index] + 1, minlength=len(names) + 1)[1:]  # -1 is no group
        for part, rows in parts.items()
    }
    if not (settings.training.validates or settings.postprocess or instructions.validation_counts):
        # They are not counted then, but a group that only they hold would still be named.
        sizes["validation"][sizes["training"] + sizes["test"] > 0] = 0
    for part, rows in sizes.items():
        if small := [names[at] for at in np.flatnonzero((rows > 0) & (rows < policy.min_count))]:
            logging.getLogger(__name__).warning("Too few %s rows are of %s.", part, listed(small))
            raise Refusal(
                f"A group has fewer {part} rows than its policy's min_count, which is "
                f"{policy.min_count}. Use wider groups, another split, or privacy=dp. Or the site "
                "can write `min_count: 1`, and so let its counts tell of single people."
            )
    if (strata := client.test.dataset.strata) is not None:
        cells = (groups * (strata.max() + 1) + strata)[client.test.index]
        split = (Rows(client.test.dataset, client.test.index[cells == at]) for at in set(cells))
        if any(len(own.of_distinct_people()) < policy.min_count for own in split):
            raise Refusal(
                "A group has fewer test rows in a stratum than its policy's min_count, which is "
                f"{policy.min_count}. Give fewer columns in data.control, or wider data.bands."
            )


def _digest(request: Request) -> str:
    chosen = repr((request.instructions, request.instruction, request.state)).encode()
    return _fingerprint(chosen, *(array.data for array in (request.arrays or {}).values()))


def _fingerprint(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def _shown(reply: Message) -> dict[str, Any]:
    """Everything in a reply, as plain data. Weights and other bytes are given by their size."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return {"bytes": len(value), "digest": _fingerprint(value)}
        return json.loads(value) if isinstance(value, str) and _is_json(value) else value

    shown: dict[str, Any] = {}
    for name, record in reply.content.items():
        if isinstance(record, ArrayRecord):
            digest = _fingerprint(*(array.data for array in record.values()))
            shapes = {key: list(array.shape) for key, array in record.items()}
            shown[name] = {"shapes": shapes, "digest": digest}
        else:
            shown[name] = {key: plain(value) for key, value in record.items()}
    return shown


def _is_json(text: str) -> bool:
    return text.startswith('{"') and text.endswith("}")
