"""Says how well pratique supports a feature, for the capability statement."""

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
