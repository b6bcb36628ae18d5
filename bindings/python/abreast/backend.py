"""Abreast as an ``onnx.backend``, for ONNX's test runner and tools that take one. It needs the onnx package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._devices import devices
from ._errors import Error, InvalidArgument
from ._session import InferenceSession


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [port.name for port in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, the inputs in order, or a mapping. The outputs can be had by position or by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(self._input_names):
                raise InvalidArgument(f"the model takes {len(self._input_names)} inputs, not {len(values)}")
            inputs = dict(zip(self._input_names, values, strict=False))
        return self._outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    """A device is ONNX's ``CPU`` or ``CUDA:0``, or any selector. Keyword arguments are a session's settings."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            return bool(devices(device))
        except Error:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # The test runner passes its own tolerances on.
        settings = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return BackendRep(InferenceSession(model.SerializeToString(), devices=device, **settings))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, at ``opset_version`` or else ONNX's newest."""
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version() if node.domain == "" else 1)
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        untyped = onnx.helper.make_empty_tensor_value_info
        outputs = [untyped(name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", [untyped(name) for name in inputs], outputs)
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, inputs, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
