"""The settings of a probe, which finds out whether a call had its effect."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, JsonValue, model_validator

from pratique.core.strictjson import texts
from pratique.workspace.quantities import Duration
from pratique.workspace.section import Section

ARGUMENT = "$arguments."
KEY = "$key"


def is_placeholder(text: str) -> bool:
    return text == KEY or text.startswith(ARGUMENT)


class ConditionSettings(Section):
    field: str | None = Field(default=None, min_length=1)
    """A path in the result's JSON, such as `events.*.title`, where `*` is each entry of a list.
    Alone, it holds if a value is there that is not empty, 0 or false. The default is the text.
    """
    equals: str | None = None
    """It holds if a value is exactly this."""
    contains: str | None = Field(default=None, min_length=1)
    """It holds if a value has this text in it."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.equals is not None and self.contains is not None:
            raise ValueError("takes equals or contains, and not both")
        if self.field is None and self.equals is None and self.contains is None:
            raise ValueError("needs field, equals or contains")
        return self


class ProbeSettings(Section):
    tool: str
    """The approved `read` tool of the same upstream that shows whether the call had its effect."""
    arguments: dict[str, JsonValue] = {}
    """Its arguments. `$arguments.NAME` stands for an argument of the call, and `$key` for the
    idempotency key that the upstream was given.
    """
    happened: ConditionSettings
    """The condition on its result that shows the effect."""
    absent: ConditionSettings | None = None
    """The condition that shows that there was no effect. It may match an error. The default is any
    successful result for which `happened` does not hold.
    """
    settle: Duration
    """The longest that the effect can take to show, from the end of the call. An absence counts
    only after that.
    """
    tries: int = Field(default=4, ge=2, le=10)
    """How often the probe may run. The first try is at once, and the second after `settle`."""
    pause: Duration = 5
    """The time between the later tries."""
    verify: bool = False
    """Whether the probe also checks each call that reported success."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for name in ("settle", "pause"):
            if not 0 < getattr(self, name) <= 3600:
                raise ValueError(f"needs a {name} of more than 0s and at most 1h")
        if any("$arg" in text and not is_placeholder(text) for text in self._texts()):
            raise ValueError("has a malformed placeholder. Write $arguments.NAME as a whole value")
        if not self.placeholders:
            raise ValueError(
                "needs $arguments.NAME or $key, or it can't tell one call from another"
            )
        return self

    @property
    def placeholders(self) -> set[str]:
        return set(filter(is_placeholder, self._texts()))

    def _texts(self) -> Iterator[str]:
        parts = self.model_dump(include={"arguments", "happened", "absent"})
        return (text for _, text in texts(parts))
