"""CUDA's streams, events and captures on a simulated clock, below torch's own context managers."""

import contextlib
import time

import torch

CYCLE, LAUNCH = 1e-9, 5e-6


class SimulatedCuda:
    def __init__(self, monkeypatch):
        gpu = self
        self.now = 0.0
        self.streams = []
        self.graph = None  # That is being captured.
        self.is_generator_capturing = False

        class Stream:
            device = torch.device("cuda", 0)

            def __init__(self):
                self.done_at, self.graph = 0.0, None
                gpu.streams.append(self)

            def wait_stream(self, other):
                self.done_at = max(self.done_at, other.done_at)
                if other.graph:
                    self.graph = other.graph
                    self.graph.unjoined.discard(other)

            def __enter__(self):  # As in torch, this goes past `set_stream`.
                self.before, gpu.current = gpu.current, self

            def __exit__(self, *error):
                gpu.current = self.before

        class Event:
            def __init__(self, enable_timing=False):
                pass

            def record(self):
                self.at, self.graph = max(gpu.now, gpu.current.done_at), gpu.current.graph

            def wait(self, stream):
                stream.done_at, stream.graph = max(stream.done_at, self.at), self.graph

            def query(self):
                return self.at <= gpu.now

            def synchronize(self):
                gpu.now = max(gpu.now, self.at)

            def elapsed_time(self, end):
                return (end.at - self.at) * 1e3

        class CUDAGraph:
            def capture_begin(self, *pool, **options):
                self.seconds, self.is_broken, self.unjoined = 0.0, False, set()
                self.origin = gpu.current
                gpu.graph = gpu.current.graph = self
                gpu.is_generator_capturing = True

            def capture_end(self):
                gpu.graph = None
                for stream in gpu.streams:
                    stream.graph = None
                if self.is_broken or self.unjoined - {self.origin}:
                    raise RuntimeError("operation failed due to a previous error during capture")
                gpu.is_generator_capturing = False

            def replay(self):
                gpu.launch(self.seconds)

        self.current, zeros = Stream(), torch.zeros
        parts = {
            "Stream": Stream,
            "Event": Event,
            "CUDAGraph": CUDAGraph,
            "current_stream": lambda device=None: self.current,
            "set_stream": lambda stream: setattr(self, "current", stream),
            "synchronize": self.synchronize,
            "graph_pool_handle": lambda: (0, 1),
            "_sleep": lambda cycles: self.launch(cycles * CYCLE),
            "_get_device_index": lambda *args: 0,
        }
        for name, part in parts.items():
            monkeypatch.setattr(torch.cuda, name, part)
        monkeypatch.setattr(torch.cuda.graph, "default_capture_stream", None)
        monkeypatch.setattr(torch._C, "_host_emptyCache", contextlib.nullcontext, raising=False)
        monkeypatch.setattr(torch, "zeros", lambda *size, device=None: zeros(*size))
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

    def launch(self, seconds, stream=None):
        stream = stream or self.current
        self.now += LAUNCH
        if stream.graph:
            stream.graph.seconds += seconds
            stream.graph.unjoined.add(stream)
        else:
            stream.done_at = max(stream.done_at, self.now) + seconds

    def synchronize(self, device=None):
        if self.graph:
            self.graph.is_broken = True
            raise RuntimeError("operation not permitted when stream is capturing")
        self.now = max(self.now, *(stream.done_at for stream in self.streams))
