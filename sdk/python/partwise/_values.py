"""Values from JSON, and back. Decimals keep every digit both ways."""

import json
import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID


def _decimal(value: Any) -> Decimal:
    # SQLite's decimals come as numbers, whose shortest spelling is the one that was meant.
    return Decimal(str(value))


def _bytes(text: str) -> bytes:
    return bytes.fromhex(text.removeprefix("\\x"))


# For the types that JSON lacks.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "decimal": _decimal,
    "float": float,
    "bytes": _bytes,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
}


class UnfitValue(Exception):
    """A value that Python cannot hold, such as the date `infinity`. It rejects its row."""


def parse_row(row: dict[str, Any], types: Mapping[str, str]) -> dict[str, Any]:
    for name, value in row.items():
        parse = _PARSERS.get(types[name])
        if parse is None or value is None:
            continue
        try:
            row[name] = parse(value)
        except (ArithmeticError, AttributeError, TypeError, ValueError):
            raise UnfitValue(f"{name} is {value!r}, which is no {types[name]} in Python") from None
    return row


def _dump(value: Any) -> str:
    match value:
        case Decimal() if value.is_finite():
            return format(value, "f")
        case float() if not math.isfinite(value):
            # Python's own words for these are the protocol's, but JSON needs them in quotes.
            return f'"{json.dumps(value)}"'
        case Decimal() | date() | time() | UUID():
            return f'"{value}"'
        case bytes() | bytearray():
            return f'{{"$bytes":"{value.hex()}"}}'
        case Mapping():
            return dump_row(value)
        case list() | tuple():
            return f"[{','.join(map(_dump, value))}]"
        case _:
            return json.dumps(value)


def dump_row(row: Mapping[str, Any]) -> str:
    fields = (f"{json.dumps(str(name))}:{_dump(value)}" for name, value in row.items())
    return f"{{{','.join(fields)}}}"
