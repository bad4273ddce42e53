"""The onnxruntime backend: torch.onnx.export, run by ONNX Runtime."""

import functools
import logging
import os
import tempfile
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from ..core.backend import BackendMetrics
from ..core.devices import uses_tf32
from ..core.errors import Refusal, Skip
from ..core.prepared import Prepared
from ..core.scope import Scope
from ..core.settings import dtype_of
from .building import GraphFacts
from .exporting import ExportingBackend
from .flat import FlatModule, FlatTensors

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
CUDNN_NODES = ("Conv", "ConvTranspose", "RNN", "LSTM", "GRU")


def run_bound(session: Any, binding: Any, held: object) -> Any:
    session.run_with_iobinding(binding)
    return binding.get_outputs()


class OnnxruntimeBackend(ExportingBackend):
    name = "onnxruntime"
    is_opaque = is_foreign = True
    uses_torch_memory = has_cpu_nodes = False

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self.ort, self.onnx = import_module("onnxruntime"), import_module("onnx")
        import_module("onnxscript")  # The exporter needs it.
        self.provider = PROVIDERS.get(prepared.device.type, "")
        if self.provider not in self.ort.get_available_providers():
            raise Skip(f"this onnxruntime has no execution provider for {prepared.device.type}")
        if self.keeps_outputs and not hasattr(self.ort.OrtValue, "from_dlpack"):
            raise Skip("on CUDA this needs onnxruntime-gpu 1.26 or later")
        if dtype_of(prepared.settings.autocast):
            raise Refusal("onnxruntime cannot honour autocast; set dtype instead")

    @property
    def keeps_outputs(self) -> bool:
        """On the device. A plain run would copy them to the host, inside the timer."""
        return self.prepared.device.type != "cpu"

    def open_session(self, path: str, changes: Scope, uses_cudnn: bool, is_strict: bool) -> Any:
        device, options = self.prepared.device, self.ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Threads spin within a run, as by default, but not on into the next variant's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        provided: Scope = {}
        if device.type != "cpu":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(is_strict)))
            provided["device_id"] = torch.cuda.current_device()
            # It has one flag, on by default, where torch has two.
            in_cudnn = uses_cudnn and uses_tf32(torch.backends.cudnn)
            provided["use_tf32"] = int(in_cudnn or uses_tf32(torch.backends.cuda.matmul))
        for name, value in changes.items():
            setattr(options, name, value)
        session = self.ort.InferenceSession(
            path, options, providers=[(self.provider, provided)], enable_fallback=False
        )
        session.disable_fallback()
        if session.get_providers()[0] != self.provider:
            raise Refusal(f"onnxruntime could not start {self.provider}")
        return session

    def build(self, module: FlatModule, tensors: FlatTensors) -> Any:
        if module.example.changes_inputs:
            raise Skip("the work changes its inputs, which an ONNX graph cannot")
        # It warns, on every export, of each torchvision operator that is absent.
        logging.getLogger("torch.onnx._internal.exporter._registration").setLevel("ERROR")
        options: Scope = {"dynamo": True, "verbose": False} | self.export_options(module)
        changes = options.pop("session", {})
        names = [f"input_{index}" for index in range(len(tensors))]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = os.path.join(folder, "model.onnx")
            torch.onnx.export(module, tensors, path, input_names=names, **options)
            graph = self.onnx.load(path, load_external_data=False).graph
            stored = sum(os.path.getsize(entry) for entry in os.scandir(folder))
            self.weight_bytes = stored - sum(node.ByteSize() for node in graph.node)
            self.code = "\n".join(
                f"{', '.join(n.output)} = {n.op_type}({', '.join(n.input)})" for n in graph.node
            )
            uses_cudnn = any(node.op_type in CUDNN_NODES for node in graph.node)
            try:
                session = self.open_session(path, changes, uses_cudnn, is_strict=True)
            except Exception as error:
                if "fallback to CPU EP" not in str(error):
                    raise
                # Even nodes that only compute shapes are placed on the CPU, by design.
                session = self.open_session(path, changes, uses_cudnn, is_strict=False)
                self.has_cpu_nodes = True
        if self.keeps_outputs:
            return functools.partial(run_bound, session)
        return functools.partial(session.run, None)

    def to_native(self, tensors: FlatTensors) -> tuple[Any, ...]:
        session = self.current.args[0] if self.keeps_outputs else self.current.func.__self__
        # The exporter drops inputs that the graph does not use.
        used = {entry.name for entry in session.get_inputs()}
        named = {f"input_{index}": tensor for index, tensor in enumerate(tensors)}
        dense = {name: t.detach().contiguous() for name, t in named.items() if name in used}
        if not self.keeps_outputs:
            return ({name: tensor.numpy() for name, tensor in dense.items()},)
        binding, device = session.io_binding(), self.prepared.device
        values = {name: self.ort.OrtValue.from_dlpack(tensor) for name, tensor in dense.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for entry in session.get_outputs():
            index = torch.cuda.current_device() if device.type == "cuda" else 0
            binding.bind_output(entry.name, device.type, index)
        return binding, values

    def from_native(self, outputs: Any) -> Sequence[torch.Tensor]:
        return list(map(from_dlpack if self.keeps_outputs else torch.from_numpy, outputs))

    def metrics(self) -> BackendMetrics:
        provider = f"{self.provider}, {PROVIDERS['cpu']}" if self.has_cpu_nodes else self.provider
        return {**super().metrics(), "provider": provider}

    def graph(self) -> GraphFacts:
        return {"code": self.code}
