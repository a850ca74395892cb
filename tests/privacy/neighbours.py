"""Asks two sites, whose files differ by one row, the same random questions.

Both get the same secret, the same noisy size and the same Gaussian noise, and no noise on their
counts. So whatever differs between their replies is the work of that one row.
"""

import itertools
import json
import logging
import secrets
import uuid
import warnings
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import numpy as np
from flwr.app import Context, Message, RecordDict

from fl_fair.counts import cells as count_cells
from fl_fair.data.encoding import Encoding
from fl_fair.experiments import client_app
from fl_fair.experiments.config import load_settings
from fl_fair.federation import messages
from fl_fair.federation.array_records import read_weights, weights_record
from fl_fair.federation.client import node as site
from fl_fair.federation.client import privacy
from fl_fair.federation.flower_internals import server_identity
from fl_fair.federation.messages import Instructions, Request
from fl_fair.federation.sites.guard import Guard, node_config
from fl_fair.privacy.policy import KINDS, Policy
from fl_fair.training.method import encode
from fl_fair.training.models import build_model
from fl_fair.training.weights import get_weights
from tests.deployment.federations import write_policy

USUAL = [
    *("data=table", "data.label=approved", "data.sensitive=sex", "runtime=sites", "privacy=dp"),
    *("rounds=2", "postprocess=budget", "postprocess.bins=3", "training.validate=true"),
    "federation.secure=none",  # so that the weights, with their noise, can be read
]
# Each of these is drawn for every case. The lists reach to the ends of what a site accepts.
ACCEPTED = {
    "model": ["logistic", "logistic", "mlp"],
    "strategy": ["fedavg", "budget"],
    "seed": [0, 1, 2**62],
    "privacy.epsilon": [0.05, 1, 1000],
    "privacy.delta": [1e-15, 1e-5, 0.01],
    "privacy.clip": [1e-6, 0.01, 0.01, 3, 1e6],
    "training.class_weights": [1, 1, 1e-6, 1e6],
    "training.weight_decay": [0, 0, 0, 0, 1e6],
    "training.optimizer": ["sgd"] * 7 + ["adam"],
    "training.batch_size": [10**6] * 6 + [10**30, 16],
    "training.threshold": [0.5, 1e-300, 1 - 1e-9],
    "split.test": [0.2, 0.2, 0.2, 1e-9, 0.89999],
    "evaluate_on": ["test", "test", "test", "validation"],
    "mean": [50, 50, 50, -1e100],
    "scale": [10, 10, 10, 1e-100, 1e100],
    "bias": [0, 0, -60, 60, 1e9],
    "spread": [0, 0.01, 1, 1e8],
    "proximal_mu": [0, 0.1, 1e6],
    "instruction": [None, 1, -1e6, 1e-300],
    "rows": [0, 1, 30, 30],
    "row": ["61.5,cook,F,0", "1e90,pilot,M,1", "50,0,M,0", "45.000,1,F,1"],
}
# The extra row is trained on in one plain step, and the model is sure of the wrong label.
FELT = {
    "split.test": 1e-9,
    "training.optimizer": "sgd",
    "training.batch_size": 10**6,
    "training.weight_decay": 0,
    "spread": 0,
    "bias": 60,
    "row": "61.5,cook,F,0",
}
# One of these is added to each case in turn. A site may refuse it, if it does so for both files.
UNUSUAL = [
    {},
    *(FELT | {"privacy.clip": clip} for clip in (1e-6, 1e-3, 0.5)),
    FELT | {"privacy.clip": 1e-33, "bias": -60},
    FELT | {"training.class_weights": 1e39, "rows": 0},
    {"training.class_weights": 1e30, "privacy.clip": 1e6},
    {"training.learning_rate": 1e300},
    FELT | {"reweighing": (1e39,) * 4, "rows": 0},
    {"reweighing": (np.nan, 1.0, 1.0, 1.0)},
    {"reweighing": (1.0,) * 3},
    FELT | {"instruction": 1e39, "strategy": "budget", "rows": 0},
    {"proximal_mu": np.inf},
    {"bias": np.nan, "rows": 0},
    {"spread": 1e37, "model": "mlp"},
    {"scale": 1e-310},
    {"round": -1},
    {"round": 3},
    {"encoding": {"missing": False}, "rows": 0, "split.test": 0.89999, "evaluate_on": "test"},
    {"encoding": {"scale": 1e-300}},
    {"rule": 0.0},
    {"rule": np.nan},
    {"respelled": True, "row": "50,0,M,0", "split.test": 0.45, "evaluate_on": "test"},
    *({"row": row, "rows": 30} for row in ("abc,cook,F,1", '"1,234",cook,F,1', "Total,,,")),
    *({"row": row, "rows": 30} for row in ('"1.250,50",1,M,0', "1e999,x,X,2", 'M,"1', "1,2,3,4,5")),
    {"row": "job,income,approved,sex", "rows": 30},
    {"empty": True, "rows": 0},
]
_run_ids = itertools.count(1)


