"""`packed` and `incremental`: the whole gives what its pieces give."""

import itertools
import random
from collections.abc import Iterator

import torch

from ...core.errors import Refusal
from ...extras.axes import Dims, tensors_of_draw
from .along import Along, places_in
from .instances import Forms, Instance, Stretch

MOST_SINGLE_STEPS = 70  # Before those, one larger piece takes the rest.


class InPieces(Along):
    against = "the whole"

    def splits(self, size: int, is_own: bool) -> Iterator[list[int]]:
        raise NotImplementedError

    def at_size(self, size: int, is_own: bool) -> Iterator[Instance]:
        splits = dict.fromkeys(tuple(filter(None, one)) for one in self.splits(size, is_own))
        for number, pieces in enumerate(splits):
            yield {"size": size, "pieces": list(pieces), "draw": number}

    @staticmethod
    def at_random(size: int, count: int) -> list[int]:
        cuts = sorted(random.Random(size * count).sample(range(1, size), min(count, size) - 1))
        return [stop - start for start, stop in itertools.pairwise([0, *cuts, size])]

    @staticmethod
    def spans(instance: Instance) -> list[tuple[int, int]]:
        return list(itertools.pairwise([0, *itertools.accumulate(instance["pieces"])]))

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        own: list[int] = instance["pieces"]
        found = [[1, 1], [1, 2], [2, 1], own[:2], own[: (len(own) + 1) // 2], own[:-1]]
        found += [[sum(own[:-1]), own[-1]], own[1:]]
        for index, step in itertools.product(range(min(len(own), 3)), (0, 1)):
            less = own[index] - 1 if step else own[index] // 2
            found.append([*own[:index], less, *own[index + 1 :]])
        for pieces in found:
            if (
                len(pieces) > 1
                and all(pieces)
                and (sum(pieces), len(pieces)) < (sum(own), len(own))
            ):
                yield instance | {"size": sum(pieces), "pieces": pieces}

    def sizes_told(self, instance: Instance) -> str:
        *first, last = map(str, instance["pieces"])
        return f"{', '.join(first if len(first) < 5 else [*first[:3], '...'])} and {last}"


class Packed(InPieces):
    def splits(self, size: int, is_own: bool) -> Iterator[list[int]]:
        yield from ([cut, size - cut] for cut in places_in(size, 6 if is_own else 2))
        yield from (self.at_random(size, count) for count in ((3, 5) if is_own else (3,)))

    def forms(self, instance: Instance) -> Forms:
        axis, pieces, spans = self.axis, instance["pieces"], self.spans(instance)
        documents = [self.drawn(size, instance["draw"] + k) for k, size in enumerate(pieces)]
        each, stale = list(map(tensors_of_draw, documents)), []

        def joined(path: str, tensor: torch.Tensor, dims: Dims) -> torch.Tensor:
            if len(dims) == 1:
                return torch.cat([own[path].detach() for own in each], dims[0])
            if path not in axis.followers and path in documents[0].inputs:
                hint = "compute it from another input, such as the positions"
                raise Refusal(
                    f"{path} has the axis {axis.name} twice, and cannot be joined; {hint}"
                )
            stale.append(path)
            return tensor.new_empty(
                [sum(pieces) if d in dims else n for d, n in enumerate(tensor.shape)]
            )

        whole = axis.mapped(documents[0], joined)
        if lets := [name for name in stale if name in whole.values]:
            fitting = axis.drawn_at(sum(pieces)).values
            whole.values = whole.values | {name: fitting[name] for name in lets}
        arranged = self.form([axis.followed(whole, stale)], *(Stretch(0, *span) for span in spans))
        return Forms(
            arranged, self.form(documents, *(Stretch(k, 0, n) for k, n in enumerate(pieces)))
        )

    def words(self, instance: Instance, position: int) -> str:
        return f"documents of {self.sizes_told(instance)} give other outputs when they are packed"


class Incremental(InPieces):
    needs_axis = False

    def splits(self, size: int, is_own: bool) -> Iterator[list[int]]:
        steps = min(size, MOST_SINGLE_STEPS if is_own else 3)
        yield [size - steps, *[1] * steps]
        yield from ([cut, size - cut] for cut in places_in(size, 4 if is_own else 2))
        yield from (self.at_random(size, count) for count in ((3, 5) if is_own else (4,)))

    def forms(self, instance: Instance) -> Forms:
        draw, spans = self.drawn(instance["size"], instance["draw"]), self.spans(instance)
        whole = [Stretch(0, *span, is_last=span is spans[-1]) for span in spans]
        pieces = self.form(
            [self.axis.cut(draw, *span) for span in spans],
            *(
                one._replace(call=k, start=0, stop=one.stop - one.start)
                for k, one in enumerate(whole)
            ),
        )
        pieces.step = self.options["call"]
        return Forms(self.form([draw], *whole), pieces)

    def words(self, instance: Instance, position: int) -> str:
        return f"pieces of {self.sizes_told(instance)} give another output than the whole"
