"""Abreast's own settings, which are keyword arguments."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from ._devices import Device


class MachineSettings(TypedDict, total=False):
    """The settings that decide which devices there are."""

    threads: int | None
    """How many threads compute on the CPU. One for each core by default."""
    splits: Mapping[str, str]
    """Devices to divide, as in ``{"cpu": "equally:2"}``, so that selectors can name ``cpu:0.1``."""
    options: Mapping[str, str | int]
    """The back ends' own options, by ``BACKEND.NAME``."""
    cache_dir: str | os.PathLike[str] | None
    """Where kernels and measurements are kept: the user's cache folder by default, or nowhere."""
    plugins: Sequence[str | os.PathLike[str]]
    """Shared libraries that hold more back ends."""


class Settings(MachineSettings, total=False):
    """Where and how a session runs."""

    devices: str | Sequence[str | Device]
    """Selectors, in order of preference. By default, the CPU and every real accelerator."""
    fallback: bool
    """Whether the CPU takes what the named devices don't, and a run goes on after one fails. True by default."""
    policy: Literal["priority", "latency", "throughput"] | None
    """How nodes are shared. By default, by priority if any device is named, and else by measured latency."""
    precision: Literal["model", "f16", "bf16"]
    """The precision of float32 arithmetic. The model's own by default."""
    pins: Mapping[str, str | Device]
    """Forced placements, by a node's name or ``op:TYPE``."""
    memory_limits: Mapping[str, int]
    """The most bytes that the model may take on a device. It is split so that it fits."""
    timeout: float | None
    """Seconds after which a device that has not finished a partition counts as lost, and planning or a loop fails.

    No limit by default.
    """
    measuring_budget: float
    """Seconds that a session may spend measuring. 60 by default."""
    loop_limit: int
    """How many passes one run may make through the model's loops. A million by default."""
    seed: int | None
    """Fixes sampling, and the random operators that have no seed of their own. By default, they differ every time."""
