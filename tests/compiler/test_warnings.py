import pytest

from support import write_spec

WORK = "\ncall: p\nchecks: {timing: }"


@pytest.mark.parametrize(
    ("data", "told"),
    [
        ("params: {p: no}", "write false"),
        ("params: {p: Off}", "write false"),
        ("params: {p: [1, {q: yes}]}", "write true"),
        ("params: {p: None}", "write null"),
        ('params: {p: "8"}', "not the value 8"),
        ("params: {p: 1_000}", "write 1000"),
        ("sweep: {p: [1, '1e-3']}", "not the value 0.001"),
        ("sweep: [{p: ['false']}]", "not the value false"),
        (
            "params: {p: 1}\nvariants: {a: {backend: compile, options: {dynamic: no}}}",
            "write false",
        ),
        ("params: {p: 1, deterministic: true}", "nothing uses `deterministic`"),
    ],
)
def test_text_that_looks_like_another_value_builds_with_a_warning(specgen, data, told):
    done = specgen("build", write_spec("specs", data + WORK))
    assert done.exit_code == 0
    assert done.output.count("warning: ") == 1 and told in done.output


@pytest.mark.parametrize(
    "data",
    [
        'params: {p: "no"}',
        "params: {p: !!str 8}",
        "params: {p: none}",
        "params: {p: ''}",
        "params: {p: 1}\nsweep: {autocast: [off, bfloat16]}",
    ],
)
def test_text_that_is_meant_draws_none(specgen, data):
    done = specgen("build", write_spec("specs", data + WORK))
    assert done.exit_code == 0 and "warning" not in done.output
