"""The layout of every message. Nothing else in the package knows a record's name or keys.

Server to client: the weights in one `ArrayRecord`, and `Instructions` in one `ConfigRecord`.

| Message | Reply |
| --- | --- |
| `query.consent`, before a private run | nothing, unless the client refuses the run |
| `query.describe` | the client's name, its numbers of rows, and aggregates of its training rows |
| `query.training_counts` | the counts of its training rows |
| `train` | its name, its weights, and its number of training rows |
| `evaluate` | the counts of its test rows; on request, those of its other rows too |
| `query.score_counts` | the counts by score bin of the rows that a rule is fitted or priced on |
| `query.apply_rule`, with its own part of the rule | the counts of its test rows under the rule |
| `query.own_weights` | the weights in which its fine-tuned or prepared model differs |

A method adds its own instruction to a request, and its report and state to a reply.

Under privacy=dp, each reply also says what its client has spent, and an introduction counts the
rows that the schema leaves out.

Counts travel in a `ConfigRecord`, because strategies average whatever is in a `MetricRecord`.
"""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BytesIO
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from numpy.typing import NDArray

from fl_fair.core.errors import InputError, RunError
from fl_fair.core.version import __version__
from fl_fair.federation.tables import Cells, ClientTable, received_cells, sent_cells
from fl_fair.privacy.accounting import Guarantee
from fl_fair.privacy.coverage import Refusal
from fl_fair.privacy.ledger import Paid
from fl_fair.privacy.left_out import LeftOut

CONSENT = "consent"
DESCRIBE = "describe"
TRAINING_COUNTS = "training_counts"
SCORE_COUNTS = "score_counts"
APPLY_RULE = "apply_rule"
OWN_WEIGHTS = "own_weights"
EXAMPLES = "num-examples"
RECEIPT = "fl-fair.spent"

_PREFIX = "fl-fair."
_TEST_TABLE = "fl-fair.counts"
_TRAINING_TABLE = "fl-fair.training-counts"
_VALIDATION_TABLE = "fl-fair.validation-counts"
_SCORE_TABLE = "fl-fair.score-counts"
_SENDER = "fl-fair.sender"
_METHOD = "fl-fair.method"
_LEFT_OUT = "fl-fair.left-out"
# The fields of a reply that depend on no row, and so may leave a private run's client unpaid.
_PUBLIC = ("name",)
# Keys that Flower's own strategies add and that the client honours.
_ROUND, _PROXIMAL_MU = "server-round", "proximal-mu"
_REFUSAL = re.compile(r"The site (.+?) refuses\. (.*)", re.DOTALL)
# Flower's own error codes are small numbers.
_BAD_INPUT, _FAILED = 1002, 1001


@dataclass(frozen=True, kw_only=True)
class Instructions:
    """What the server tells a client. The JSON stays text, as the key to the client's caches."""

    run: str  # a token that no other run shares
    config: str
    version: str = __version__
    encoding: str = ""
    round: int = 0
    proximal_mu: float = 0.0
    reweighing: tuple[float, ...] = ()  # factors in the loss by [group, label], flattened
    frozen: str = ""  # a fingerprint of the weights that are not sent
    validation_counts: bool = False
    # Whether a method's client half is to run, what its server half says, and what it has kept.
    method: bool = False
    instruction: bytes = b""
    state: bytes = b""
    training_counts: bool = False
    rule: str = ""  # the client's own chances, by [group, signal, decision]
    # Under privacy=dp: the run's id in ledgers, which outlasts a resume, the folder for those of
    # simulated clients, and whether every client must have an account by now.
    account: str = ""
    ledgers: str = ""
    begun: bool = False

    def to_record(self) -> ConfigRecord:
        always = ("run", "config", "version", "encoding")
        record = ConfigRecord({_PREFIX + key: getattr(self, key) for key in always})
        if self.reweighing:
            record[_PREFIX + "reweighing"] = list(self.reweighing)
        if self.round:
            record[_ROUND] = self.round
        for key in ("rule", "frozen", "validation_counts", "account", "ledgers", "begun"):
            if value := getattr(self, key):
                record[_PREFIX + key] = value
        return record

    @classmethod
    def read(cls, message: Message) -> "Instructions":
        values: dict[str, Any] = {}
        for record in message.content.config_records.values():
            values.update(record)
        known = {"round": values.pop(_ROUND, 0), "proximal_mu": values.pop(_PROXIMAL_MU, 0.0)}
        for key, value in values.items():
            if not key.startswith(_PREFIX):
                # To ignore it would silently run another algorithm, or drop a privacy guarantee.
                raise InputError(
                    f"The strategy sends clients the setting {key!r}, which fl-fair's client does "
                    "not implement. Use it in a Flower app of your own, inside FairnessMonitor."
                )
            known[key.removeprefix(_PREFIX)] = tuple(value) if isinstance(value, list) else value
        told = cls(**known)
        for name, usual in vars(cls(run="", config="")).items():
            # A whole number may stand for a float, but true may stand for no number.
            kinds = (int, float) if type(usual) is float else type(usual)
            value = getattr(told, name)
            if not isinstance(value, kinds) or isinstance(value, bool) != isinstance(usual, bool):
                raise InputError(f"The message's {name} is no {type(usual).__name__}.")
        return told


