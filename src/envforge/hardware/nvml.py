"""Asking the driver through NVML. pynvml's types stay in this module."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from envforge.hardware import machine
from envforge.hardware.machine import Device, Machine, Problem, identify_device
from envforge.model.release import Capability, Release

_PROBLEMS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: machine.NO_DRIVER,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: machine.DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: machine.VERSION_MISMATCH,
    pynvml.NVML_ERROR_NO_PERMISSION: machine.ACCESS_DENIED,
    pynvml.NVML_ERROR_OPERATING_SYSTEM: machine.ACCESS_DENIED,
}


def query_nvml(timeout: float) -> Machine | None:
    """What NVML shows; None if it does not answer, as happens with a wedged GPU."""
    answers: list[Machine] = []
    worker = threading.Thread(target=lambda: answers.append(_query()), daemon=True)
    worker.start()
    worker.join(timeout)
    return answers[0] if answers else None


def _query() -> Machine:
    try:
        pynvml.nvmlInit()
        return _read_machine()
    except pynvml.NVMLError as error:
        unlisted = Problem(f"NVML failed: {error}.", "Run nvidia-smi to see the driver's state.")
        return Machine(problem=_PROBLEMS.get(error.value, unlisted))
    finally:
        _optional(pynvml.nvmlShutdown)


def _read_machine() -> Machine:
    devices, notes = [], []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            devices.append(_read_device(index))
        except pynvml.NVMLError as error:
            devices.append(Device(f"GPU {index}", None))
            notes.append(f"GPU {index} does not answer: {error}.")
    level = _optional(pynvml.nvmlSystemGetCudaDriverVersion_v2) or _optional(
        pynvml.nvmlSystemGetCudaDriverVersion
    )
    driver = _optional(pynvml.nvmlSystemGetDriverVersion) or ""
    return Machine(
        devices=tuple(devices),
        driver=machine.driver_in(driver),
        cuda=Release(level // 1000, level % 1000 // 10) if level else None,
        problem=None if devices else machine.NO_DEVICES,
        notes=tuple(notes),
    )


def _read_device(index: int) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    numbers = _optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    mig_modes = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    return identify_device(
        _optional(pynvml.nvmlDeviceGetName, handle) or f"GPU {index}",
        Capability(*numbers) if numbers and numbers[0] > 0 else None,
        mig=bool(mig_modes and mig_modes[0]),
    )


def _optional(call: Callable[..., Any], *arguments: object) -> Any:
    """None where the call fails: old drivers, WSL and Jetson each lack some of NVML."""
    # Some WSL drivers return a name that is not text.
    with suppress(pynvml.NVMLError, UnicodeDecodeError):
        return call(*arguments)
    return None
