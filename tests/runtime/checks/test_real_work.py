"""What is timed is the work itself, on a machine that can be trusted."""

import os

import pytest
import torch

from support import QUICK, REAL_TIMES, every_core_busy

FORWARD = "timing/forward"


def test_remembered_results_are_timed_on_new_inputs(run):
    done = run("""
        threads: 1
        code: |
          import functools, time
          def slow(x):
              time.sleep(1e-3)
              return x * 2
          by_identity, LAST = functools.lru_cache(1)(slow), []
          def by_value(x):
              if not LAST or not torch.equal(LAST[0], x):
                  LAST[:] = x.clone(), slow(x)
              return LAST[1]
        inputs: {x: [8]}
        variants:
          plain: {call: slow(x)}
          identity: {call: by_identity(x)}
          value: {call: by_value(x)}
        checks: {timing: {budget: 0.1}}
        """)
    assert [r["metrics"].get("remembers") for r in done.results] == [None, True, True]
    assert {r["settings"]["inputs"] for r in done.results} == {"fresh"}
    assert min(r["metrics"]["seconds"] for r in done.results) > 5e-4


def test_a_cache_of_weights_keeps_its_gain(run):
    done = run("""
        code: |
          import functools, time
          def packed(weight):
              time.sleep(2e-3)
              return weight.t()
          kept = functools.cache(packed)
        model: nn.Linear(4, 4)
        inputs: {x: [4]}
        variants: {a: {call: x @ packed(model.weight)}, b: {call: x @ kept(model.weight)}}
        checks: {timing: {budget: 0.05}}
        """)
    assert done.metric("b", FORWARD, "remembers") is None
    assert done.metric("b", FORWARD, "speedup") > 10


@pytest.mark.parametrize(
    "call", ["POOL.submit(time.sleep, 2e-3)", "dict(a=[POOL.submit(time.sleep, 2e-3)])", "thread()"]
)
def test_a_future_is_timed_with_its_work(run, call):
    done = run(
        f"""
        code: |
          import concurrent.futures, threading, time
          POOL = concurrent.futures.ThreadPoolExecutor(1)
          def thread():
              (made := threading.Thread(target=time.sleep, args=[2e-3])).start()
              return made
        call: {call}
        checks: {{timing: }}
        """,
        *QUICK,
    )
    assert done.results[0]["metrics"]["seconds"] >= 2e-3


def test_a_coroutine_is_refused(run):
    done = run("imports: [import asyncio]\ncall: asyncio.sleep(1)\nchecks: {timing: }")
    assert done.code == 1 and "asyncio.run" in done.results[0]["reason"]


def test_an_input_is_set_up_once(run):
    done = run(
        """
        code: |
          import types
          STARTS = []
          class Loader:
              def __init__(self):
                  self.workers = None
              def __call__(self):
                  if self.workers is None:
                      STARTS.append(1)
                      self.workers = types.SimpleNamespace()
        inputs: {loader: Loader()}
        call: loader()
        checks: {timing: {repeats: 50, assert: [len(STARTS) == 1]}}
        """,
    )
    assert done.code == 0


READER = """
    code: |
      import time
      class Reader:
          def __init__(self):
              self.handle, self.handles, self.is_open, self.place = None, {}, False, 0
          def opened(self):
              time.sleep(5e-3)
              return 3
          def __call__(self):
              %s
    inputs: {read: Reader()}
    call: read()
    checks: {timing: {repeats: 10}}
    """


@pytest.mark.parametrize(
    ("body", "is_set_up"),
    [
        (
            "self.handle = self.handle or self.opened(); self.place += 1; assert self.place == 1",
            True,
        ),
        ("self.is_open = self.is_open or bool(self.opened())", True),
        ("self.handles.get(0) or self.handles.update({0: self.opened()})", True),
        ("hasattr(self, 'new') or setattr(self, 'new', torch.ones(self.opened()))", True),
        # A remembered result, and work that is done only once.
        ("self.handle = self.handle or torch.ones(1) * self.opened(); return self.handle", False),
        ("rows = [] if self.is_open else [self.opened()]; self.is_open = True; return rows", False),
        ("self.handles or self.opened(); self.handles[len(self.handles)] = 1", False),
    ],
)
def test_set_up_is_told_from_work(run, body, is_set_up):
    done = run(READER % body)
    assert (done.results[0]["metrics"]["seconds"] < 2e-3) == is_set_up
    assert ("set-up untimed" in done.results[0]["summary"]) == is_set_up
    assert done.results[0]["status"] == ("inconclusive" if "setattr" in body else "pass")


