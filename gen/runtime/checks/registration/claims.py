"""What an operator's schema and its fake claim, held against one real call."""

import contextlib
import itertools
import logging
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

from ...values.kinds import identical, is_plain
from ...values.signatures import tensors_among, written_by
from ...values.trees import Leaves
from .calls import CustomCall, is_composite_op, operand_form

# torch's messages that tell of a fault in a registration, and what each means.
REFUSED_ALIAS = "must not also be an input to this custom operator"
PLAIN_CAUSES = {
    "no fake impl|with Meta tensors": "none is registered",
    "DataDependent": "it depends on the values in a tensor",
    r"data pointer|has no storage|not allocated yet|numpy\(\)": "it reads a tensor's memory",
}


def plain_cause(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    # It names the operator, which may be one that another is made of.
    if absent := re.search(r"UnsupportedOperatorException: (\w+)\.(\w+)", text):
        return "none is registered for {}::{}".format(*absent.groups())
    known = (words for sign, words in PLAIN_CAUSES.items() if re.search(sign, text))
    return next(known, re.sub(r"Function \w+ returned", "it gives", text.splitlines()[0])[:200])


def outputs_by_path(output: object) -> Leaves:
    """Unlike `leaves`, it stays out of a symbolic number, which leads to all of sympy."""
    return {f"output{keystr(path)}": leaf for path, leaf in tree_leaves_with_path(output)}


def share_storage(one: object, other: object) -> bool:
    both = [t for t in (one, other) if torch.is_tensor(t) and torch._C._has_storage(t)]
    return len(both) == 2 and both[0].untyped_storage()._cdata == both[1].untyped_storage()._cdata


def sharing_in(call: CustomCall, output: object) -> Iterator[tuple[str, str]]:
    """Each output, with an argument or an earlier output in whose memory it lies."""
    earlier = call.operands()
    for path, value in outputs_by_path(output).items():
        for name, tensors in earlier.items():
            if any(share_storage(value, tensor) for tensor in tensors):
                yield path, name
        earlier[path] = [value]


def schema_fault(first: CustomCall, made: CustomCall, output: object) -> str | None:
    """`made` is a fresh copy of `first`, which has given the output."""
    declared, schema = written_by(made.op, made.args, made.kwargs), made.op._schema
    for name, tensors in made.operands().items():
        for old, new in zip(first.operands()[name], tensors, strict=True):
            # A write counts even where these values happen to survive it.
            is_kept = not new._version and operand_form(old) == operand_form(new)
            is_declared = any(new is other or share_storage(new, other) for other in declared)
            if not (is_declared or (is_kept and identical(old, new))):
                return f"it writes to {name}, which its schema does not declare"
    for index, returned in enumerate(schema.returns):
        own = f"output[{index}]" if len(schema.returns) > 1 else "output"
        for path, name in () if returned.alias_info else sharing_in(made, output):
            if path.startswith(own):
                return f"{path} shares memory with {name}, which its schema does not declare"
    return None


@contextlib.contextmanager
def faking() -> Iterator[Any]:
    """As when a compiler traces: no kernel runs, and sizes may depend on values."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with contextlib.ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()  # torch logs the traceback of each fake that raises.
        # A triton_op is its own fake, and torch holds back only a compiled kernel's launch.
        if interpreter := sys.modules.get("triton.runtime.interpreter"):
            kernel = interpreter.InterpretedFunction
            stack.callback(setattr, kernel, "run", kernel.run)
            kernel.run = lambda *args, **kwargs: None
        mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)
        mode.cache_enabled = False  # The cache would give a fake's answer in its place.
        yield stack.enter_context(mode)


def settled_sizes(claimed: Any, real: Any, symbols: dict[object, int]) -> list[int]:
    """A size that depends on the values is a symbol, and stands for the first that it meets."""
    found = []
    for size, actual in zip(claimed, real, strict=True):
        if isinstance(size, torch.SymInt):
            expression = size.node.expr.subs(symbols)
            if expression.is_Symbol:
                symbols[expression] = actual
            size = int(expression) if expression.is_number else actual
        found.append(size)
    return found


def tensor_misfit(claimed: torch.Tensor, real: torch.Tensor, symbols: Any) -> Any:
    """The first thing that differs, with the fake's and the real."""
    for key in ("dtype", "device", "layout"):
        if getattr(claimed, key) != getattr(real, key):
            return key, *(str(getattr(t, key)).removeprefix("torch.") for t in (claimed, real))
    if real.is_nested:
        return None
    shape = list(claimed.shape)
    if len(shape) == real.dim():
        shape = settled_sizes(shape, real.shape, symbols)
    if shape != list(real.shape):
        return "shape", shape, list(real.shape)
    if is_plain(real) and real.numel():
        strides = settled_sizes(claimed.stride(), real.stride(), dict(symbols))
        # The stride of a dimension of size 1 means nothing.
        if any(n > 1 and a != b for n, a, b in zip(shape, strides, real.stride(), strict=True)):
            return "strides", strides, list(real.stride())
    return None


def output_misfit(claimed: Leaves, real: Leaves) -> str | None:
    if claimed.keys() != real.keys():
        return f"its fake gives {len(claimed)} outputs, and the real one {len(real)}"
    symbols: dict[object, int] = {}
    for path, value in real.items():
        claim = claimed[path]
        if torch.is_tensor(claim) and torch.is_tensor(value):
            if found := tensor_misfit(claim, value, symbols):
                return "the fake's {} has {} {}, the real one {}".format(path, *found)
        elif not isinstance(claim, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            told = ["a tensor" if torch.is_tensor(one) else one for one in (claim, value)]
            if told[0] != told[1]:
                return f"the fake's {path} is {told[0]}, the real one {told[1]}"
    return None


def fake_fault(first: CustomCall, made: CustomCall, output: object) -> str | None:
    fresh, is_composite = first.copied(), is_composite_op(first.op)
    with faking() as mode:
        fake = fresh.mapped(mode.from_tensor)
        try:
            claimed = fake.make()
        except Exception as error:
            subject = "it is composite, but cannot be traced" if is_composite else "its fake fails"
            return f"{subject}: {plain_cause(error)}"
    if is_composite:  # Its fake is that of the operators that it calls.
        return None
    if found := output_misfit(outputs_by_path(claimed), outputs_by_path(output)):
        return found
    sharing = {
        "the fake": {*sharing_in(fake, claimed)},
        "the real one": {*sharing_in(made, output)},
    }
    for one, other in itertools.permutations(sharing):
        for path, name in sorted(sharing[one] - sharing[other]):
            return f"{path} shares memory with {name} in {one}, and not in {other}"
    return None


def claim_faults(call: CustomCall) -> dict[str, str | None]:
    """By the parts that could be checked. It raises if the operator refuses the arguments."""
    made = call.copied()
    try:
        output = made.make()
    except RuntimeError as error:
        if REFUSED_ALIAS not in str(error):
            raise
        told = "an output shares memory with an input or another output"
        return {"schema": f"{told}, which its schema does not declare"}
    if not is_composite_op(call.op) and (fault := schema_fault(call, made, output)):
        # The fake of a wrong alias cannot be right, and that is one fault.
        if "shares memory" in fault:
            return {"schema": fault}
        return {"schema": fault, "fake": fake_fault(call, made, output)}
    return {"schema": None, "fake": fake_fault(call, made, output)}


def backward_fault(call: CustomCall) -> str | None:
    """Of one whose fake and real backward work: compilers trace its backward on fakes too."""
    fresh = call.copied(with_gradients=True)
    with faking() as mode, torch.enable_grad():
        # Autograd forbids a write to a leaf.
        output = fresh.mapped(lambda tensor: mode.from_tensor(tensor).clone()).make()
        ends = [tensor for tensor in tensors_among(output) if tensor.requires_grad]
        try:
            torch.autograd.backward(ends, [torch.ones_like(end) for end in ends])
        except Exception as error:
            return f"its backward cannot be traced: {plain_cause(error)}"
    return None
