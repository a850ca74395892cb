"""What the server and a client say to each other, and how that is laid out in Flower's records.

A `Request` holds the weights and the `Instructions`. A `Reply` holds the client's name, and:

| Message | Reply |
| --- | --- |
| `query.consent`, before a private run | nothing, unless the client refuses the run |
| `query.describe` | its numbers of rows, and aggregates of its training rows |
| `query.training_counts` | the counts of its training rows |
| `train` | its weights, and its number of training rows |
| `evaluate` | the counts of its test rows and its validation loss; on request, its other counts |
| `query.score_counts` | the counts by score bin of the rows that a rule is fitted or priced on |
| `query.apply_rule`, with its own part of the rule | the counts of its test rows under the rule |
| `query.ranks`, in a simulation | its test rows in fine bins of the score, and their loss |
| `query.audit`, under federation.secure=all | as for `evaluate`, with its own audit's findings |
| `query.own_weights` | the weights in which its fine-tuned or prepared model differs |
| `query.mask`, with a roster of offers | under secure sums, what it kept back from its last reply |
| `query.open`, with boxes | the seeds that open that sum |

Counts travel in a `ConfigRecord`, because strategies average whatever is in a `MetricRecord`.
"""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Error,
    Message,
    Metadata,
    MetricRecord,
    RecordDict,
)
from numpy.typing import NDArray

from fl_fair.core.arrays import Floats
from fl_fair.core.errors import InputError, RunError
from fl_fair.core.names import Name, as_name
from fl_fair.core.packing import Arrays
from fl_fair.core.validation import convert
from fl_fair.core.version import __version__
from fl_fair.counts.laplace import check_epsilon
from fl_fair.federation.array_records import check_finite, values_of, weights_record
from fl_fair.federation.flower_internals import fill_message, make_message, readdressed
from fl_fair.privacy.accounting import Guarantee
from fl_fair.privacy.left_out import LeftOut
from fl_fair.privacy.secure_sum import Masked, Offer

CONSENT = "query.consent"
DESCRIBE = "query.describe"
TRAINING_COUNTS = "query.training_counts"
TRAIN = "train"
EVALUATE = "evaluate"
SCORE_COUNTS = "query.score_counts"
APPLY_RULE = "query.apply_rule"
OWN_WEIGHTS = "query.own_weights"
RANKS = "query.ranks"
AUDIT = "query.audit"
MASK, OPEN = SUMMING = "query.mask", "query.open"
QUERIES = (
    *(CONSENT, DESCRIBE, TRAINING_COUNTS, SCORE_COUNTS, APPLY_RULE, OWN_WEIGHTS, RANKS),
    *(AUDIT, *SUMMING),
)

RECEIPT = "fl-fair.spent"
_PREFIX = "fl-fair."
_SENDER = "fl-fair.sender"
_METHOD = "fl-fair.method"
_LEFT_OUT = "fl-fair.left-out"
_LOSS = "fl-fair.validation-loss"
_TEST_LOSS = "fl-fair.test-loss"
_SUM, _MASKED = "fl-fair.sum", "fl-fair.masked"
_TABLES = {
    "train": "fl-fair.training-counts",
    "validation": "fl-fair.validation-counts",
    "test": "fl-fair.counts",
    "scores": "fl-fair.score-counts",
    "ranks": "fl-fair.ranks",
}
# Keys that Flower's own strategies write or read.
_ROUND, _PROXIMAL_MU = "server-round", "proximal-mu"
_EXAMPLES, _TRAINING_LOSS = "num-examples", "train_loss"
# Flower's own error codes are small numbers.
_FAILED, _BAD_INPUT, _REFUSED = 1001, 1002, 1003
# Far above any client's rows, and low enough that no sum of cells overflows.
_LARGEST_COUNT = 2**40


