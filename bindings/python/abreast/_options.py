"""ONNX Runtime's options, so that code written for it runs as it is."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ._errors import InvalidArgument
from ._settings import Settings

NO_FALLBACK = "session.disable_cpu_ep_fallback"


class GraphOptimizationLevel(Enum):
    """Has no effect: Abreast always simplifies."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(Enum):
    """Has no effect: Abreast measures whether branches gain from running at once."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """``intra_op_num_threads`` and the entry ``session.disable_cpu_ep_fallback`` take effect.

    The rest only tune ONNX Runtime, and are accepted. Options that would have it write a file or load code are missing.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InvalidArgument(f"the options have no entry {key!r}")
        return self._entries[key]


def settings_of(options: Any) -> Settings:
    """What takes effect of a SessionOptions, which may be ONNX Runtime's own."""
    settings: Settings = {}
    if options.intra_op_num_threads > 0:
        settings["threads"] = options.intra_op_num_threads
    try:
        settings["fallback"] = options.get_session_config_entry(NO_FALLBACK) != "1"
    except (InvalidArgument, RuntimeError):
        pass
    return settings


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Abreast keeps no log, and uses Python's warnings."""


def disable_telemetry_events() -> None:
    """Has no effect: Abreast has no telemetry."""
