"""Bugs made by mechanical changes to a correct kernel, and a judge of them that owes nothing to `stress`."""

import ast
import copy
import math
import random

import torch
import torch.nn.functional as F

SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Mod: ast.FloorDiv,
}
RENAMES = {"amax": ["amin", "mean"], "maximum": ["minimum"], "reshape": ["view"], "min": ["max"]}


def replacements(node):
    if isinstance(node, ast.Constant) and type(node.value) is int:
        yield from (ast.Constant(node.value + step) for step in (-1, 1, max(2, node.value)))
    elif isinstance(node, ast.Constant) and type(node.value) is float:
        yield from (ast.Constant(node.value * factor) for factor in (0, 0.01, 100))
    elif isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
        if type(node.op) in SWAPS:
            yield ast.BinOp(node.left, SWAPS[type(node.op)](), node.right)
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        yield ast.Compare(node.left, [SWAPS[type(node.ops[0])]()], node.comparators)
    elif isinstance(node, ast.UnaryOp):
        yield from (node.operand, ast.Constant(0))
    elif isinstance(node, ast.Call):
        yield from node.args[:2]
        if isinstance(node.func, ast.Attribute):
            yield node.func.value
            for name in RENAMES.get(node.func.attr, ()):
                yield ast.Call(ast.Attribute(node.func.value, name), node.args, node.keywords)


def mutants_of(code):
    tree, found = ast.parse(code), {}
    for index, node in enumerate(ast.walk(tree)):
        for new in replacements(node):
            twin = copy.deepcopy(tree)
            old = list(ast.walk(twin))[index]
            old.__class__, old.__dict__ = type(new), vars(new) | {"ctx": ast.Load()}
            label = (
                f"line {node.lineno}:{node.col_offset}, {ast.unparse(node)} to {ast.unparse(new)}"
            )
            found.setdefault(ast.unparse(twin), label)
    return {label: text for text, label in found.items()}


def load_kernel(code):
    scope = {"torch": torch, "F": F, "math": math}
    exec(code, scope)
    return scope["kernel"]


def wild(tensor, chooser):
    """Heavy tails, whole numbers or a narrow band, anywhere from 1e-4 to 1e4."""
    forms = [tensor, tensor / (torch.rand_like(tensor) + 0.01), (2 * tensor).trunc(), tensor.relu()]
    size = 10 ** chooser.uniform(-4, 2.5)
    centre = chooser.choice([0, 0, -1, 1]) * 10 ** chooser.uniform(0, 3)
    made = chooser.choice(forms) * chooser.choice([1, size]) + centre
    return made.mT.contiguous().mT if made.dim() > 1 and chooser.random() < 0.2 else made


class Oracle:
    """Brute force: a mutant is a bug if it is grossly off its original on any of many inputs."""

    def __init__(self, family, script, dtype, count=600):
        scenario, chooser = script.scenario(), random.Random(1)
        self.has_gradients, original = family.more.get("gradients"), load_kernel(family.kernel)
        self.rounding, self.cases = 1e-4 if dtype == torch.float32 else 3e-2, []
        torch.manual_seed(1)
        for number in range(count):
            params = dict(scenario.params)
            if number > 1 and chooser.random() < 0.6:
                params = {name: round(150 ** chooser.random()) for name in params}
            args = []
            if scenario.model:
                args.append(script.evaluate(scenario.model, params).eval().to(dtype))
                for tensor in args[0].state_dict().values() if number > 1 else ():
                    if tensor.is_floating_point():
                        tensor.uniform_(0.2, 2)
            for name, tensor in script.evaluate(scenario.inputs, params).items():
                is_free = isinstance(family.inputs[name], list)
                tensor = wild(tensor, chooser) if is_free and number > 1 else tensor
                args.append(tensor.to(dtype) if tensor.is_floating_point() else tensor)
            if (found := self.call(original, args)) is not None and found[1].isfinite().all():
                self.cases.append((args, found))

    def call(self, kernel, args):
        try:
            with torch.set_grad_enabled(bool(self.has_gradients)):
                if not self.has_gradients:
                    output = kernel(*args)
                    return (output.shape, output.dtype), output.double().flatten()
                output = kernel(x := args[0].detach().requires_grad_())
                upstream = torch.arange(output.numel()).sin().view_as(output).to(output)
                both = output.flatten(), torch.autograd.grad(output, x, upstream)[0].flatten()
                return (output.shape, output.dtype), torch.cat(both).detach().double()
        except Exception:
            return None

    def differs(self, kernel, case, share):
        args, (form, expected) = case
        found = self.call(kernel, args)
        if found is None or found[0] != form:
            return True
        return not (found[1] - expected).norm() <= share * expected.norm() + 1e-30

    def depends_on_input(self, code):
        """Right on two normal draws of the usual sizes, and wrong on some other."""
        try:
            kernel = load_kernel(code)
        except Exception:
            return False
        if any(self.differs(kernel, case, self.rounding / 10) for case in self.cases[:2]):
            return False
        return any(self.differs(kernel, case, 0.2) for case in self.cases[2:])
