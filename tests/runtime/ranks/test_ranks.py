"""A variant in several processes, held against one."""

import json

import pytest

from support import QUICK

pytestmark = pytest.mark.slow

MLP = """
params: {{batch: {batch}}}
imports: [import os, import signal, import torch.distributed as dist]
code: |
  def summed(x, scale=1):
      dist.all_reduce(x := x.clone())
      return x * scale

  def reduce(model, divisor):
      for weight in model.parameters():
          weight.grad = summed(weight.grad, 1 / divisor)

  class Sliced(nn.Sequential):
      def __init__(self):
          super().__init__(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 4, bias=False))

  def slices(baseline, rank):
      found = {{name: baseline[name].chunk(2)[rank] for name in ("0.weight", "0.bias")}}
      return found | {{"2.weight": baseline["2.weight"].chunk(2, 1)[rank]}}
inputs: {{x: [batch, 8]}}
model: ["nn.Linear(8, 12)", nn.Tanh(), "nn.Linear(12, 4, bias=False)"]
call: model(x)
variants:
  single:
  {variants}
checks: {{{checks}}}
{more}
"""
TRAIN = (
    "train: {loss: output.square().mean(), optimizer: 'torch.optim.SGD(model.parameters(), 0.1)'}"
)
DDP = "{ranks: 2, split: batch, model: nn.parallel.DistributedDataParallel(model)}"
SLICED = "ranks: 2, model: Sliced(), weights: 'slices(baseline, rank)'"


def spec(checks="equivalence: ", more="", batch=6, **variants):
    lines = "\n  ".join(f"{name}: {text}" for name, text in variants.items())
    return MLP.format(variants=lines, checks=checks, more=more, batch=batch)


def test_each_rank_is_held_to_its_share_and_a_failure_says_where(run):
    done = run(
        spec(
            "equivalence: , explain: ",
            batch=7,
            rows="{ranks: 2, split: batch}",
            sliced=f"{{{SLICED}, call: summed(model(x))}}",
            partial=f"{{{SLICED}}}",
            halved=f"{{{SLICED}, call: 'summed(model(x), 0.5)'}}",
            one_row="{ranks: 2, split: batch, call: model(x) + rank}",
            one_replica="{ranks: 2, call: model(x) + rank}",
            first_only="{ranks: 2, output_ranks: 0, call: model(x) + rank}",
            lost="{ranks: 2, model: Sliced(), weights: 'slices(baseline, 0)'}",
        )
    )
    assert {done.status(name) for name in ("rows", "sliced", "first_only")} == {"pass"}
    assert "partial sum" in done.reason("partial")
    assert done.metric("partial", "explain/difference", "where") == "2"
    assert "1/2 of the baseline's" in done.reason("halved")
    assert done.reason("one_row").endswith("on rank 1, in its shard [4:7, :]")
    assert done.reason("one_replica").endswith("on rank 1; the replicas have drifted apart")
    assert done.reason("lost") == "no rank holds 48 elements of the baseline's 0.weight"
    assert done.status("lost") == "error"


def test_training_reads_gradients_after_they_are_reduced(run):
    by_hand = "{ranks: 2, split: batch, train: {before_step: 'reduce(model, %s)'}}"
    checks = "equivalence: {gradients: true, steps: 1}, explain: "
    done = run(spec(checks, TRAIN, ddp=DDP, mean=by_hand % "ranks", sum=by_hand % 1))
    for name in ("ddp", "mean"):
        assert {r["status"] for r in done.results if r["variant"] == name} == {"pass"}
    assert "2 times the baseline's" in done.reason("sum", "equivalence/gradients")
    assert done.metric("sum", "explain/difference", "where") == ""


def test_the_gradient_of_a_split_input_is_scaled_to_match(run):
    done = run(spec("equivalence: {gradients: true}", ddp=DDP))
    covered = done.one("ddp", "equivalence/gradients")["covered"]["tensors"]
    assert done.code == 0 and {"input x", "0.weight"} <= set(covered)


def test_uneven_rows_are_a_cause_in_training(run):
    done = run(spec("equivalence: {steps: 1}", TRAIN, batch=5, ddp=DDP))
    assert "batch is dealt unevenly" in done.reason("ddp", "equivalence/state")


