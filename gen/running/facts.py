"""Inside a worker: asking the harness what it did, for `specgen repro`."""

import collections
import contextlib
import itertools

import torch

from ..compiler.emitting.repro_facts import Facts, OtherCall, SideFacts, StressFacts, ValueFacts
from ..runtime.checks.equivalence.check import Equivalence
from ..runtime.checks.equivalence.reference import Trial
from ..runtime.checks.equivalence.sides import Sides
from ..runtime.checks.equivalence.training import TrainingEquivalence, TrainingTrial, equivalence_of
from ..runtime.checks.stress.check import Stress
from ..runtime.checks.stress.histories import LaterCall, Refilling
from ..runtime.checks.stress.probes import Probe, trial_of
from ..runtime.checks.stress.staging import Stage, shaking_of
from ..runtime.core.conditions import Conditions
from ..runtime.core.devices import open_device
from ..runtime.core.errors import FAILURES
from ..runtime.core.holdings import Inputs
from ..runtime.core.lineup import Lineup
from ..runtime.core.prepared import differentiable
from ..runtime.core.results import Record
from ..runtime.core.seeds import FOLLOWING_OFFSET
from ..runtime.training.optimizers import OptimizerTrainer
from ..runtime.training.trainer import Trainer
from ..runtime.values.kinds import is_plain
from ..runtime.values.trees import tensors_in


def describe_values(
    lineup: Lineup, conditions: Conditions, backward: bool
) -> dict[str, ValueFacts]:
    draw, settings = lineup.case.draw(), conditions.settings
    inputs = Inputs(draw, conditions.copier(settings.dtype))
    inputs.track(draw.requires_grad, backward and not lineup.scenario.trains)
    drawn = draw.values | draw.inputs
    plain = filter(is_plain, tensors_in(drawn).values())
    users = collections.Counter(tensor.untyped_storage().data_ptr() for tensor in plain)

    def is_view(tensor: torch.Tensor) -> bool:
        is_shared = users[tensor.untyped_storage().data_ptr()] > 1
        return (
            is_shared or bool(tensor.storage_offset()) or tensor.clone().stride() != tensor.stride()
        )

    found = {}
    for name, copy in (inputs.values | inputs.shared).items():
        pairs = list(zip(tensors_in(drawn[name]).values(), tensors_in(copy).values(), strict=True))
        strided = [(old, new) for old, new in pairs if is_plain(old)]
        kind = "nested" if pairs else type(copy).__name__
        if isinstance(copy, (torch.Tensor, torch.nn.Module)):
            kind = "tensor" if torch.is_tensor(copy) else "module"
        is_cast = any(old.dtype != new.dtype for old, new in pairs)
        layouts = [
            (
                "channels_last_3d"
                if old.dim() == 5 and not new.is_contiguous()
                else settings.memory_format
            )
            for old, new in strided
            if old.stride() != new.stride()
        ]
        found[name] = ValueFacts(
            kind=kind,
            dtype=settings.dtype if is_cast else None,
            is_complex=any(old.is_complex() for old, _ in pairs),
            layout=layouts[0] if layouts else None,
            is_view=any(is_view(old) for old, _ in strided),
            tracks=any(new.requires_grad and not old.requires_grad for old, new in pairs),
            is_halved=False,
        )
    return found


def find_scale(lineup: Lineup, trainer: OptimizerTrainer, backward: bool, found: SideFacts) -> None:
    if check := lineup.scenario.find(TrainingEquivalence):
        # It ends on the scale that lets no step be skipped.
        trial = TrainingTrial(0, backward, steps=lineup.options(check, trainer.name).steps)
        trial.observe(trainer, lineup.case.draw(), lineup.case)
    if trainer.scaler:
        found["loss_scale"] = trainer.scaler.first


