"""What a repro must know that only a run can tell. The harness decides, and is asked."""

from typing import Any, TypedDict


class ValueFacts(TypedDict):
    """How a drawn value became one side's copy."""

    kind: str  # tensor, nested, module, or the name of its type.
    dtype: str | None  # What its floating tensors were cast to, if they were.
    is_complex: bool
    layout: str | None  # The memory format that it was given, if that changed it.
    is_view: bool  # Whether Tensor.to would lose its strides, offset or aliasing.
    tracks: bool  # Whether its floating tensors take gradients.
    is_halved: bool  # Whether the call gets it in half precision, and the loss whole.


class SideFacts(TypedDict, total=False):
    device: str
    settings: dict[str, Any]  # With amp spelled out.
    values: dict[str, ValueFacts]
    grad: str
    is_module: bool
    upstream: list[str]  # The outputs that backward starts from.
    has_plain_ends: bool  # Whether those are all dense and real.
    loss_scale: float
    draws_random: bool


class OtherCall(TypedDict):
    seed: int
    params: dict[str, Any]  # Those that differ from the judged call's.
    count: int


class StressFacts(TypedDict):
    seed: int  # Of the judged call's inputs.
    following_seed: int
    edits: list[Any]  # As stress/space.py tells them.
    shaking: dict[str, Any] | None
    lays_out_gradient: bool
    earlier: list[OtherCall]
    resized: list[str]  # The params that earlier calls change.
    refills: bool
    later: OtherCall | None


class Facts(TypedDict, total=False):
    seed: int
    params: dict[str, Any]
    threads: int
    model_is_module: bool
    sides: dict[str, SideFacts]
    steps: int
    equal_nan: bool
    strides: bool
    bitwise: bool
    stress: StressFacts


class RegionFacts(TypedDict, total=False):
    """The place that explain found, as functions of the inputs. A backend's has only one."""

    functions: dict[str, str]  # By name.
    arguments: dict[str, list[int]]  # Each function's, as places among the inputs.
    inputs: str  # What torch.save wrote, in base64.
    rtol: float
    atol: float
    stage: str  # The backend of torch.compile that stops at the first wrong stage.
    backward: bool