@dataclass(frozen=True, kw_only=True)
class Instructions:
    """What the server tells all clients. The JSON stays text, as the key to a client's caches."""

    run: str  # a token that no other run shares
    config: str
    version: str = __version__
    encoding: str = ""
    round: int = 0
    proximal_mu: float = 0.0
    reweighing: tuple[float, ...] = ()  # factors in the loss by [group, label], flattened
    class_shares: tuple[float, ...] = ()  # of all training rows, once logits are adjusted for them
    frozen: str = ""  # a fingerprint of the weights that are not sent
    method: bool = False  # whether a method's client half is to run
    clients: int = 0  # how many take part
    without_report: bool = False  # whether its hook `report` is to be left out
    training_counts: bool = False
    validation_counts: bool = False
    rule: str = ""  # the client's own chances, by [group, signal, decision]
    # Under privacy=dp: the run's id in ledgers, which outlasts a resume, the folder for those of
    # simulated clients, and whether every client must have an account by now.
    account: str = ""
    ledgers: str = ""
    begun: bool = False
    # The steps of a secure sum: the offers as JSON, and then this client's boxes in hexadecimal.
    roster: str = ""
    attempt: int = 0
    boxes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()  # whose moments and histograms are to be summed

    @property
    def counted_splits(self) -> list[str]:
        """Those whose counts an evaluation gives."""
        wanted = {"train": self.training_counts, "validation": self.validation_counts, "test": True}
        return [split for split in wanted if wanted[split]]

    def to_record(self) -> ConfigRecord:
        record = ConfigRecord()
        for name, value in vars(self).items():
            if value:
                key = {"round": _ROUND, "proximal_mu": _PROXIMAL_MU}.get(name, _PREFIX + name)
                record[key] = list(value) if isinstance(value, tuple) else value
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Instructions":
        values = dict(record)
        known = {"round": values.pop(_ROUND, 0), "proximal_mu": values.pop(_PROXIMAL_MU, 0.0)}
        for key, value in values.items():
            if not key.startswith(_PREFIX):
                # To ignore it would silently run another algorithm, or drop a privacy guarantee.
                raise InputError(
                    f"The strategy sends clients the setting {key!r}, which fl-fair's client does "
                    "not implement. Use it in a Flower app of your own, inside FairnessMonitor."
                )
            known[key.removeprefix(_PREFIX)] = tuple(value) if isinstance(value, list) else value
        instructions = cls(**known)
        for name, usual in vars(cls(run="", config="")).items():
            # A whole number may stand for a float, but true may stand for no number.
            kinds = (int, float) if type(usual) is float else type(usual)
            value = getattr(instructions, name)
            if not isinstance(value, kinds) or isinstance(value, bool) != isinstance(usual, bool):
                raise InputError(f"The message's {name} is no {type(usual).__name__}.")
        return instructions


class Request(NamedTuple):
    """What one client is sent. A method adds the last three."""

    instructions: Instructions
    arrays: ArrayRecord | None = None  # the shared weights
    instruction: bytes = b""  # what the method's server half says to this client
    state: bytes = b""  # what its client half has kept
    own_weights: Arrays | None = None  # which take the place of shared ones

    def to_records(self) -> RecordDict:
        content = RecordDict({"config": self.instructions.to_record()})
        if self.arrays is not None and self.own_weights:
            content["arrays"] = ArrayRecord({**self.arrays, **weights_record(self.own_weights)})
        elif self.arrays is not None:
            content["arrays"] = self.arrays
        if self.instruction or self.state:
            content[_METHOD] = ConfigRecord({"instruction": self.instruction, "state": self.state})
        return content

    @classmethod
    def from_records(cls, content: RecordDict) -> "Request":
        records: dict[str, Any] = dict(content.config_records)
        method = records.pop(_METHOD, {})
        values = {key: value for record in records.values() for key, value in record.items()}
        instruction, state = method.get("instruction", b""), method.get("state", b"")
        return cls(Instructions.from_record(values), _only_arrays(content), instruction, state)