def describe_side(lineup: Lineup, name: str, backward: bool, found: SideFacts) -> None:
    """As far as it gets: the repro will raise where this does."""
    settings = lineup.case.settings(name).with_amp()
    found["settings"] = {k: v for k, v in vars(settings).items() if k != "context"}
    conditions = Conditions(settings, open_device(found["device"]))
    found["values"] = values = describe_values(lineup, conditions, backward)
    prepared = lineup.prepared(name)
    found["is_module"] = isinstance(prepared.weights.model, torch.nn.Module)
    found["grad"] = prepared.grad_mode(backward)
    if isinstance(prepared, Trainer):
        prepared.steps = 1  # Or fresh batches would count as its own draws.
    found["draws_random"] = bool(
        Trial(0, backward).observe(prepared, lineup.case.draw(), lineup.case).random_state
    )
    if isinstance(prepared, OptimizerTrainer):
        find_scale(lineup, prepared, backward, found)
    prepared.start(lineup.case.draw(), backward, compared=True)
    for key in prepared.inputs.arguments.keys() & prepared.inputs.replaced - values.keys():
        values[key] = plain_value(prepared.scope[key])
    if isinstance(prepared, OptimizerTrainer):
        for key, argument in prepared.inputs.arguments.items():
            if argument is not prepared.scope[key]:
                values.setdefault(key, plain_value(argument))["is_halved"] = True
    elif backward:
        with prepared.entered():
            ends = differentiable(prepared.forward())
        found["upstream"] = list(ends)
        found["has_plain_ends"] = all(is_plain(t) and not t.is_complex() for t in ends.values())


def plain_value(value: object) -> ValueFacts:
    kind = "nested" if tensors_in(value) else type(value).__name__
    kind = "tensor" if torch.is_tensor(value) else kind
    return ValueFacts(
        kind=kind,
        dtype=None,
        is_complex=False,
        layout=None,
        is_view=False,
        tracks=False,
        is_halved=False,
    )


def describe_stage(stage: Stage, probe: Probe) -> StressFacts:
    own, history, earlier = stage.case.params, stage.history, []
    for _, (draw, *again) in itertools.groupby(history.earlier, id):
        params = {k: draw.values[k] for k in own if draw.values[k] != own[k]}
        earlier.append(OtherCall(seed=draw.seed, params=params, count=1 + len(again)))
    later = None
    if isinstance(history, LaterCall) and history.later:
        later = OtherCall(seed=history.later.seed, params={}, count=history.count)
    return StressFacts(
        seed=stage.draw.seed,
        following_seed=stage.draw.seed + FOLLOWING_OFFSET,
        edits=stage.edits,
        shaking=shaking_of(probe),
        lays_out_gradient=bool(stage.draw.lay_out_gradient),
        earlier=earlier,
        resized=sorted({name for call in earlier for name in call["params"]}),
        refills=isinstance(history, Refilling),
        later=later,
    )


def gather_stress_facts(lineup: Lineup, check: Stress, record: Record) -> Facts:
    sides = Sides(lineup, lineup.baseline, record["variant"])
    stage, probe = check.stage_of(sides, record["part"], record["metrics"]["counterexample"])
    compared = record | Record(part=str(record["metrics"]["compared"]))
    with lineup.session.supervisor.trying(trial_of(probe)):  # It may be one that crashes.
        facts = describe_run(Lineup(stage.case), equivalence_of(lineup.scenario), compared)
    return facts | Facts(stress=describe_stage(stage, probe), equal_nan=True)


def gather_facts(lineup: Lineup, record: Record) -> Facts:
    if "counterexample" in record["metrics"] and (check := lineup.scenario.find(Stress)):
        return gather_stress_facts(lineup, check, record)
    if record["check"] == "stress":
        return Facts()
    return describe_run(lineup, lineup.scenario.find(Equivalence), record)


def describe_run(lineup: Lineup, check: Equivalence | None, record: Record) -> Facts:
    case, backward = lineup.case, record["part"] == "gradients" or "backward" in record["part"]
    backward = backward or "in_backward" in record["metrics"]
    facts = Facts(seed=case.seed, params=case.params, threads=torch.get_num_threads(), sides={})
    for name in dict.fromkeys([lineup.baseline, record["variant"]]):
        facts["sides"][name] = SideFacts(device=case.device_of(name))
        with contextlib.suppress(*FAILURES):
            facts["model_is_module"] = isinstance(case.draw().model, torch.nn.Module)
            describe_side(lineup, name, backward, facts["sides"][name])
    if check:
        with contextlib.suppress(*FAILURES):
            options = lineup.options(check, record["variant"])
            facts["equal_nan"], facts["strides"] = bool(options.equal_nan), bool(options.strides)
            facts["bitwise"] = bool(options.bitwise)
            if isinstance(options, TrainingEquivalence):
                step = record["metrics"].get("step")  # An optimizer's state is followed further.
                facts["steps"] = max(options.steps, step if isinstance(step, int) else 0)
    return facts
