"""The base class of every section of `pratique.yaml`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

SCHEMA = Path(__file__).with_name("pratique.schema.json")


class Section(BaseModel):
    """A section of settings. Its fields' docstrings become the manual and the editor's schema."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: Any) -> Any:
        """Give an empty field its default, as when all the lines under it are commented out."""
        if not isinstance(fields, dict):
            return fields
        return {
            name: value
            for name, value in fields.items()
            if value is not None or name not in cls.model_fields
        }