@dataclass(frozen=True, kw_only=True)
class Introduction:
    """A client's answer to `query.describe`, by which it is also known again."""

    name: str
    training_rows: int
    test_rows: int
    description: dict[str, Any]

    @classmethod
    def from_json(cls, text: str) -> "Introduction":
        result = cls(**json.loads(text, object_hook=_with_shared_names))
        sizes = (result.training_rows, result.test_rows)
        if not isinstance(result.name, str) or not all(type(n) is int and n >= 0 for n in sizes):
            raise ValueError("its name or its numbers of rows are malformed")
        return result


@dataclass(frozen=True)
class Terms:
    """With whom a site will sum. It enforces them itself, and states them so as not to be asked."""

    name: str
    identity: str
    peers: list[str] | None
    min_sites: int


@dataclass(slots=True, kw_only=True)
class Reply:
    """All that can leave a client, apart from an error."""

    name: str = ""
    introduction: Introduction | None = None
    weights: Arrays | None = None
    rows: float | None = None  # that it trained or was evaluated on
    training_loss: float | None = None
    validation_loss: tuple[float, int] | None = None  # the mean, and the number of rows
    test_loss: float | None = None  # the sum
    # For "train", "validation" and "test" by [group, label, prediction], and for "scores" by
    # [group, label, signal]. The server names and joins them, which is faster for many clients.
    counts: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    variances: dict[str, Floats] = field(default_factory=dict)  # `squares` and `clustered`
    groups: tuple[Name, ...] = ()
    classes: tuple[Name, ...] = ()
    report: bytes = b""  # of a method's client half
    state: bytes | None = None  # of that half, if it has changed
    # Under privacy=dp: each table's noise, the rows that the schema lacks, and the ledger's total.
    epsilons: dict[str, float] = field(default_factory=dict)
    left_out: LeftOut | None = None
    spent: Guarantee | None = None
    # Under secure sums: a site's terms with its first reply, and its part in the three steps.
    terms: Terms | None = None
    kept: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shapes behind the offer
    offer: Offer | None = None
    masked: Masked | None = None
    seeds: list[bytes] = field(default_factory=list)

    def to_records(self) -> RecordDict:
        content = RecordDict()
        if self.introduction is not None:
            text = json.dumps(vars(self.introduction), allow_nan=False)
            content[_SENDER] = ConfigRecord({"json": text})
        elif self.name:
            content[_SENDER] = ConfigRecord({"name": self.name})
        if self.weights is not None:
            content["arrays"] = weights_record(self.weights)
        if self.rows is not None:
            content["metrics"] = metrics = MetricRecord({_EXAMPLES: self.rows})
            if self.training_loss is not None:
                metrics[_TRAINING_LOSS] = self.training_loss
        if self.validation_loss is not None:
            mean, rows = self.validation_loss
            content[_LOSS] = ConfigRecord({"mean": mean, "rows": rows})
        if self.test_loss is not None:
            content[_TEST_LOSS] = ConfigRecord({"sum": self.test_loss})
        for part, cells in self.counts.items():
            table = {"groups": self.groups, "classes": self.classes, "array": cells.tolist()}
            if part in self.variances:
                table["variances"] = self.variances[part].tolist()
            noise = {"epsilon": self.epsilons[part]} if part in self.epsilons else {}
            text = json.dumps(table | noise, separators=(",", ":"))
            content[_TABLES[part]] = ConfigRecord({"json": text})
        if self.report or self.state is not None:
            content[_METHOD] = method = ConfigRecord({"report": self.report})
            if self.state is not None:
                method["state"] = self.state
        if self.left_out is not None:
            content[_LEFT_OUT] = ConfigRecord({"json": json.dumps(self.left_out)})
        if self.spent is not None:
            content[RECEIPT] = ConfigRecord(self.spent._asdict())
        self._write_sum(content)
        return content

    @classmethod
    def from_records(cls, content: RecordDict) -> "Reply":
        """Raises ValueError, TypeError or LookupError on whatever a sound client never sends."""
        records: dict[str, Any] = dict(content)
        sender, method = records.get(_SENDER, {}), records.get(_METHOD, {})
        reply = cls(
            name=str(sender.get("name", "")),
            report=method.get("report", b""),
            state=method.get("state"),
        )
        if "json" in sender:
            reply.introduction = Introduction.from_json(sender["json"])
            reply.name = reply.introduction.name
        if _SUM in records:
            reply._read_sum(json.loads(records[_SUM]["json"]), records.pop(_MASKED, None))
        if (arrays := _only_arrays(records)) is not None:
            reply.weights = {name: values_of(array) for name, array in arrays.items()}
            check_finite(reply.weights.values())
        if "metrics" in records:
            reply.rows = _amount(records["metrics"][_EXAMPLES], "number of rows")
            reply.training_loss = records["metrics"].get(_TRAINING_LOSS)
        if (loss := records.get(_LOSS)) is not None:
            mean, rows = _amount(loss["mean"], "loss"), _amount(loss["rows"], "number of rows")
            reply.validation_loss = mean, int(rows)
        if _TEST_LOSS in records:
            reply.test_loss = float(records[_TEST_LOSS]["sum"])
        for part, key in _TABLES.items():
            if key in records:
                reply._read_table(part, json.loads(records[key]["json"]))
        if _LEFT_OUT in records:
            pairs = dict(json.loads(records[_LEFT_OUT]["json"])).items()
            reply.left_out = {column: (int(one), int(other)) for column, (one, other) in pairs}
        return reply

    def _write_sum(self, content: RecordDict) -> None:
        plain: dict[str, Any] = {}
        if self.terms is not None:
            plain["terms"] = asdict(self.terms)
        if self.offer is not None:
            plain |= {"offer": asdict(self.offer), "kept": list(self.kept.items())}
        if self.masked is not None:
            plain["boxes"] = [box.hex() for box in self.masked.boxes]
            content[_MASKED] = weights_record({"words": self.masked.words})
        if self.seeds:
            plain["seeds"] = [seed.hex() for seed in self.seeds]
        if plain:
            content[_SUM] = ConfigRecord({"json": json.dumps(plain)})

    def _read_sum(self, plain: dict[str, Any], masked: ArrayRecord | None) -> None:
        if "terms" in plain:
            self.terms = convert(Terms, plain["terms"], key="terms")
        if "offer" in plain:
            self.offer = Offer(**plain["offer"])
            self.kept = {name: tuple(map(int, shape)) for name, shape in plain["kept"]}
        if masked is not None:
            words = values_of(masked["words"]).astype(np.uint64, casting="equiv", copy=False)
            self.masked = Masked(words, list(map(bytes.fromhex, plain["boxes"])))
        self.seeds = list(map(bytes.fromhex, plain.get("seeds", ())))

    def _read_table(self, part: str, table: dict[str, Any]) -> None:
        cells, least = np.array(table["array"]), 0
        if "epsilon" in table:
            check_epsilon(table["epsilon"])
            self.epsilons[part], least = float(table["epsilon"]), -_LARGEST_COUNT
        if cells.dtype.kind != "i" or cells.min() < least or cells.max() > _LARGEST_COUNT:
            raise ValueError("its counts are negative, or are not whole numbers of rows")
        self.counts[part] = cells
        if "variances" in table:
            self.variances[part] = found = np.array(table["variances"], dtype=np.float64)
            if (
                found.shape != (2, *cells.shape)
                or not (np.isfinite(found) & (found >= cells)).all()
            ):
                raise ValueError("the variances of its counts do not fit them")
        self.groups = tuple(map(as_name, table["groups"]))
        self.classes = tuple(map(as_name, table["classes"]))


