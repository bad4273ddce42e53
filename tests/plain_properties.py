"""One instance of each property of a language model, in plain torch and with no specgen."""

import functools
import textwrap
import warnings

import torch

from support import ROOT

SPEC = ROOT / "specs/models/language_models.yaml"


@functools.cache
def tiny_models():
    import transformers

    code = SPEC.read_text().partition("code: |\n")[2].partition("\ninputs:")[0]
    exec(textwrap.dedent(code), names := {"torch": torch, "transformers": transformers})
    return names["tiny"]


def instances(model):
    def run(ids, **given):
        return model(ids, use_cache=False, **given).logits

    def in_pieces(sizes):
        cache, logits = None, []
        for piece in ids.split(sizes, dim=1):
            step = model(piece, past_key_values=cache, use_cache=True)
            cache = step.past_key_values
            logits.append(step.logits)
        return torch.cat(logits, dim=1)

    ids, other = torch.randint(3, 128, (2, 2, 12))
    whole, places, real = run(ids), torch.arange(12), (torch.arange(15) >= 3).expand(2, -1)
    padded = torch.cat([other[:, :3], ids], dim=1)
    mask = {"attention_mask": real.long(), "position_ids": (real.cumsum(1) - 1).clamp(min=0)}
    return whole.std(), {
        "independent": lambda: run(ids[-1:]) - whole[-1:],
        "causal": lambda: (run(ids.where(places < 7, other)) - whole)[:, :7],
        "padded": lambda: run(padded, **mask)[:, 3:] - whole,
        "packed": lambda: run(ids.view(1, -1), position_ids=places.repeat(1, 2)).view(whole.shape)
        - whole,
        "incremental": lambda: torch.stack([in_pieces([8, 1, 1, 1, 1]), in_pieces([5, 4, 3])])
        - whole,
    }


@torch.no_grad()
def errors_of(kind):
    """Each as a share of the logits' spread, or None where it raises. Empty if it is not built."""
    found = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            torch.manual_seed(0)
            spread, gaps = instances(tiny_models()(kind).eval())
        except Exception:
            return {}
        for part, gap in gaps.items():
            try:
                found[part] = float(gap().abs().max() / spread)
            except Exception:
                found[part] = None
    return found
