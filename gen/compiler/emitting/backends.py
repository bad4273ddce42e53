"""All that the compiler knows about each backend. Its harness is runtime/backends/NAME.py."""

from dataclasses import dataclass

from .packages import ONNX


@dataclass(frozen=True)
class Recipe:
    """How a repro builds it in plain torch, as a %-format.

    `subject` is what is built: a module that does the whole call, the call as a function,
    or the model alone. `example` is a tuple of inputs, and `options` starts with a comma.
    """

    of_module: str | None = None
    of_function: str | None = None
    of_model: str | None = None  # With `wrap: model`, or if it is the only one.
    imports: str | None = None
    links: tuple[str, ...] = ()  # Names in the harness, each a blank of its own.
    takes_scalars: bool = False  # Otherwise they are constants of its graph.
    takes_nested: bool = True
    is_flat: bool = False  # Whether it gives a list of tensors, whatever the call's form.


@dataclass(frozen=True)
class BackendFacts:
    recipe: Recipe
    packages: tuple[str, ...] = ()  # A variant is skipped where one is absent.
    with_options: Recipe | None = None  # If the options are specgen's own.

    def recipe_for(self, options: object) -> Recipe:
        return self.with_options if options and self.with_options else self.recipe


COMPILE = "torch.compile(%(subject)s%(options)s)"
SCRIPT = "torch.jit.script(%(subject)s%(options)s)"
EXPORT = "torch.export.export(%(subject)s, %(example)s%(options)s)"
IPEX = "intel_extension_for_pytorch"

BACKENDS = {
    "script": BackendFacts(Recipe(SCRIPT, of_model=SCRIPT, takes_scalars=True)),
    "trace": BackendFacts(
        Recipe(
            "torch.jit.trace(%(subject)s, %(example)s, strict=False%(options)s)", takes_nested=False
        )
    ),
    "compile": BackendFacts(Recipe(of_function=COMPILE, of_model=COMPILE, takes_scalars=True)),
    "export": BackendFacts(Recipe(f"{EXPORT}.module()")),
    "aoti": BackendFacts(
        Recipe(
            f"torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package({EXPORT}))",
            imports="torch._inductor",
        )
    ),
    "fx": BackendFacts(
        Recipe("torch.fx.symbolic_trace(%(subject)s)"),
        with_options=Recipe(
            "%(traced_in_place)s(%(subject)s, %(example)s%(options)s)", links=("traced_in_place",)
        ),
    ),
    "nnc": BackendFacts(
        Recipe(
            "functorch.compile.aot_module(%(subject)s, functorch.compile.ts_compile)",
            imports="functorch.compile",
        )
    ),
    "onnxruntime": BackendFacts(
        Recipe("torch.onnx.export(%(subject)s, %(example)s, dynamo=True%(options)s)", is_flat=True),
        ONNX,
    ),
    "ipex": BackendFacts(
        Recipe(
            of_model=f"{IPEX}.optimize(%(subject)s, dtype=torch.%(dtype)s%(options)s)", imports=IPEX
        ),
        (IPEX,),
    ),
}
