"""Devices, their random state, and the record of the machine."""

import os
import platform
import random
import re
import sys
import zlib
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from .scope import Skip, Table

RECORDED_VARIABLES = re.compile(
    r"(OMP|GOMP|KMP|MKL|DNNL|ONEDNN|OPENBLAS|ATEN|MALLOC|CUBLAS|CUDNN|PYTORCH|TORCH"
    r"|TORCHINDUCTOR|TORCHDYNAMO)_(?!.*(KEY|TOKEN|SECRET|PASSWORD))"
    r"|LD_PRELOAD|NVIDIA_TF32_OVERRIDE|CUDA_VISIBLE_DEVICES|CUDA_LAUNCH_BLOCKING"
)


def device_module(device: torch.device) -> Any:
    return torch.get_device_module(device.type)


def open_device(name: str) -> torch.device:
    if name.partition(":")[0] == "npu" and find_spec("torch_npu"):
        import_module("torch_npu")
    try:
        device = torch.device(name)
        module = device_module(device)
    except RuntimeError:
        raise Skip(f"this torch has no device {name}") from None
    if not module.is_available() or (device.index or 0) >= module.device_count():
        raise Skip(f"device {name} is not available")
    return device


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        # A device that is registered in Python has no hook behind torch.accelerator's.
        wait = getattr(
            device_module(device), "synchronize", torch.accelerator.synchronize
        )
        wait(*[device] * (device.index is not None and device.type != "mps"))


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)


def random_state(device: torch.device) -> int:
    states = [torch.get_rng_state()]
    if hasattr(device_module(device), "get_rng_state"):
        states.append(device_module(device).get_rng_state(device))
    numbers = [random.getstate(), *(bytes(state.tolist()) for state in states)]
    return 1 + zlib.crc32(repr(numbers).encode())


def cpu_model() -> str:
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            if found := re.search(r"^model name\s*: (.+)", file.read(), re.M):
                return found[1]
    return platform.processor() or platform.machine()


def describe_environment(modules: list[str]) -> Table:
    versions = {}
    for name in ["numpy", *modules]:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    # Reading allow_tf32 raises once the newer fp32_precision flags have been set.
    tf32 = {
        name: (
            flags.fp32_precision == "tf32"
            if hasattr(torch.backends, "fp32_precision")
            else flags.allow_tf32
        )
        for name, flags in {
            "matmul": torch.backends.cuda.matmul,
            "cudnn": getattr(torch.backends.cudnn, "conv", torch.backends.cudnn),
        }.items()
    }
    return {
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": versions,
        "cpu": cpu_model(),
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "cuda": torch.version.cuda,
        "gpus": [
            torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())
        ],
        "tf32": tf32,
        "variables": {
            k: v for k, v in os.environ.items() if RECORDED_VARIABLES.match(k)
        },
    }