def version_of(request: Message) -> str:
    """That of the server's fl-fair, or "" if it names none. Every release must keep it here."""
    records = request.content.config_records.values()
    return next((str(each[key]) for each in records if (key := _PREFIX + "version") in each), "")


def ask_for_training_counts(config: ConfigRecord) -> None:
    config[_PREFIX + "training_counts"] = True


def address(requests: Sequence[Message], parts: Sequence[tuple[bytes, bytes]]) -> None:
    """Add a method's instruction and the client's state to each request. Equal ones are shared."""
    contents: dict[tuple[int, bytes, bytes], RecordDict] = {}
    # Held in a list, since the id of a freed content could be given to a new one.
    originals = [request.content for request in requests]
    for request, original, (instruction, state) in zip(requests, originals, parts, strict=True):
        if (key := (id(original), instruction, state)) not in contents:
            own: dict[str, bool | bytes] = {
                "method": True,
                "instruction": instruction,
                "state": state,
            }
            record = ConfigRecord({_PREFIX + name: value for name, value in own.items()})
            contents[key] = RecordDict({**original, _METHOD: record})
        request.content = contents[key]


def replace_weights(request: Message, own: Mapping[str, NDArray[Any]]) -> None:
    """Put a client's own weights in the place of shared ones, in this request alone."""
    ((key, shared),) = request.content.array_records.items()
    record = ArrayRecord({**shared, **{name: to_array(array) for name, array in own.items()}})
    request.content = RecordDict({**request.content, key: record})


def read_method_parts(reply: Message) -> tuple[bytes, bytes | None]:
    """A method's report, and the client's state, which is `None` if it has not changed."""
    record: Any = reply.content.config_records.get(_METHOD, {})
    return record.get("report", b""), record.get("state")


def query(
    action: str, nodes: Iterable[int], instructions: Instructions, arrays: ArrayRecord | None = None
) -> list[Message]:
    content = RecordDict({"config": instructions.to_record()})
    if arrays is not None:
        content["arrays"] = arrays
    return [Message(content, node, f"query.{action}") for node in nodes]


def weights_record(weights: Mapping[str, NDArray[Any]]) -> ArrayRecord:
    return ArrayRecord({name: to_array(array) for name, array in weights.items()})


def read_weights(record: ArrayRecord) -> dict[str, NDArray[Any]]:
    return {name: values_of(array).copy() for name, array in record.items()}


def arrays_of(message: Message) -> ArrayRecord:
    records = list(message.content.array_records.values())
    if len(records) != 1:
        raise ValueError(f"it holds {len(records)} ArrayRecords instead of one")
    return records[0]


@dataclass(frozen=True, kw_only=True)
class Introduction:
    """A client's answer to `query.describe`."""

    name: str
    training_rows: int
    test_rows: int
    description: dict[str, Any]
    left_out: LeftOut | None = None  # It travels apart, since the ledger pays for it apart.

    @property
    def identity(self) -> dict[str, Any]:
        """What is sent in one piece, and by which a client is known again."""
        return {key: value for key, value in vars(self).items() if key != "left_out"}

    @classmethod
    def read(cls, reply: Message) -> "Introduction":
        text = str(reply.content.config_records[_SENDER]["json"])
        result = cls(
            **json.loads(text, object_hook=_with_shared_names), left_out=_read_left_out(reply)
        )
        sizes = (result.training_rows, result.test_rows)
        if not isinstance(result.name, str) or not all(type(n) is int and n >= 0 for n in sizes):
            raise ValueError("its name or its numbers of rows are malformed")
        return result


