"""ONNX Runtime's execution providers as Abreast's devices."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from . import _native
from ._devices import Device, devices
from ._errors import InvalidArgument, NoDevice
from ._settings import MachineSettings, Settings

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

SUFFIX = "ExecutionProvider"

# Each back end's own provider. A plugin's is named after it.
NAMES = {
    "cpu": "CPU",
    "cuda": "CUDA",
    "vulkan": "Vulkan",
    "opencl": "OpenCL",
    "level-zero": "LevelZero",
    "openvx": "VSINPU",
    "ascend": "CANN",
}

# The others reach hardware that one of the back ends may reach too.
SELECTORS = {name: backend for backend, name in NAMES.items()} | {
    "Tensorrt": "cuda",
    "NvTensorRTRTX": "cuda",
    "Dnnl": "cpu",
    "Xnnpack": "cpu",
    "Dml": "gpu",
    "MIGraphX": "gpu",
    "ROCM": "gpu",
    "WebGpu": "gpu",
}


def selector_of(provider: str, options: Mapping[str, Any]) -> str:
    name = provider.removesuffix(SUFFIX)
    if name == "OpenVINO":
        # As in "NPU", "GPU.1" or "GPU_FP32".
        return str(options.get("device_type", "CPU")).partition("_")[0].replace(".", ":").lower()
    selector = SELECTORS.get(name, name)
    return selector if selector == "cpu" else f"{selector}:{options.get('device_id', 0)}"


def present(providers: Providers, options: Sequence[Mapping[str, Any]] | None, settings: Settings) -> list[str]:
    """Selectors for the providers that are here. As in ONNX Runtime, the others are passed over with a warning."""
    if isinstance(providers, str):
        raise InvalidArgument(f"providers must be a list, as in [{providers!r}]")
    if options and len(options) != len(providers):
        raise InvalidArgument("providers and provider_options must be as long as each other")
    machine = {name: value for name, value in settings.items() if name in MachineSettings.__annotations__}
    selectors = []
    for position, provider in enumerate(providers):
        name, own_options = (provider, options[position] if options else {}) if isinstance(provider, str) else provider
        selector = selector_of(name, own_options)
        try:
            _native.devices(selector, machine)
        except NoDevice as absence:
            warnings.warn(f"{name} is not available: {absence}", stacklevel=4)
        else:
            selectors.append(selector)
    return list(dict.fromkeys(selectors)) or ["cpu"]


def providers_of(used: Iterable[Device]) -> list[str]:
    return list(dict.fromkeys(NAMES.get(device.backend, device.backend) + SUFFIX for device in used))


def get_available_providers() -> list[str]:
    """The providers that have real hardware here, in order of preference."""
    host, *others = devices()
    return providers_of([*(device for device in others if not device.software and device.kind != "cpu"), host])


def get_device() -> str:
    """``GPU`` if there is a real one, and else ``CPU``."""
    return "GPU" if any(device.kind == "gpu" and not device.software for device in devices()) else "CPU"
