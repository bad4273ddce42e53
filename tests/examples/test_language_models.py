"""The known failures of specs/models/language_models.yaml, confirmed with no specgen."""

import pytest
from plain_properties import errors_of

pytestmark = pytest.mark.slow

BROKEN = {
    "llama": set(),
    "bloom": {"packed"},
    "camembert": {"padded", "packed"},
    "data2vec-text": {"padded", "packed"},
    "cpmant": {"causal", "padded", "packed", "incremental"},
    "falcon_mamba": {"packed", "incremental"},
}


@pytest.mark.parametrize("kind", BROKEN)
def test_plain_torch_finds_the_same(kind):
    errors = errors_of(kind)
    assert (
        errors
        and {k for k, error in errors.items() if error is None or error > 1e-3} == BROKEN[kind]
    )
