"""The in-place pass on seeded random graphs."""

import copy
import operator
import random

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

from specgen.runtime.backends.inplace import reuse_intermediates

UNARY = [
    F.relu,
    torch.relu,
    torch.sigmoid,
    torch.tanh,
    F.silu,
    F.gelu,
    operator.neg,
    "abs",
    "sigmoid",
]
BINARY = [operator.add, operator.mul, operator.sub, torch.maximum, operator.truediv, "mul"]
VIEWS = [
    ("t",),
    ("contiguous",),
    ("reshape", -1, 4),
    ("expand", 4, 4),
    ("narrow", 0, 1, 1),
    ("float",),
    ("detach",),
]
OTHERS = [("double",), ("long",), ("sum", 0, True), ("clone",), ("add_", 1)]


def inputs_for(seed):
    generator = torch.Generator().manual_seed(seed)
    square, row = torch.randn(4, 4, generator=generator), torch.randn(1, 4, generator=generator)
    return [square, row, square[:, :1].clone(), torch.randint(-3, 4, (4, 4), generator=generator)]


def random_graph(seed):
    """Also gives the pointwise nodes."""
    choose, root, graph = random.Random(seed), nn.Module(), fx.Graph()
    root.weight = nn.Parameter(torch.linspace(-2, 2, 16).view(4, 4))
    values = {graph.placeholder(f"x{i}"): value for i, value in enumerate(inputs_for(0))}
    values[graph.get_attr("weight")] = root.weight.detach().clone()
    pointwise = []
    while len(values) < 17:
        first, second = (
            choose.choice(list(values)[-choose.choice([2, 2, 20]) :]) for _ in range(2)
        )
        kind = choose.choice([UNARY, BINARY, BINARY, VIEWS, OTHERS])
        target, *extra = step if isinstance(step := choose.choice(kind), tuple) else (step,)
        args = (first, *([choose.choice([second, second, 1.5])] if kind is BINARY else extra))
        real = [values[a] if isinstance(a, fx.Node) else a for a in args]
        try:
            value = (
                getattr(real[0], target)(*real[1:]) if isinstance(target, str) else target(*real)
            )
        except (RuntimeError, TypeError, IndexError):
            continue
        node = graph.create_node(
            "call_method" if isinstance(target, str) else "call_function", target, args
        )
        values[node] = value
        if kind in (UNARY, BINARY):
            pointwise.append(node.name)
    graph.output((node, choose.choice(list(values))))
    return fx.GraphModule(root, graph), pointwise


def behaviour(module, seed):
    """All that a caller could notice."""
    module, inputs = copy.deepcopy(module), inputs_for(seed)
    seen = [*module(*inputs), *inputs, module.weight]
    return [(t.dtype, t.shape, t.stride(), repr(t.tolist())) for t in seen]


def is_rewritten(node):
    return "out" in node.kwargs or node.kwargs.get("inplace")


def surely_reusable(module, pointwise):
    """By the graph alone: a fresh value, read only by one pointwise node of its own form."""
    run = fx.Interpreter(copy.deepcopy(module), garbage_collect_values=False)
    run.run(*inputs_for(0))
    form = {
        node: (v.shape, v.stride(), v.dtype) for node, v in run.env.items() if torch.is_tensor(v)
    }
    return {
        node.name
        for node in form
        if node.name in pointwise
        for operand in node.all_input_nodes
        if operand.name in pointwise and len(operand.users) == 1 and form[operand] == form[node]
    }


@pytest.mark.slow
@torch.no_grad()
def test_random_graphs_keep_their_results_and_lose_their_intermediates():
    reused = 0
    for seed in range(400):
        module, pointwise = random_graph(seed)
        before, due = [behaviour(module, s) for s in (0, 1)], surely_reusable(module, pointwise)
        weight = module.weight.clone()
        reuse_intermediates(module, inputs_for(0))
        module.weight.copy_(weight)
        assert [behaviour(module, s) for s in (0, 1)] == before, module.code
        assert due <= {node.name for node in module.graph.nodes if is_rewritten(node)}, module.code
        reused += len(due)
    assert reused > 200


kept = []


@fx.wrap
def remember(x):
    kept.append(x)
    return x


def read_later(x):
    y = x.sin()
    view = y.t()
    return y.relu() + view.sum()


def only_its_shape_is_read_later(x):
    y = x.mm(x)
    return y.relu().view(y.shape[0], -1)


def overlaps_itself(x):
    y = x.mm(x)
    return y + y.t()


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: x.relu(), []),
        (lambda x: x.view(2, 8).relu(), []),
        (lambda x: x.mm(x).view(2, 8).relu(), ["relu"]),
        (lambda x: x.mm(x)[:, ::2].relu(), []),
        (lambda x: x.mm(x).sum(0) + x, []),
        (lambda x: x.mm(x) + x.double(), ["add"]),
        (lambda x: x.long().sigmoid(), []),
        (lambda x: 2 - x.mm(x), ["sub"]),
        (lambda x: remember(x.mm(x)).relu(), []),
        (read_later, ["add"]),
        (only_its_shape_is_read_later, ["relu"]),
        (overlaps_itself, []),
    ],
)
def test_what_is_rewritten(function, names):
    module, x = fx.symbolic_trace(function), torch.randn(4, 4)
    reuse_intermediates(module, [x])
    assert [node.name for node in module.graph.nodes if is_rewritten(node)] == names
    assert torch.equal(module(x), function(x))