def _read_left_out(reply: Message) -> LeftOut | None:
    """The noisy counts that came with a private introduction, if any did."""
    if (record := reply.content.config_records.get(_LEFT_OUT)) is None:
        return None
    pairs = dict(json.loads(str(record["json"]))).items()
    return {column: (int(missing), int(undeclared)) for column, (missing, undeclared) in pairs}


def _with_shared_names(plain: dict[str, Any]) -> dict[str, Any]:
    """Thousands of clients list the same categories, whose copies would fill a gigabyte."""
    if isinstance(names := plain.get("categories"), list):
        plain["categories"] = list(map(sys.intern, names))
    return plain


def reply_to(message: Message, **fields: Any) -> Message:
    """Build a client's reply. Apart from an error, all that leaves a client passes through here.

    `_content` lists the fields. In a private run, each must be public or come from the ledger.
    """
    if not is_private(message):
        return Message(_content(**fields), reply_to=message)
    given = {key: value for key, value in fields.items() if value is not None}
    paid = {key: value for key, value in given.items() if isinstance(value, Paid)}
    if unpaid := sorted(given.keys() - paid.keys() - set(_PUBLIC)):
        raise Refusal(f"Under privacy=dp it does not send {unpaid[0]!r}, which no noise covers.")
    content = _content(**given | {key: each.value for key, each in paid.items()})
    spent = max((each.spent for each in paid.values()), default=Guarantee(0.0, 0.0))
    content[RECEIPT] = ConfigRecord({key: float(value) for key, value in spent._asdict().items()})
    return Message(content, reply_to=message)


def is_private(request: Message) -> bool:
    records = request.content.config_records.values()
    key = _PREFIX + "config"
    return any(_sets_privacy(str(each[key])) for each in records if key in each)


@lru_cache(maxsize=4)
def _sets_privacy(config: str) -> bool:
    return json.loads(config).get("privacy") != {"name": "none"}


def take_receipt(reply: Message) -> Guarantee | None:
    """Read and remove what a client says it has spent."""
    record: Any = reply.content.pop(RECEIPT, None) if reply.has_content() else None
    return None if record is None else Guarantee(**record)


def _content(
    *,
    introduction: Introduction | None = None,
    left_out: LeftOut | None = None,
    name: str | None = None,
    weights: Mapping[str, NDArray[Any]] | None = None,
    rows: int | None = None,
    loss: float | None = None,
    training: ClientTable | None = None,
    validation: ClientTable | None = None,
    test: ClientTable | None = None,
    scores: Cells | None = None,
    report: bytes = b"",
    state: bytes | None = None,
) -> RecordDict:
    content = RecordDict()
    if introduction is not None:
        content[_SENDER] = ConfigRecord(
            {"json": json.dumps(introduction.identity, allow_nan=False)}
        )
    if left_out is not None:
        content[_LEFT_OUT] = ConfigRecord({"json": json.dumps(left_out)})
    if weights is not None:
        content["arrays"] = weights_record(weights)
    if name is not None:
        content[_SENDER] = ConfigRecord({"name": name})
    if report or state is not None:
        content[_METHOD] = own = ConfigRecord({"report": report})
        if state is not None:
            own["state"] = state
    tables = {_TRAINING_TABLE: training, _VALIDATION_TABLE: validation, _TEST_TABLE: test}
    for kind, table in tables.items():
        if table is not None:
            content[kind], rows = ConfigRecord({kind: table.to_json()}), table.rows
    if scores is not None:
        text = json.dumps(sent_cells(*scores), separators=(",", ":"))
        content[_SCORE_TABLE] = ConfigRecord({"json": text})
    if rows is not None:
        losses = {} if loss is None else {"train_loss": loss}
        content["metrics"] = MetricRecord({EXAMPLES: rows, **losses})
    return content


def read_sender(reply: Message) -> str | None:
    """The name on a train reply. Other people's Flower apps give none."""
    record = reply.content.config_records.get(_SENDER)
    return None if record is None else str(record["name"])


def read_rows(reply: Message) -> float:
    return cast(float, reply.content.metric_records["metrics"][EXAMPLES])


