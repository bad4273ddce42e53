"""How often `distribution` fails correct pairs and wrong ones, at the default draws.

The samples are drawn in one batch, and then go through the check's own two looks.
"""

import argparse

import torch

from specgen.runtime.checks.distribution.check import Distribution, judged_samples
from specgen.runtime.checks.distribution.sampling import Sample, followed_places

EVEN = torch.ones(100)


def classes(weights):
    return lambda n: weights.multinomial(n, True)[:, None]


def gumbel(logits):
    return lambda n: (logits - torch.empty(n, *logits.shape).exponential_().log()).argmax(-1)


def by_inversion(logits):
    sums = logits.softmax(-1).cumsum(-1)
    return lambda n: torch.searchsorted(sums, torch.rand(len(logits), n)).T.clamp(
        max=sums.shape[1] - 1
    )


def top_p(logits, inclusive):
    chances = logits.softmax(-1).sort(descending=True).values
    return classes(chances * (chances.cumsum(-1) - chances * inclusive <= 0.9))


def dropped(x, calls=1):
    return lambda n: (x / 0.9 * (torch.rand(n // calls, *x.shape) >= 0.1)).repeat_interleave(
        calls, 0
    )


CORRECT = [
    lambda x: (gumbel(x.view(2, 8) * 2), by_inversion(x.view(2, 8) * 2)),
    lambda x: (classes(EVEN), lambda n: torch.randint(100, (n, 1))),
    lambda x: (dropped(x), lambda n: torch.dropout(x.expand(n, -1), 0.1, True)),
    lambda x: (
        lambda n: torch.randn(n, 3),
        lambda n: torch.special.ndtri(torch.rand(n, 3).clamp(min=1e-9)),
    ),
    lambda x: (
        lambda n: torch.empty(n, 2).geometric_(0.01),
        lambda n: (torch.rand(n, 2).clamp(min=1e-12).log() / torch.tensor(0.99).log()).floor() + 1,
    ),
]
WRONG = {
    "A total variation of 0.05, spread evenly over 100 classes": lambda x: (
        classes(EVEN),
        classes(1 + 0.1 * (-1) ** torch.arange(100)),
    ),
    "A top-p of 0.9 that is off by one of 100 tokens": lambda x: [
        top_p(logits, k) for logits in [torch.randn(100)] for k in (True, False)
    ],
    "A mask that serves two calls": lambda x: (dropped(x), dropped(x, 2)),
}


def sampler_of(draw):
    def take(draws, seed):
        values = draw(draws)
        shape, wide = list(values.shape[1:]), values.double()
        followed = wide[:, [place for (place,) in followed_places(shape)]]
        sums = torch.stack([wide.sum(0), wide.square().sum(0)])
        return {"output": Sample(shape, values.is_floating_point(), followed, sums)}

    return take


def fails(pair):
    theirs, ours = map(sampler_of, pair(torch.randn(16)))
    return judged_samples(ours, theirs, Distribution.draws, 2**-20)[0].is_sure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print("| Pairs | Fail |\n|---|---|")
    for title, pair in WRONG.items():
        print(
            f"| {title} | {sum(fails(pair) for _ in range(runs // 10))} of {runs // 10} |",
            flush=True,
        )
    count = sum(fails(CORRECT[run % len(CORRECT)]) for run in range(runs))
    print(f"| Correct, of {len(CORRECT)} kinds | {count} of {runs} |")


if __name__ == "__main__":
    main()