class LazyMessage(Message):
    """A message whose records are built only once somebody reads its `content`.

    Building and reading them takes several times as long as a small client's training, and within
    one process nobody needs them but Flower's own strategies.
    """

    _NOT_BUILT = RecordDict()

    def __init__(self, body: Request | Reply, metadata: Metadata) -> None:
        fill_message(self, self._NOT_BUILT, metadata)
        self.body: Request | Reply | None = body

    @property
    def content(self) -> RecordDict:
        if self.body is not None:
            self.content = self.body.to_records()
        return self._records

    @content.setter
    def content(self, records: RecordDict) -> None:
        self._records, self.body = records, None


def serialisable(message: Message) -> Message:
    """The message as Flower's own class, which is all that can go to another process."""
    if isinstance(message, LazyMessage):
        return make_message(message.metadata, message.content)
    return message


def request_messages(kind: str, requests: Mapping[int, Request]) -> list[Message]:
    """A message for each node, with its own request."""
    usual = Message(RecordDict(), 0, kind).metadata
    return [
        LazyMessage(request, readdressed(usual, usual.src_node_id, node))
        for node, request in requests.items()
    ]


def requests_for(nodes: Iterable[int], kind: str, request: Request) -> list[Message]:
    return request_messages(kind, dict.fromkeys(nodes, request))


