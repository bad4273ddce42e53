"""The record of what a run ran on."""

import os
import platform
import re
import sys

import torch

from ..core.devices import ask_each_gpu, uses_tf32
from ..core.scope import Scope

RECORDED_VARIABLES = re.compile(
    r"(OMP|GOMP|KMP|MKL|DNNL|ONEDNN|OPENBLAS|ATEN|MALLOC|CUBLAS|CUDNN|PYTORCH|TORCH"
    r"|TORCHINDUCTOR|TORCHDYNAMO)_(?!.*(KEY|TOKEN|SECRET|PASSWORD))"
    r"|LD_PRELOAD|NVIDIA_TF32_OVERRIDE|CUDA_VISIBLE_DEVICES|CUDA_LAUNCH_BLOCKING"
)


def cpu_model() -> str:
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            if found := re.search(r"^model name\s*: (.+)", file.read(), re.M):
                return found[1]
    return platform.processor() or platform.machine()


def describe_machine(modules: list[str]) -> Scope:
    found = {k: getattr(sys.modules.get(k), "__version__", None) for k in ["numpy", *modules]}
    flags = {"matmul": torch.backends.cuda.matmul, "cudnn": torch.backends.cudnn}
    variables = {k: v for k, v in os.environ.items() if RECORDED_VARIABLES.match(k)}
    return {
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "packages": {name: str(version) for name, version in found.items() if version},
        "cpu": cpu_model(),
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "cuda": torch.version.cuda,
        "gpus": [name or "an unusable GPU" for name in ask_each_gpu(torch.cuda.get_device_name)],
        "tf32": {name: uses_tf32(flags[name]) for name in flags},
        "variables": variables,
    }
