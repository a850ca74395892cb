"""A stored run as one ONNX model, from raw columns to the decision. It follows `Predictor`."""

import logging
import warnings
from contextlib import redirect_stderr
from io import StringIO
from itertools import permutations

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch import Tensor, nn

from fl_fair.core.errors import InputError
from fl_fair.core.names import display, listed, parts_of
from fl_fair.data.encoding import Encoding
from fl_fair.experiments.prediction import OWN_MODELS, Predictor
from fl_fair.export.columns import model_inputs, name_places
from fl_fair.export.decisions import certain_decisions, client_place, rule_for
from fl_fair.export.graph import OPSET, Graph
from fl_fair.rules.rule import Rule
from fl_fair.training.models import forward


def run_onnx(
    predictor: Predictor, client: str | None, client_column: str | None, *, shared: bool
) -> onnx.ModelProto:
    """The model for one `client`, or for all that `client_column` names."""
    encoding, rule = predictor.encoding, predictor.rule
    if encoding.shapes:
        raise InputError(
            "This run's model takes a torch Dataset, so it has no raw columns to export. Give "
            "run.model to torch.onnx.export, and export the run's rule.json as SQL."
        )
    model = _model(predictor, client, shared=shared)
    if rule:
        if client is None and len(rule.clients) > 1:
            client_column = client_column or predictor.client_column
        rule = rule_for(rule, client, client_column, encoding.conventions.key)
        decisions = certain_decisions(rule, "postprocess.deterministic=true")

    graph = Graph()
    inputs, unseen = model_inputs(graph, encoding)
    outputs = graph.call(_traced(model, encoding.width), inputs)
    logits = graph.op("Cast", outputs, to=TensorProto.DOUBLE)
    binary = len(encoding.classes) == 2
    if binary:
        both = graph.op("Concat", graph.op("Neg", logits), logits, axis=1)
        probabilities = graph.op("Sigmoid", both)
    else:
        probabilities = graph.op("Softmax", logits, axis=1)

    if rule:
        group = _groups(graph, rule, encoding)
        site: str | int = 0
        if client_column is not None:
            site = name_places(graph, client_column, rule.clients, encoding.conventions)
        # The place -1 of an unknown group or client finds this padding, which is no class.
        table = np.pad(decisions, [(0, 1), (0, 1), (0, 0)], constant_values=-1)
        decided = graph.lookup(table, group, site, _signals(graph, rule, probabilities))
    elif binary:
        odds = predictor.threshold / (1 - predictor.threshold)
        decided = graph.count(graph.op("GreaterOrEqual", logits, np.log(odds)))
    else:
        decided = graph.op("ArgMax", logits, axis=1, keepdims=0)
    broken = graph.op("Greater", graph.count(graph.op("IsNaN", probabilities)), 0)
    names = np.array([*map(display, encoding.classes), ""], dtype=object)
    label = graph.op("Gather", names, graph.op("Where", broken, -1, decided))

    graph.output("output_label", label, TensorProto.STRING)
    graph.output("output_probability", probabilities, TensorProto.DOUBLE, len(encoding.classes))
    graph.output("output_unseen", unseen, TensorProto.INT64)
    classes = f"output_probability has the classes {listed(encoding.classes, most=len(names))}."
    return graph.finish("\n".join([*predictor.cautions, *(rule.notes if rule else ()), classes]))


def _model(predictor: Predictor, client: str | None, *, shared: bool) -> nn.Module:
    if shared or not predictor.personal:
        return predictor.model
    if client is None:
        raise InputError(f"{OWN_MODELS}, so export one file for each, with --client.")
    clients = list(predictor.personal)
    place = client_place(clients, client, predictor.encoding.conventions.key)
    return predictor.model_for(clients[place])


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> Tensor:
        return forward(self.model, inputs)


def _traced(model: nn.Module, width: int) -> onnx.ModelProto:
    # torch's exporter talks of its own deprecations, and prints whole graphs when it fails.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            program = torch.onnx.export(
                _Logits(model).eval(),
                (torch.zeros(2, width),),
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise InputError(
            f"torch cannot write the model, a {type(model).__name__}, as ONNX: {cause}"
        ) from error
    assert program is not None
    return program.model_proto


def _groups(graph: Graph, rule: Rule, encoding: Encoding) -> str | int:
    """Each row's place among the rule's groups, or -1."""
    if rule.budget.group_blind:
        return 0
    conventions, places, own = encoding.conventions, [], []
    by_column = zip(*map(parts_of, rule.groups), strict=True)
    for column, values in zip(conventions.sensitive, by_column, strict=True):
        known = list(dict.fromkeys(values))
        places.append(graph.column(name_places(graph, column, known, conventions)))
        own.append([known.index(value) for value in values])
    rows = graph.op("Unsqueeze", graph.op("Concat", *places, axis=1), [1])
    equal = graph.op("Cast", graph.op("Equal", rows, np.transpose(own)), to=TensorProto.INT64)
    matches = graph.op("ReduceMin", equal, [2], keepdims=0)
    # At most one group matches, so this gives its number from 1, or 0.
    numbered = graph.op("Mul", matches, np.arange(1, len(rule.groups) + 1))
    return graph.op("Sub", graph.op("ReduceSum", numbered, [1], keepdims=0), 1)


def _signals(graph: Graph, rule: Rule, probabilities: str) -> str:
    """As `counts.scores` has them."""
    if rule.bins is None:
        return graph.op("ArgMax", probabilities, axis=1, keepdims=0)
    edges = np.array(rule.bins.edges, dtype=np.float64)
    if rule.ordered:
        score = graph.op("Gather", probabilities, [1], axis=1)
        return graph.count(graph.op("GreaterOrEqual", score, edges))
    values, order = graph.ops(2, "TopK", probabilities, [2], axis=1)
    margin = graph.op("Sub", *graph.ops(2, "Split", values, axis=1, num_outputs=2))
    classes = len(rule.classes)
    signals = np.zeros((classes, classes, len(rule.bins)), dtype=np.int64)
    for pair, (first, second) in enumerate(permutations(range(classes), 2)):
        signals[first, second] = pair * len(rule.bins) + np.arange(len(rule.bins))
    likeliest, runner_up = (graph.op("Gather", order, place, axis=1) for place in (0, 1))
    close = graph.count(graph.op("GreaterOrEqual", margin, edges))
    return graph.lookup(signals, likeliest, runner_up, close)