def reply_in_process(message: Message, reply: Reply) -> Message:
    asked = message.metadata
    metadata = readdressed(asked, asked.dst_node_id, asked.src_node_id, asked.message_id)
    return LazyMessage(reply, metadata)


def read_request(message: Message) -> Request:
    if isinstance(message, LazyMessage) and isinstance(message.body, Request):
        return message.body
    return Request.from_records(message.content)


def read_reply(message: Message) -> Reply:
    if isinstance(message, LazyMessage) and isinstance(message.body, Reply):
        return message.body
    return Reply.from_records(message.content)


def read_receipt(reply: Message) -> Guarantee | None:
    """What a client says it has spent, even if the rest of its reply is unusable."""
    record: Any = reply.content.get(RECEIPT) if reply.has_content() else None
    return None if record is None else Guarantee(**record)


def holds_method_parts(reply: Message) -> bool:
    """Whether a method's client half has added a report or its state."""
    record: Any = reply.content.get(_METHOD, {})
    return any(record.values())


def version_of(request: Message) -> str:
    """That of the server's fl-fair, or "" if it names none. Every release must keep it here."""
    records = request.content.config_records.values()
    return next((str(each[key]) for each in records if (key := _PREFIX + "version") in each), "")


class SiteRefusal(InputError):
    """A site's policy forbids the message."""

    def __init__(self, site: str, reason: str) -> None:
        super().__init__(f"The site {site} refuses. {reason}")
        self.site, self.reason = site, reason


def error_reply(request: Message, reason: str, *, bad_input: bool) -> Message:
    return Message(Error(_BAD_INPUT if bad_input else _FAILED, reason), reply_to=request)


def refusal(request: Message, site: str, reason: str) -> Message:
    text = json.dumps({"site": site, "reason": reason}, ensure_ascii=False)
    return Message(Error(_REFUSED, text), reply_to=request)


def read_error(reply: Message) -> InputError | RunError:
    code, reason = reply.error.code, reply.error.reason
    if code == _REFUSED:
        try:
            plain = json.loads(reason or "")
            return SiteRefusal(str(plain["site"]), str(plain["reason"]))
        except (ValueError, TypeError, LookupError):
            return RunError("unusable reply: its refusal is malformed")
    kind = InputError if code == _BAD_INPUT else RunError
    return kind(reason or f"Flower's error code {code}")


def _amount(value: Any, what: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"its {what} is negative, or is no finite number")
    return value


def _only_arrays(content: Mapping[str, Any]) -> ArrayRecord | None:
    records = [record for record in content.values() if isinstance(record, ArrayRecord)]
    if len(records) > 1:
        raise ValueError(f"it holds {len(records)} ArrayRecords instead of one")
    return records[0] if records else None


def _with_shared_names(plain: dict[str, Any]) -> dict[str, Any]:
    """Thousands of clients list the same categories, whose copies would fill a gigabyte."""
    if isinstance(names := plain.get("categories"), list):
        plain["categories"] = list(map(sys.intern, names))
    return plain
