"""An ONNX graph that is written one operator at a time."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

# The first with regular expressions. onnxruntime has had it since version 1.17.
OPSET = 20
_IR_VERSION = 9


class Graph:
    """Values are known by their names. Any argument but a name becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, kind: int, about: str) -> str:
        self._inputs[name] = helper.make_tensor_value_info(name, kind, ["rows"], about)
        return name

    def output(self, name: str, value: str, kind: int, *sizes: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *sizes]))

    def op(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        return self.ops(1, operator, *arguments, **attributes)[0]

    def ops(self, count: int, operator: str, *arguments: Any, **attributes: Any) -> list[str]:
        """An operator with `count` results."""
        names = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        results = [f"fl-fair/{operator}.{len(self._nodes)}.{place}" for place in range(count)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results

    def column(self, values: str) -> str:
        """`[rows]` as `[rows, 1]`."""
        return self.op("Unsqueeze", values, [1])

    def count(self, conditions: str) -> str:
        """How many of each row's conditions hold."""
        ones = self.op("Cast", conditions, to=TensorProto.INT64)
        return self.op("ReduceSum", ones, [1], keepdims=0)

    def lookup(self, table: NDArray[np.int64], *places: str | int) -> str:
        """Each row's entry. A place is -1 for the last, and the last place differs by row."""
        rows = self.op("Shape", places[-1])
        columns = [self.column(self.op("Expand", place, rows)) for place in places]
        return self.op("GatherND", table, self.op("Concat", *columns, axis=1))

    def call(self, model: onnx.ModelProto, argument: str) -> str:
        """The result of a model that has one input and one output."""
        inner = onnx.compose.add_prefix(model, "fl-fair/model/").graph
        self._nodes.append(helper.make_node("Identity", [argument], [inner.input[0].name]))
        self._nodes.extend(inner.node)
        self._constants.extend(inner.initializer)
        return inner.output[0].name

    def finish(self, about: str) -> onnx.ModelProto:
        inputs = list(self._inputs.values())
        graph = helper.make_graph(self._nodes, "fl-fair", inputs, self._outputs, self._constants)
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="fl-fair",
            doc_string=about,
        )

    def _constant(self, value: Any) -> str:
        name = f"fl-fair/constant.{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
