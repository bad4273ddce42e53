"""Naming what the compiler adds to a script."""

import keyword
import re
import unicodedata
from collections.abc import Iterable

from ..analysis.expressions import PROVIDED
from ..analysis.python import BUILTINS


class Names:
    """Hands out module-level names that hide no one else's."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = {*taken, *BUILTINS, *PROVIDED, *keyword.kwlist}

    def fresh(self, wish: str, *fallbacks: str) -> str:
        def tidy(text: str) -> str:
            kept = (
                c if f"a{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", text)
            )
            name = re.sub("_+", "_", "".join(kept)).strip("_")
            return name if name.isidentifier() else f"variant_{name}".rstrip("_")

        choices = [tidy(text) for text in (wish, *fallbacks)]
        name = next((choice for choice in choices if choice not in self.taken), choices[-1])
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name