def test_nothing_that_a_rank_does_hangs_the_run_or_blames_its_neighbour(run):
    calls = {
        "alone": "model(x if rank else summed(x))",
        "unlike": "summed(x[: 1 + rank])",
        "crossed": "dist.recv(x, 1 - rank)",
        "raises": "summed(x * [1][rank])",
        "crashes": "summed(os.kill(os.getpid(), signal.SIGTERM) if rank else x)",
        "right": "model(x)",
    }
    done = run(spec(**{name: f"{{ranks: 2, call: '{call}'}}" for name, call in calls.items()}))
    told = {name: done.reason(name) for name in calls}
    assert "rank 0: waits in all_reduce of [6, 8] float32, at spec.yaml:5:" in told["alone"]
    assert "rank 1: has finished the call" in told["alone"]
    assert "rank 0: all_reduce of [1, 8]" in told["unlike"] and "rank 1: all_" in told["unlike"]
    assert "rank 1: waits in recv of [6, 8] float32 from rank 0" in told["crossed"]
    assert told["raises"].startswith("on rank 1, IndexError")
    assert told["crashes"].startswith("on rank 1, the process crashed")
    assert [done.status(name) for name in calls] == ["error"] * 5 + ["pass"]


def test_stress_and_invariants_reach_the_ranks(run):
    checks = (
        "stress: {trials: 3, parts: [sizes, bounds]}, invariants: {independent: batch, trials: 3}"
    )
    leaky = "{ranks: 2, call: 'model(x) + len(x) % 2 * x.mean(0)[:4]'}"
    done = run(spec(checks, rows="{ranks: 2, split: batch}", leaky=leaky))
    parts = "stress/sizes", "stress/bounds", "invariants/independent"
    assert [done.status("rows", part) for part in parts] == ["pass"] * 3
    assert [done.status("leaky", part) for part in parts] == ["fail", "pass", "fail"]


def test_what_needs_one_process_is_not_proven(run):
    done = run(spec("invariants: {derivative: true}", ddp=DDP))
    assert done.status("ddp", "invariants/derivative") == "skipped"
    assert done.printed.splitlines()[-1].startswith("NOT PROVEN")


def test_costs_are_the_slowest_ranks_with_collectives_and_memory_by_rank(run):
    slow = (
        "{ranks: 2, call: 'model(summed(x, 0.5) + time.sleep(0.02 * rank).__sizeof__() * 0)',"
        " imports: [import time], checks: {collectives: {assert: [\"calls['all_reduce'] == 1\"]}}}"
    )
    done = run(spec("equivalence: , timing: , memory: , collectives: ", slow=slow), *QUICK)
    assert done.code == 0 and "gloo stands in for NCCL" in done.printed
    assert min(done.one("slow", "timing/forward")["samples"]) > 0.02
    assert done.metric("slow", "collectives/forward", "bytes")["all_reduce"] == 6 * 8 * 4
    assert len(done.metric("slow", "memory/forward", "peak_bytes_by_rank")) == 2


def test_watching_a_collective_keeps_no_tensor_alive(run):
    call = "model(x) + sum((lambda big: summed(big[:1]))(torch.zeros(2**18)) for _ in range(8))"
    done = run(spec("equivalence: , memory: ", ranked=json.dumps({"ranks": 2, "call": call})))
    assert 2**20 < done.metric("ranked", "memory/forward", "peak_bytes") < 2**21


def test_work_that_is_not_parallel_at_all_is_not_proven(run):
    done = run(spec(idle="{ranks: 2}"))
    assert done.status("idle") == "pass" and "nothing is parallel" in done.printed
    assert done.printed.splitlines()[-1].startswith("NOT PROVEN (idle is unchecked)")


def test_ordinary_mistakes_in_a_step_are_no_pass(run):
    def split(**train):
        return json.dumps({"ranks": 2, "split": "batch", "train": train})

    zero = "ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)"
    later = "handles = [dist.all_reduce(torch.ones(1), async_op=True)]; reduce(model, 2)"
    mean, halves = "reduce(model, 2)", "output.square().mean() / 2"
    text = spec(
        "equivalence: {steps: 1}",
        TRAIN.replace("SGD(model.parameters(), 0.1)", "Adam(model.parameters())")
        + "\nlet: {whole: batch}",
        batch=8,
        zero=split(optimizer=zero, before_step=mean),
        zero_summed=split(optimizer=zero, before_step="reduce(model, 1)"),
        waited=split(before_step=f"{later}; handles[0].wait()"),
        unwaited=split(before_step=later),
        pieces=split(accumulate={"batch": 2}, loss=halves, before_step=mean),
        by_whole=split(loss="output.square().mean(1).sum() / whole", before_step=mean),
    )
    done = run(
        text.replace(
            "[import os,",
            "[from torch.distributed.optim import ZeroRedundancyOptimizer, import os,",
        )
    )
    for name in ("zero", "waited", "pieces"):
        assert done.status(name, "equivalence/state") == "pass"
    assert "2 times the baseline's" in done.reason("zero_summed", "equivalence/state")
    assert done.reason("unwaited").startswith("nothing waits for the asynchronous all_reduce")
    assert "1/2 of the baseline's" in done.reason("by_whole")