def set_averaging_weight(reply: Message, weight: float) -> None:
    """Make FedAvg weigh this reply by something other than its rows."""
    reply.content.metric_records["metrics"][EXAMPLES] = weight


def record_of(table: ClientTable) -> ConfigRecord:
    """What `counts_record` gives, and `take_test_table` reads."""
    return ConfigRecord({_TEST_TABLE: table.to_json()})


def take_test_table(reply: Message) -> ClientTable:
    """Read a reply's counts and remove them, so that no strategy can steer by test rows."""
    keys = [key for key, record in reply.content.config_records.items() if _TEST_TABLE in record]
    if len(keys) != 1:
        raise ValueError(f"it holds {len(keys)} records from counts_record() instead of one")
    text = reply.content.config_records[keys[0]][_TEST_TABLE]
    del reply.content[keys[0]]
    return ClientTable.from_json(str(text), unnamed=f"node {reply.metadata.src_node_id}")


def take_validation_table(reply: Message) -> ClientTable | None:
    """Read and remove a reply's counts of validation rows, if it has any."""
    record: Any = reply.content.pop(_VALIDATION_TABLE, None)
    return None if record is None else ClientTable.from_json(record[_VALIDATION_TABLE])


def has_training_table(reply: Message) -> bool:
    return _TRAINING_TABLE in reply.content


def read_training_table(reply: Message) -> ClientTable:
    record = reply.content.config_records[_TRAINING_TABLE]
    return ClientTable.from_json(str(record[_TRAINING_TABLE]))


def read_score_counts(reply: Message, *, shape: tuple[int, int, int]) -> Cells:
    table = received_cells(json.loads(str(reply.content.config_records[_SCORE_TABLE]["json"])))
    if table.array.shape != shape:
        raise ValueError(f"its counts have the shape {list(table.array.shape)}, not {list(shape)}")
    return table


def rule_requests(
    parts: Mapping[int, NDArray[np.float64]], instructions: Instructions, arrays: ArrayRecord
) -> list[Message]:
    """A message for each node, with its own part of the rule and no other."""
    own = {node: replace(instructions, rule=json.dumps(p.tolist())) for node, p in parts.items()}
    return [query(APPLY_RULE, [node], told, arrays)[0] for node, told in own.items()]


def read_rule_part(message: Message) -> NDArray[np.float64]:
    return np.array(json.loads(Instructions.read(message).rule), dtype=np.float64)


def error_reply(message: Message, reason: str, *, bad_input: bool) -> Message:
    return Message(Error(_BAD_INPUT if bad_input else _FAILED, reason), reply_to=message)


def refusal(message: Message, site: str, reason: str) -> Message:
    """The answer to a message that a site's policy forbids."""
    return error_reply(message, f"The site {site} refuses. {reason}", bad_input=True)


def read_refusal(reply: Message) -> tuple[str, str] | None:
    """The site's name and its reason, if the reply is a `refusal`."""
    found = reply.has_error() and _REFUSAL.fullmatch(reply.error.reason or "")
    return (found[1], found[2]) if found else None


def read_error(reply: Message) -> InputError | RunError:
    kind = InputError if reply.error.code == _BAD_INPUT else RunError
    return kind(reply.error.reason or f"Flower's error code {reply.error.code}")


# Flower's `Array` writes or parses an NPY header for each array, which with many small clients
# takes longer than the training. All clients' headers are the same, so they are made once.
_NUMPY = Array.from_numpy_ndarray(np.zeros(0)).stype


def to_array(values: NDArray[Any]) -> Array:
    dtype = str(values.dtype)
    return Array(dtype, values.shape, _NUMPY, _header(dtype, values.shape) + values.tobytes())


def values_of(array: Array) -> NDArray[Any]:
    """A view that may be read-only. Raises ValueError if the data is not what the array says."""
    if not array.dtype:  # as Flower's legacy conversions leave it, along with the shape
        return array.numpy()
    shape = tuple(array.shape)
    if array.stype == _NUMPY and array.data.startswith(header := _header(array.dtype, shape)):
        return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(shape)
    values = array.numpy()
    if values.shape != shape:
        raise ValueError(f"an array of the shape {list(shape)} holds {list(values.shape)}")
    return values


@lru_cache(maxsize=1024)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    layout = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := BytesIO(), layout)
    return buffer.getvalue()
