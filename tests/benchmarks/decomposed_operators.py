"""Correct pairs that torch wrote: its operators against `torch._decomp`, on its own samples.

Usage: decomposed_operators.py [NAME ...]
"""

import collections
import contextlib
import functools
import gc
import io
import json
import sys
import tempfile
import warnings

import torch
from apart import each_apart
from torch._decomp import decomposition_table
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from corpus import verdict_of
from driving import lineup_of, load_script, results_of
from support import build_script

DTYPES, SEEDS = ("float32", "bfloat16"), range(3)
OPERATORS = {op.full_name: op for op in op_db if op.supports_autograd}
SPEC = {
    "params": {"name": "add", "kind": "float32", "number": 0},
    "imports": ["import decomposed_operators as pairs"],
    "inputs": {"tensors": "pairs.sample(name, kind, number).tensors"},
    "call": "pairs.sample(name, kind, number)(tensors)",
    "variants": {"torch": None, "decomposed": {"context": ["pairs.Decomposed()"]}},
    "checks": {"equivalence": {"gradients": True, "trials": 1, "equal_nan": True}},
}


class Decomposed(TorchDispatchMode):
    is_used = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_kept = func.is_view or func._schema.is_mutable or "empty" in func.__name__
        if func in decomposition_table and not is_kept:
            if (found := decomposition_table[func](*args, **kwargs or {})) is not NotImplemented:
                Decomposed.is_used = True
                return found
        return func(*args, **kwargs or {})


class Call:
    def __init__(self, op, drawn):
        self.op = op
        self.leaves, self.form = tree_flatten(((drawn.input, *drawn.args), drawn.kwargs))
        self.places = [n for n, t in enumerate(self.leaves) if getattr(t, "requires_grad", False)]
        self.tensors = [self.leaves[n].detach() for n in self.places]

    def __call__(self, tensors):
        given = dict(zip(self.places, tensors, strict=True))
        leaves = [
            given.get(n, leaf.clone() if torch.is_tensor(leaf) else leaf)
            for n, leaf in enumerate(self.leaves)
        ]
        args, kwargs = tree_unflatten(leaves, self.form)
        return self.op(*args, **kwargs)


@functools.cache
def sample(name, dtype, seed):
    """The largest of the operator's samples."""
    op = OPERATORS[name]
    torch.manual_seed(seed)
    drawn = op.sample_inputs("cpu", getattr(torch, dtype), requires_grad=True, set_seed=False)
    return max((Call(op, one) for one in drawn), key=lambda c: sum(map(torch.numel, c.tensors)))


def work_of(call, mode):
    """Its outputs and gradients, in plain torch."""
    tensors = [t.clone().requires_grad_() for t in call.tensors]
    torch.manual_seed(0)
    with mode:
        ends = [t for t in tree_leaves(call(tensors)) if getattr(t, "requires_grad", False)]
        gradients = torch.autograd.grad(ends, tensors, [t.detach().cos() for t in ends])
    return [*ends, *gradients]


def kind_of(name):
    """If both forms run. Those that give the same bits would flatter us, and are counted apart."""
    with contextlib.suppress(Exception):
        calls = [sample(name, dtype, 0) for dtype in DTYPES]
        both = [[work_of(c, m) for m in (contextlib.nullcontext(), Decomposed())] for c in calls]
        pairs = (pair for sides in both for pair in zip(*sides, strict=True))
        is_same = all(torch.equal(*(t.nan_to_num() for t in pair)) for pair in pairs)
        return Decomposed.is_used and ("give the same bits" if is_same else "round otherwise")
    return None


def judge(path, name):
    script, rows, kind = load_script(path), [], kind_of(name)
    for dtype in DTYPES if kind else ():
        for seed in SEEDS:
            flags = [f"name={json.dumps(name)}", f"kind={dtype}", f"number={seed}"]
            with contextlib.redirect_stdout(io.StringIO()):
                lineup = lineup_of(script, *(word for flag in flags for word in ("--set", flag)))
                results = results_of(lineup, "equivalence")
            told = [f"{r.part}: {r.reason}" for r in results if r.reason]
            rows.append((kind, dtype, str(verdict_of(r.status for r in results)), name, seed, told))
    return rows


def main(names):
    warnings.simplefilter("ignore")
    sys.modules["decomposed_operators"] = sys.modules[__name__]
    gc.freeze()
    path = build_script(tempfile.mkdtemp(), json.dumps(SPEC))
    rows = sum(each_apart(judge, [(path, name) for name in names or OPERATORS]), [])
    counts = collections.Counter(row[:3] for row in rows)
    statuses = "pass", "inconclusive", "fail"
    print(f"| Operators | dtype | {' | '.join(statuses)} |\n|---|---|---|---|---|")
    for kind, dtype in sorted({row[:2] for row in rows}, reverse=True):
        cells = " | ".join(str(counts[kind, dtype, status]) for status in statuses)
        print(
            f"| {len({row[3] for row in rows if row[0] == kind})} that {kind} | {dtype} | {cells} |"
        )
    for row in rows:
        if row[2] != "pass":
            print(*row, file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
