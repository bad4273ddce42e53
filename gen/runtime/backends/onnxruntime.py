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


class OnnxruntimeBackend(ExportingBackend):
    name = "onnxruntime"
    is_opaque = is_foreign = True
    uses_torch_memory = False

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        self.ort, self.onnx = import_module("onnxruntime"), import_module("onnx")
        import_module("onnxscript")  # The exporter needs it.
        self.provider = PROVIDERS.get(prepared.device.type, "")
        if self.provider not in self.ort.get_available_providers():
            raise Skip(f"this onnxruntime has no execution provider for {prepared.device.type}")
        if dtype_of(prepared.settings.autocast):
            raise Refusal("onnxruntime cannot honour autocast; set dtype instead")

    def open_session(self, path: str, changes: Scope) -> Any:
        device, options = self.prepared.device, self.ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Threads spin within a run, as by default, but not on into the next variant's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        provided: Scope = {}
        if device.type != "cpu":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            provided["device_id"] = torch.cuda.current_device()
            provided["use_tf32"] = int(uses_tf32(torch.backends.cuda.matmul))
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
            self.code = "\n".join(
                f"{', '.join(n.output)} = {n.op_type}({', '.join(n.input)})" for n in graph.node
            )
            session = self.open_session(path, changes)
        run = session.run if self.prepared.device.type == "cpu" else session.run_with_ort_values
        return functools.partial(run, None)

    def to_native(self, tensors: FlatTensors) -> tuple[Any, ...]:
        dense = [tensor.detach().contiguous() for tensor in tensors]
        if self.prepared.device.type == "cpu":
            values = [tensor.numpy() for tensor in dense]
        else:
            values = [self.ort.OrtValue.from_dlpack(tensor) for tensor in dense]
        # The exporter drops inputs that the graph does not use.
        used = {entry.name for entry in self.current.func.__self__.get_inputs()}
        named = {f"input_{index}": value for index, value in enumerate(values)}
        return ({name: value for name, value in named.items() if name in used},)

    def from_native(self, outputs: Any) -> Sequence[torch.Tensor]:
        convert = torch.from_numpy if self.prepared.device.type == "cpu" else from_dlpack
        return [convert(output) for output in outputs]

    def metrics(self) -> BackendMetrics:
        return {**super().metrics(), "provider": self.provider}

    def graph(self) -> GraphFacts:
        return {"code": self.code}
