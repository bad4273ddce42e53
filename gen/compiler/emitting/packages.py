"""What to install for a module. A name on PyPI may be a stranger's, so none is guessed."""

import sys
from collections.abc import Iterable

DISTRIBUTIONS = {
    name: name
    for name in "einops numpy onnx onnxruntime onnxscript scipy timm torchao torchvision transformers triton".split()
} | {"PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}
# These must match the installed torch, so a script's dependencies cannot list them.
TIED_TO_TORCH = {
    "fbgemm_gpu": "pip install fbgemm-gpu-cpu (fbgemm-gpu for CUDA), in the version for this torch",
    "intel_extension_for_pytorch": "pip install intel-extension-for-pytorch==2.8.0 torch==2.8.0",
    "torch_npu": "pip install torch-npu, in the version for this torch",
    "apex": "install it from github.com/NVIDIA/apex; the PyPI package of that name is another",
}
ONNX = ("onnx", "onnxruntime", "onnxscript")
ALWAYS_THERE = sys.stdlib_module_names | {"torch", "functorch"}


def third_party(modules: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(modules) if name not in ALWAYS_THERE]


def install_hint(module: str) -> str:
    """Empty for what may be the user's own."""
    if module in ONNX:
        return f"pip install {' '.join(ONNX)}"
    if module in DISTRIBUTIONS:
        return f"pip install {DISTRIBUTIONS[module]}"
    return TIED_TO_TORCH.get(module, "")
