"""A repro of one fault in an operator's registration."""

from dataclasses import replace

from ...runtime.core.results import Record
from ..analysis.model import Spec
from .formatting import formatted, laid_out
from .names import Names
from .plan import Plan
from .repro import REPRO_SIGNATURE


def render_operator(spec: Spec, record: Record, saved: str, folder: str) -> str:
    variant = next(variant for variant in spec.variants if variant.name == record["variant"])
    spec = replace(spec, variants=(variant,), checks={})
    text = laid_out(
        "operator.py.j2",
        signature=REPRO_SIGNATURE,
        spec=spec,
        plan=Plan(spec, Names(spec.names)),
        folder=folder,
        record=record,
        variant=variant,
        facts=record["metrics"]["facts"],
        saved=saved,
    )
    return formatted(text)
