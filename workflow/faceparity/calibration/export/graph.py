"""Write an ONNX graph as ordinary arithmetic."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 18, 8
"""Old enough for ONNX Runtime 1.14."""
Shape = list[int | str]


@dataclass(frozen=True, eq=False)
class Value:
    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """An ONNX operator with this as its first input."""
        return self.graph.node(kind, self, *others, **attributes)[0]

    def sum(self) -> "Value":
        """Of each row, as a column."""
        return self.op("ReduceSum", np.array([1]))

    def first_columns(self, count: int) -> "Value":
        return self.op("Slice", np.array([0]), np.array([count]), np.array([1]))

    def column(self, place: int) -> "Value":
        return self.op("Gather", np.array([place]), axis=1)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)


@dataclass
class Graph:
    """Takes and gives float32, and works in float64: a FairCal threshold can lie within 1e-5 of 1."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[tuple[Any, ...], TensorProto] = field(default_factory=dict)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)

    def constant(self, given: Any) -> Value:
        """Only an array of integers stays integer. Equal constants are stored once."""
        is_index = isinstance(given, np.ndarray) and given.dtype.kind == "i"
        array = np.asarray(given, np.int64 if is_index else np.float64)
        key = is_index, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return Value(self, self.constants[key].name)

    def node(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> list[Value]:
        names = [(v if isinstance(v, Value) else self.constant(v)).name for v in inputs]
        outputs = [f"{kind}{len(self.nodes)}_{n}" for n in range(results)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return [Value(self, name) for name in outputs]

    def input(self, name: str, shape: Shape) -> Value:
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return Value(self, name).op("Cast", to=TensorProto.DOUBLE)

    def output(self, name: str, value: Value, shape: Shape, kind: int = TensorProto.FLOAT) -> None:
        """An output that has the name of an input is that input."""
        if name not in (given.name for given in self.inputs):
            self.nodes.append(helper.make_node("Cast", [value.name], [name], to=kind))
        self.outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def model(self, about: dict[str, str]) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes, "calibrator", self.inputs, self.outputs, list(self.constants.values())
        )
        model = helper.make_model(
            graph,
            producer_name="faceparity",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        helper.set_model_props(model, about)
        onnx.checker.check_model(model, full_check=True)
        return model
