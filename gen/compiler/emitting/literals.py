"""The filters through which every value and all of a user's code reach a script."""

import io
import math
import re
import tokenize


def literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        # Not float("inf"): a spec may have given `float` another meaning.
        return "-torch.inf" if value < 0 else f"torch.{value}"
    if value is None or isinstance(value, (str, int, float)):
        return repr(value)
    raise TypeError(f"{type(value).__name__} is not plain data")


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def docstring(text: str) -> str:
    """Escapes the white space that black would tidy, so that the text stays as it is."""
    lines = [escaped(line.replace("\\", "\\\\")) for line in text.split("\n")]
    body = re.sub(r'"(?="|\Z)|\A"', r"\\x22", "\n".join(lines))
    body = re.sub(r" $|\A ", r"\\x20", body, flags=re.M)
    if not re.fullmatch(r".+\n(.*\n)*.+\n", body):
        body = re.sub(r"\A\n|\n(?=\n*\Z)", r"\\n", body)
    if all(line.startswith(" ") for line in body.split("\n")[1:] if line):
        body = body.replace("\n ", "\n\\x20", 1)
    # Black pads a closing backslash.
    body = re.sub(r"\\\\$", r"\\x5c", body, flags=re.M)
    if "\n" in body and len(body.rpartition("\n")[2]) > 80:
        body += "\\\n"  # Or black would move the closing quotes down a line.
    # Tools look for PEP 723 blocks in any line.
    return '"""' + body.replace("\n# ///", "\n\\x23 ///") + '"""'


def lines_inside_strings(code: str) -> set[int]:
    """Counted from 1. Their white space is the user's text, not layout."""
    inside: set[int] = set()
    opened: list[int] = []
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            opened.append(token.start[0])
        elif kind == "STRING" or kind.endswith("STRING_END"):
            first = token.start[0] if kind == "STRING" else opened.pop()
            inside.update(range(first + 1, token.end[0] + 1))
    return inside


def indent_code(code: str) -> str:
    inside, lines = lines_inside_strings(code), enumerate(code.split("\n"), start=1)
    return "\n".join(line if n in inside or not line else f"    {line}" for n, line in lines)


def without_blank_lines(code: str) -> str:
    inside, lines = lines_inside_strings(code), enumerate(code.split("\n"), start=1)
    return "\n".join(line for n, line in lines if n in inside or line.strip())