def test_a_handle_that_an_input_keeps_gains_its_time(run):
    done = run("""
        code: |
          import sqlite3, time
          class Table:
              def __init__(self):
                  self.link = self.last = None
              def open(self):
                  time.sleep(2e-3)
                  return sqlite3.connect(":memory:")
              def kept(self):
                  self.link = self.link or self.open()
                  return self.link
          ask = lambda link: link.execute("select 7").fetchone()
        inputs: {table: Table()}
        variants:
          anew: {call: ask(table.open())}
          kept: {call: ask(table.kept())}
          added: {call: "ask(vars(table).get('new') or vars(table).setdefault('new', table.open()))"}
          noting: {call: "setattr(table, 'last', 1) or ask(table.open())"}
        checks: {equivalence: , timing: {budget: 0.05}}
        """)
    assert all(done.metric(name, FORWARD, "speedup") > 10 for name in ("kept", "added"))
    assert done.status("noting", "equivalence/inputs") == "fail"


@pytest.mark.parametrize(
    ("read", "change"),
    [
        ("torch.get_num_threads()", "torch.set_num_threads(FIRST + 1)"),
        ("torch.get_default_dtype()", "torch.set_default_dtype(torch.float64)"),
        ("torch.backends.mkldnn.enabled", "torch.backends.mkldnn.enabled = False"),
        ("torch.get_float32_matmul_precision()", "torch.set_float32_matmul_precision('medium')"),
    ],
)
@pytest.mark.parametrize("on_loading", [False, True])
@pytest.mark.sampled
def test_a_global_switch_holds_for_its_own_variant(run, read, change, on_loading):
    done = run(
        f"""
        code: |
          FIRST = {read}
          def change():
              {change}
          def holds(is_changed):
              assert ({read} != FIRST) == is_changed
        variants:
          plain: {{call: holds(False)}}
          changing:
            code: {"change()" if on_loading else "pass"}
            call: {"holds(True)" if on_loading else "change() or holds(True)"}
        checks: {{timing: }}
        """,
        *QUICK,
    )
    assert done.code == 0 and torch.get_default_dtype() == torch.float32


def test_page_faults_are_told(run):
    done = run(
        """
        imports: [import mmap]
        call: mmap.mmap(-1, 64 * mmap.PAGESIZE).write(bytes(64 * mmap.PAGESIZE))
        checks: {timing: }
        """,
        *QUICK,
    )
    assert done.results[0]["metrics"]["page_faults"] == pytest.approx(64, rel=0.2)
    assert "page faults a call" in done.printed


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_threads_on_a_busy_machine_get_no_verdict(run, monkeypatch, threads):
    monkeypatch.setattr(os, "times", REAL_TIMES)
    with every_core_busy():
        done = run(f"""
            threads: {threads}
            inputs: {{x: [512, 512]}}
            variants: {{once: {{call: x @ x}}, thrice: {{call: x @ x @ x @ x}}}}
            checks: {{timing: {{budget: 0.4}}}}
            """)
    result = done.one("thrice", FORWARD)
    if threads == 1:
        assert result["metrics"]["speedup"] < 1
    else:
        assert result["status"] == "inconclusive" and "threads: 1" in result["reason"]
        assert result["metrics"]["busy"] and "speedup" not in result["metrics"]


def test_work_that_is_put_off_or_done_before_is_told(run):
    done = run(
        """
        code: |
          class Lazy(torch.Tensor):
              @classmethod
              def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
                  return NotImplemented
        inputs: {x: [4]}
        variants:
          a: {call: x * 2}
          lazy: {call: "torch.Tensor._make_wrapper_subclass(Lazy, x.shape)"}
          before: {inputs: {y: x * 2}, call: y}
        checks: {timing: }
        """,
        *QUICK,
    )
    assert "returns a Lazy" in done.reason("lazy", FORWARD)
    assert "its own inputs untimed" in done.one("before", FORWARD)["summary"]
