"""The words of a capability statement."""

from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    NATIVE = "native"
    EMULATED = "emulated"
    LOSSY = "lossy"
    UNSUPPORTED = "unsupported"


class Support(NamedTuple):
    level: Level
    reason: str = ""
