"""Watching a language model give its tokens: each call of the model is one step."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map

from ...core.case import Case
from ...core.devices import random_state, synchronize
from ...core.draw import Draw
from ...core.errors import Refusal, Skip
from ...core.lineup import Lineup
from ...core.prepared import Prepared
from ...values.trees import tensors_in
from ..equivalence.observation import Observation
from ..equivalence.reference import Trial


@contextlib.contextmanager
def after_each_step(prepared: Prepared, then: Callable[[Any], Any]) -> Iterator[None]:
    """`then` gets the model's output, and gives the one to go on with."""
    model = getattr(prepared.weights.model, "__self__", prepared.weights.model)  # Of a method.
    if prepared.backend.name != "eager":
        raise Skip("a backend hides the steps; compile the model's forward in `model` instead")
    if not isinstance(model, torch.nn.Module):
        raise Refusal("generation needs the language model as `model`")
    own, forward = vars(model).get("forward"), model.forward
    # generate() reads which arguments the model takes from this signature.
    vars(model)["forward"] = functools.wraps(forward)(lambda *a, **k: then(forward(*a, **k)))
    try:
        yield
    finally:
        vars(model).pop("forward")
        vars(model).update({"forward": own} if own else {})


def logits_in(output: Any) -> torch.Tensor:
    found = getattr(output, "logits", None)
    floating = (tensor for tensor in tensors_in(output).values() if tensor.is_floating_point())
    if (found := next(floating, None) if found is None else found) is None:
        raise Refusal("the model gives no logits")
    return found


def last_of(logits: torch.Tensor) -> torch.Tensor:
    """A view of those for the next token, by sequence."""
    return logits[:, -1] if logits.dim() == 3 else logits.view(-1, logits.shape[-1])


def tokens_in(output: Any) -> torch.Tensor:
    """By sequence."""
    found = getattr(output, "sequences", output)
    with contextlib.suppress(TypeError, ValueError, RuntimeError, IndexError):
        if not (tokens := torch.as_tensor(found)).is_floating_point():
            return tokens.reshape(-1, tokens.shape[-1]).cpu()
    raise Refusal(f"the call must give the tokens, as integers, and gives {output!r:.60}")


@dataclass
class Generated:
    tokens: torch.Tensor
    logits: list[torch.Tensor] = field(default_factory=list)  # Of each step.
    times: list[float] = field(default_factory=list)  # From the start, to the end of each step.
    seconds: float = 0
    random_state: int | None = None


def generate(prepared: Prepared, draw: Draw, then: Callable[[Any], Any]) -> Generated:
    prepared.announce()
    prepared.feed(draw)
    times, drawn = list[float](), random_state(prepared.device)

    def step(output: Any) -> Any:
        synchronize(prepared.device)
        times.append(time.perf_counter() - began)
        return then(output)

    with prepared.entered(), after_each_step(prepared, step):
        began = time.perf_counter()
        output = prepared.forward()
        seconds = time.perf_counter() - began
    if not times:
        raise Refusal("the call never calls `model` itself, so it has no steps to see")
    state = random_state(prepared.device)
    return Generated(tokens_in(output), [], times, seconds, None if state == drawn else state)


def generate_forced(prepared: Prepared, draw: Draw, given: list[torch.Tensor]) -> Generated:
    """Keeps the model's own logits, and hands its loop the given ones, so that it picks the
    baseline's tokens and still works with its own cache."""
    own: list[torch.Tensor] = []

    def force(output: Any) -> Any:
        own.append(last_of(logits := logits_in(output)).detach().cpu().clone())
        if len(own) > len(given) or own[-1].shape != (theirs := given[len(own) - 1]).shape:
            return output
        forced = logits.to(torch.promote_types(logits.dtype, theirs.dtype), copy=True)
        last_of(forced).copy_(theirs)
        return tree_map(lambda leaf: forced if leaf is logits else leaf, output)

    found = generate(prepared, draw, force)
    found.logits = own
    return found


def tokens_on(lineup: Lineup, name: str, draw: Draw) -> Generated:
    return generate(lineup.prepared(name), draw, lambda output: output)


def logits_on(lineup: Lineup, name: str, draw: Draw, given: list[torch.Tensor]) -> Generated:
    return generate_forced(lineup.prepared(name), draw, given)


@dataclass
class ForcedTrial(Trial):
    """For equivalence's judge, whose referees get the baseline's tokens too."""

    given: list[torch.Tensor] = field(default_factory=list)

    def observe(
        self, prepared: Prepared, draw: Draw, case: Case, like: Observation | None = None
    ) -> Observation:
        prepared.start(draw, compared=True)
        return observation_of(generate_forced(prepared, draw, self.given))


def observation_of(found: Generated) -> Observation:
    return Observation({"output": {"logits": torch.cat(found.logits)}})