@dataclass(frozen=True)
class Answer:
    """A reply as its form, and the numbers in it that may depend on the rows."""

    form: object
    counts: dict
    weights: np.ndarray | None = None


class Case:
    def __init__(self, seed):
        self.seed, random = seed, np.random.default_rng(seed)
        drawn = {key: values[random.integers(len(values))] for key, values in ACCEPTED.items()}
        self.chosen = chosen = drawn | UNUSUAL[seed % len(UNUSUAL)]
        self.size = int(random.choice([1, 25, 90]))
        # An honest server repeats the classes' weights in each message.
        given = float(chosen["training.class_weights"])
        weights = [np.nanmax([given, *chosen.setdefault("reweighing", (given,) * 4)])]
        if chosen["strategy"] == "budget" and chosen["instruction"] is not None:
            weights.append(abs(chosen["instruction"]))
        self.sensitivity = chosen["privacy.clip"] * float(np.prod(weights))
        # A step of about 1, so that the weights show the sum whatever its scale.
        rate = 1 / (chosen["privacy.clip"] * chosen["training.class_weights"])
        most = 1e6 if chosen["privacy.clip"] >= 1e-6 else np.inf
        chosen.setdefault("training.learning_rate", float(np.clip(rate, 1e-12, most)))
        self.lines = [
            f"{random.normal(50, 10):.3f},{random.choice(['cook', '0', '1'])},"
            f"{random.choice(['F', 'M'])},{random.integers(2)}"
            for _ in range(chosen["rows"])
        ]
        if not chosen.get("empty"):
            self.lines.append("1.000,cook,Undeclared,1")
        self.more = self.lines.copy()
        self.more.insert(random.choice([0, len(self.lines)]), chosen["row"])

    def settings(self, jobs="0,1"):
        chosen = self.chosen
        given = {key: chosen[key] for key in chosen if "." in key}
        given |= {key: chosen[key] for key in ("model", "strategy", "seed", "evaluate_on")}
        given["training.class_weights"] = "{{0:{0},1:{0}}}".format(chosen["training.class_weights"])
        given["data.schema"] = (
            f"{{approved:[0,1],sex:[F,M],job:[cook,pilot,{jobs}],"
            f"income:{{mean:{chosen['mean']},scale:{chosen['scale']}}}}}"
        )
        return load_settings([*USUAL, "training.epochs=1", *(f"{k}={v}" for k, v in given.items())])

    def answers(self, folder, lines, settings):
        """What a new site with these lines says to each message."""
        folder.mkdir()
        (folder / "site.csv").write_text("\n".join(["income,job,sex,approved", *lines, ""]))
        policy = Policy.read(write_policy(folder, "site", epsilon=1e4, delta=1, send=list(KINDS)))
        policy.folder.mkdir()
        guard, found, exact = Guard(policy, client_app.app, id), [], {}
        told = Instructions(run=uuid.uuid4().hex, config=json.dumps(settings.config))
        told, runs = replace(told, account="a" * 32, round=1), {}

        def size_noise(told, epsilon, shape, seed):
            if shape != (1,):
                return np.zeros(shape, np.int64)
            client = site.open_session(told.run, told.config).rows(node_config(policy))
            exact.setdefault(("train", "size"), np.array(len(client.train)))
            return np.array([self.size - len(client.train)])

        def ask(kind, told, weights=None, instruction=b""):
            arrays = None if weights is None else weights_record(weights)
            content = Request(told, arrays, instruction).to_records()
            context = Context(runs.setdefault(told.run, next(_run_ids)), 2, {}, RecordDict(), {})
            with (
                patch.object(secrets, "token_bytes", np.random.default_rng(self.seed).bytes),
                patch.object(privacy, "discrete_laplace", partial(size_noise, told)),
                patch.object(count_cells, "discrete_laplace", _no_noise),
            ):
                reply = guard(Message(content, 2, kind), context)
            found.append(_answer(kind, reply))
            return reply

        ask("query.consent", told)
        if not (reply := ask("query.describe", told)).has_error():
            found.append(Answer(None, exact))
            self._ask_all(ask, told, settings, messages.read_reply(reply).introduction)
        return found

    def _ask_all(self, ask, told, settings, introduction):
        chosen, random = self.chosen, np.random.default_rng(self.seed)
        encoding = Encoding.agree({"site": introduction.description})
        weights = self._weights(settings, encoding)
        instruction = chosen["instruction"] and np.full((2, 2), float(chosen["instruction"]))
        told = replace(
            told,
            encoding=json.dumps(encoding.to_dict()),
            round=chosen.get("round", 1),
            proximal_mu=float(chosen["proximal_mu"]),
            reweighing=chosen["reweighing"],
            method=chosen["strategy"] == "budget",
            training_counts=chosen["strategy"] == "budget",
            validation_counts=True,
        )
        ask = partial(ask, instruction=encode(instruction, "") if told.method else b"")
        for kind in ("train", "query.training_counts", "evaluate"):
            ask(kind, told, weights)
        for kind in (messages.OWN_WEIGHTS, messages.RANKS):
            ask(kind, told, weights)
        scores = _answer("", ask("query.score_counts", told, weights)).counts.get(("fitting", ""))
        bins = 3 if scores is None else scores.shape[-1]
        rule = np.eye(2)[random.integers(2, size=(2, bins))] * chosen.get("rule", 1)
        ask("query.apply_rule", replace(told, rule=json.dumps(rule.tolist())), weights)

        # In the second round, the server may change the config's spelling, or the encoding.
        if chosen.get("respelled"):
            told = replace(told, run="other", config=json.dumps(self.settings("false,true").config))
            # Only an account of its own tells the encoding that goes with this spelling.
            reply = ask("query.describe", replace(told, account="b" * 32, encoding=""))
            encoding = Encoding.agree({"site": messages.read_reply(reply).introduction.description})
        inputs = (replace(encoding.inputs[0], **chosen.get("encoding", {})), *encoding.inputs[1:])
        encoding = replace(encoding, inputs=inputs)
        told = replace(told, round=2, encoding=json.dumps(encoding.to_dict()))
        ask("evaluate", told, self._weights(settings, encoding))

    def _weights(self, settings, encoding):
        random = np.random.default_rng(self.seed)
        model = build_model(settings.model, inputs=encoding.width, classes=2, seed=0)
        weights = {
            name: (self.chosen["spread"] * random.normal(size=array.shape)).astype("f4")
            for name, array in get_weights(model).items()
        }
        weights[list(weights)[-1]][:] = self.chosen["bias"]
        return weights


