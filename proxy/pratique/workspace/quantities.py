"""Parses durations, times and sizes as people write them, such as `10m`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from pratique.core.errors import UsageError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {
    "B": 1,
    "KB": 10**3,
    "MB": 10**6,
    "GB": 10**9,
    "KiB": 1 << 10,
    "MiB": 1 << 20,
    "GiB": 1 << 30,
}


def parse_duration(value: object) -> float:
    """Return a duration in seconds. `never` is infinity."""
    if value == "never":
        return math.inf
    return _quantity(value, _SECONDS, "a duration such as 500ms, 30s, 5m, 2h or 7d, or never")


def format_duration(seconds: float) -> str:
    if math.isinf(seconds):
        return "never"
    unit = next((unit for unit in "dhm" if seconds and seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:g}{unit}"


def parse_size(value: object) -> int:
    return int(_quantity(value, _BYTES, "a size such as 512KiB or 16MiB"))


@dataclass(frozen=True)
class Frequency:
    count: int
    seconds: float

    @property
    def per_second(self) -> float:
        return self.count / self.seconds


def parse_rate(value: object) -> Frequency:
    match = re.fullmatch(r"([1-9]\d{0,8}) ?/ ?([smhd])", str(value))
    if match is None:
        raise ValueError("must be a rate such as 10/s, 600/m, 1000/h or 5000/d")
    return Frequency(int(match[1]), _SECONDS[match[2]])


def parse_amount(value: object) -> Decimal:
    if not re.fullmatch(r"\d{1,12}(\.\d{1,6})?", str(value)):
        raise ValueError(
            "must be a number such as 12 or 0.005, with no unit, no comma and at most six decimals"
        )
    return Decimal(str(value))


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([A-Za-z]*)", str(value))
    if match is None or (match[2] not in units and float(match[1]) != 0):
        raise ValueError(f"must be {expected}")
    return float(match[1]) * units.get(match[2], 0)


Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": "string"})]
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"type": "string"})]
Rate = Annotated[Frequency, BeforeValidator(parse_rate), WithJsonSchema({"type": "string"})]
Amount = Annotated[Decimal, BeforeValidator(parse_amount), WithJsonSchema({"type": "number"})]


def moment_of(text: str) -> datetime:
    """Parse a time, or a duration before now. A time with no zone is in UTC, like printed times."""
    try:
        if text.endswith(tuple("smhd")):
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            "A time is written as a duration ago, such as 15m or 7d, or as 2026-12-25T09:30Z."
        ) from None
