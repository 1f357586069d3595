"""A parsed file that can validate its shape, and name the line of each problem."""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pratique.core import strictjson
from pratique.core.text import one_line
from pratique.workspace.problems import BrokenWorkspace, Problem

Place: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""
Model = TypeVar("Model", bound=BaseModel)

MAX_PROBLEMS = 20

_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\],]|[^\s"{}\[\],:]+')
_EXPECTED = {
    "dict_type": "must be a mapping of names to values",
    "model_type": "must be a mapping of fields to values",
    "model_attributes_type": "must be a mapping of fields to values",
    "tuple_type": "must be a list, such as [first, second]",
    "string_type": "must be text",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
    "too_short": "must not be empty",
    "union_tag_not_found": 'needs the field "type"',
}


@dataclass(frozen=True)
class Document:
    file: str
    value: Any
    line: Callable[[Place], int]

    def problem(self, place: Place, cause: str) -> Problem:
        return Problem(self.file, self.line(place), f"{_spell(place)} {cause}".lstrip())

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.value)
        except ValidationError as invalid:
            errors = invalid.errors()[:MAX_PROBLEMS]
        # Pydantic also reports a list with one wrong entry as empty, and a misspelt field as
        # missing. Those second errors are dropped.
        errors = [error for error in errors if error["type"] != "too_short" or not error["input"]]
        meant = {(*error["loc"][:-1], self._meant(model, error)) for error in errors}
        raise BrokenWorkspace(
            *(self._explain(model, error) for error in errors if error["loc"] not in meant)
        )

    def _explain(self, model: type[BaseModel], error: ErrorDetails) -> Problem:
        """Describe a validation error without quoting the value, which may be a secret."""
        place = self._place(error["loc"])
        match error["type"]:
            case "extra_forbidden":
                meant = self._meant(model, error)
                hint = (
                    f'Did you mean "{meant}"?' if meant else "Remove it, or check its indentation."
                )
                cause = f'{_spell(place[:-1])} has no field "{_spell(place[-1:])}". {hint}'
                return Problem(self.file, self.line(place), cause.lstrip())
            case "missing":
                return self.problem(
                    self._place(error["loc"][:-1]), f'needs the field "{error["loc"][-1]}"'
                )
            case "literal_error" if error["input"] == error["ctx"]["expected"]:
                return self.problem(place, "must be a number, with no quotes round it")
            case "union_tag_invalid":
                return self.problem(
                    (*place, "type"), f"must be one of {error['ctx']['expected_tags']}"
                )
            case "string_pattern_mismatch" if error["loc"][-1] == "[key]":
                return self.problem(
                    place,
                    "is not a valid name. Use up to 64 of A-Z, a-z, 0-9 and, after the first, _.-",
                )
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
        return self.problem(place, _EXPECTED.get(error["type"], cause))

    def _place(self, location: Place) -> Place:
        """Return Pydantic's location without steps that the file lacks, such as a union's tag."""
        value = self.value
        place = []
        for step in location:
            if (isinstance(value, dict) and step in value) or (
                isinstance(value, list) and isinstance(step, int)
            ):
                value = value[step]  # type: ignore[index]
                place.append(step)
        return tuple(place)

    def _meant(self, model: type[BaseModel], error: ErrorDetails) -> str | None:
        if error["type"] != "extra_forbidden":
            return None
        *parents, key = error["loc"]
        models = [model]
        for step in parents:
            inner = [held for outer in models for held in _models_under(outer, step)]
            models = inner or models
        fields = [name for inner_model in models for name in inner_model.model_fields]
        return next(iter(difflib.get_close_matches(str(key).lower(), fields, n=1)), None)


def read_json(file: str, text: str) -> Document:
    refuse_conflict(file, text)
    try:
        value = strictjson.loads(text.encode())
    except strictjson.MalformedJson as error:
        cause, _, position = str(error).rpartition(" at line ")
        line = int(position.split()[0]) if cause else None
        raise BrokenWorkspace.at(
            file, f"is not valid JSON: {one_line(cause or position)}", line
        ) from None
    return Document(file, value, lambda place: _json_line(text, place))


def refuse_conflict(file: str, text: str) -> None:
    if marker := _CONFLICT.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        raise BrokenWorkspace.at(
            file, "has a merge conflict. Resolve it and remove the markers.", line
        )


def _spell(place: Place) -> str:
    """Return a place as text.

    A key is cut where it stops looking like a name, because YAML reads `TOKEN=abc` and `secret:abc`
    as keys, and they may hold secrets.
    """
    steps = (
        f"[{step}]" if isinstance(step, int) else "." + re.sub(r"(?s)[^\w.-].*", "…", step)
        for step in place
    )
    return one_line("".join(steps).removeprefix("."))


def _models_under(model: type[BaseModel], step: str | int) -> Iterator[type[BaseModel]]:
    """Yield the models of the field that `step` names, or `model` if `step` is its union tag."""
    if isinstance(step, str) and step in model.model_fields:
        annotations: list[Any] = [model.model_fields[step].annotation]
        for annotation in annotations:
            annotations.extend(get_args(annotation))
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                yield annotation
    elif "type" in model.model_fields and step in get_args(model.model_fields["type"].annotation):
        yield model


def _json_line(text: str, place: Place) -> int:
    """Return the line of a value in valid JSON. The parser keeps no positions, so this rescans."""
    path: list[str | int | None] = []
    for token in _JSON_TOKEN.finditer(text):
        if token[0] in ("}", "]"):
            path.pop()
        elif token[0] == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path and path[-1] is None:
            path[-1] = strictjson.loads(token[0].encode())
        elif tuple(path) == place:
            return text.count("\n", 0, token.start()) + 1
        elif token[0] in ("{", "["):
            path.append(None if token[0] == "{" else 0)
    return 1