def _no_noise(epsilon, shape, seed):
    return np.zeros(shape, np.int64)


def _answer(kind, reply):
    if reply.has_error():
        return Answer((kind, reply.error.code, reply.error.reason), {})
    form, counts, weights = {}, {}, None
    for name, record in reply.content.items():
        if name == "arrays":
            arrays = read_weights(record)
            weights = np.concatenate([array.ravel() for array in arrays.values()])
            form[name] = {key: (array.shape, array.dtype) for key, array in arrays.items()}
        elif name == "fl-fair.left-out":
            counts["left out", kind] = np.array(list(json.loads(record["json"]).values()))
        elif name.endswith("counts"):
            form[name] = table = json.loads(*record.values())
            part = {"fl-fair.counts": "test", "fl-fair.training-counts": "train"}.get(name)
            part = "fitting" if "score" in name else part or "validation"
            counts[part, kind] = np.array(table.pop("array"))
        elif name != "metrics" or "fl-fair.counts" not in reply.content:  # or else their sum
            form[name] = dict(record)
    return Answer(
        (kind, form, {key: cells.shape for key, cells in counts.items()}), counts, weights
    )


def check(seed, folder):
    """Hold one case to the guarantee. Gives the share of the sensitivity by which the sum moved."""
    case, share = Case(seed), None
    settings, chosen = case.settings(), case.chosen
    logging.disable(logging.CRITICAL)
    try:
        with server_identity(1), warnings.catch_warnings(action="ignore"):
            fewer = case.answers(folder / f"{seed}-fewer", case.lines, settings)
            more = case.answers(folder / f"{seed}-more", case.more, settings)
    finally:
        logging.disable(logging.NOTSET)
    assert [each.form for each in fewer] == [each.form for each in more], "The replies differ."

    moved = set()
    for one, other in zip(fewer, more, strict=True):
        for (part, kind), cells in one.counts.items():
            distance = np.abs(cells - other.counts[part, kind]).sum()
            assert distance <= 1, f"The {part} counts of {kind} moved by {distance}."
            if distance:
                moved.add(part)
        one_step = chosen["training.batch_size"] > case.size
        if one.weights is not None and one_step and chosen["training.optimizer"] == "sgd":
            assert np.array_equal(*(np.isfinite(each.weights) for each in (one, other))), "NaN."
            step = chosen["training.learning_rate"] * case.sensitivity / case.size
            pair = np.array([one.weights, other.weights])[:, np.isfinite(one.weights)]
            distance = np.linalg.norm(np.diff(pair.astype(float), axis=0))
            rounding = 2 * np.linalg.norm(np.spacing(np.abs(pair).max(axis=0)).astype(float))
            share = (distance - rounding) / step
            assert share <= 1 + 1e-4, f"The sum moved by {share:.3g} times its sensitivity."
    # Each part may spend the whole ε only because a row is in one. A rule is fitted on two.
    fitted = "fitting" in moved and not moved & {"train", "validation"}
    assert len(moved - {"fitting"}) + fitted <= 1, f"One row moved {sorted(moved)}."
    return share
