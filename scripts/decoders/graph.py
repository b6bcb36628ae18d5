"""Writing an ONNX graph as nested calls."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

# A value's name, or a constant.
Operand = str | int | float | list[int] | NDArray[Any]
Shape = Sequence[int | str]

MICROSOFT = "com.microsoft"
FLOAT, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL
INT32, INT64 = onnx.TensorProto.INT32, onnx.TensorProto.INT64


class Graph:
    """A branch of an If has nodes of its own, and shares its parent's inputs and weights."""

    def __init__(self, parent: Graph | None = None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, onnx.ValueInfoProto] = parent.inputs if parent else {}
        self.constants: dict[str, onnx.TensorProto] = parent.constants if parent else {}
        self.numbers: Iterator[int] = parent.numbers if parent else itertools.count()

    def input(self, name: str, dtype: int, shape: Shape) -> str:
        self.inputs[name] = helper.make_tensor_value_info(name, dtype, shape)
        return name

    def constant(self, value: Operand, name: str | None = None) -> str:
        if isinstance(value, str):
            return value
        name = name or f"constant_{next(self.numbers)}"
        array = np.asarray(value)
        self.constants[name] = numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name)
        return name

    def weights(self, name: str, spread: float, *shape: int) -> str:
        """The same name gives the same numbers, in any graph."""
        return self.constant(seeded(name).normal(0, spread, shape), name)

    def several(self, count: int, op_type: str, *operands: Operand, domain: str = "", **attributes: Any) -> list[str]:
        name = f"{op_type}_{next(self.numbers)}"
        outputs = [f"{name}.{index}" for index in range(count)]
        inputs = [self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, domain=domain, **attributes))
        return outputs

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(1, op_type, *operands, **attributes)[0]

    def extent(self, value: str, axis: int) -> str:
        return self("Gather", self("Shape", value), axis)

    def as_branch(self, results: Sequence[str]) -> onnx.GraphProto:
        outputs = [helper.make_tensor_value_info(self("Identity", result), FLOAT, None) for result in results]
        return helper.make_graph(self.nodes, f"branch_{next(self.numbers)}", [], outputs)

    def save(self, path: Path, outputs: Mapping[str, str], opset: int = 21) -> None:
        self.nodes += [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        declared = [helper.make_tensor_value_info(name, FLOAT, None) for name in outputs]
        inputs, constants = list(self.inputs.values()), list(self.constants.values())
        graph = helper.make_graph(self.nodes, path.stem, inputs, declared, constants)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def seeded(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))
