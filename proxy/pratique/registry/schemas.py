"""Checks arguments and results against the schemas in an approved descriptor."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import jsonschema_rs

from pratique.core.cache import Cache
from pratique.core.descriptors import Descriptor, Kind
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, Path, dumps, lookalike_key, spelt
from pratique.core.text import one_line
from pratique.normalize.arguments import converted
from pratique.normalize.repair import Repaired, repaired
from pratique.registry.shapes import (
    BACKTRACK_LIMITS,
    Shape,
    applying,
    backtrack_limit,
    can_explain,
    shape_of,
)

CACHED_TOOLS = 4096


_UNCOMPILABLE = (ValueError, jsonschema_rs.ReferencingError)


class _Schema:
    """Holds one schema of a tool, compiled as it is if it is valid, and otherwise repaired."""

    def __init__(self, body: Object, field: str) -> None:
        self._written = schema = body.get(field)
        if not isinstance(schema, dict | bool):
            raise _Unusable(f"its {field} is missing or is not a JSON Schema")
        self.unenforced: list[str] = []
        # The validator would compile OpenAPI's `nullable`, and then ignore it.
        if b'"nullable":true' not in dumps(schema):
            with suppress(*_UNCOMPILABLE):
                self._use(schema)
                return
        try:
            self._use(self.repaired.schema)
            self.unenforced = [spelt((field, *path)) for path in self.repaired.unenforced]
        except _UNCOMPILABLE:
            self._use(True)
            self.unenforced = [field]

    @cached_property
    def repaired(self) -> Repaired:
        return repaired(self._written)

    def _use(self, schema: Object | bool) -> None:
        self._compile = cache(partial(_validator, schema))
        self._compile(BACKTRACK_LIMITS[0])
        self.shape = shape_of(schema)

    def fits(self, value: Any) -> bool:
        """Return whether a value fits the schema.

        If it does not, and the cause can be found within bounds, raise the cause as a
        `ValidationError`.
        """
        limit = (
            backtrack_limit(self.shape, value) if self.shape.may_backtrack else BACKTRACK_LIMITS[0]
        )
        validator = self._compile(limit)
        if validator.is_valid(value):
            return True
        if can_explain(self.shape, value):
            validator.validate(value)
        return False


@dataclass(frozen=True)
class _Schemas:
    arguments: _Schema
    result: _Schema | None


class _Unusable(Exception):
    """The message says what is wrong with one of a tool's schemas."""


_compiled: Cache[str, _Schemas | str] = Cache(CACHED_TOOLS)


def checked_arguments(descriptor: Descriptor, arguments: Object) -> Object:
    """Return arguments that fit the descriptor, or raise a refusal.

    Arguments that fit come back as the same object. Others are converted, if the tool's schema
    leaves exactly one reading of them, and then checked like any that a host sends.
    """
    if descriptor.kind is Kind.PROMPT:
        _check_prompt(descriptor, arguments)
    if descriptor.kind is not Kind.TOOL:
        return arguments
    schemas = _schemas(descriptor)
    # An unusable outputSchema refuses here too, before the call has had its effect.
    if isinstance(schemas, str):
        message = (
            f"{one_line(descriptor.name)} can't be called, because {schemas}. "
            "Its upstream must mend that."
        )
        raise Refusal(RefusalType.INVALID_ARGUMENTS, message)
    schema = schemas.arguments
    try:
        _check_tool(descriptor, schema, arguments)
    except Refusal:
        reading = converted(schema.repaired.schema, arguments)
        if reading is arguments:
            raise
        _check_tool(descriptor, schema, reading)
        return reading
    return arguments


def check_result(descriptor: Descriptor, result: Object) -> None:
    """Refuse a result that breaks its schema. The refusal quotes nothing of the result."""
    if descriptor.kind is not Kind.TOOL or result.get("isError") is True:
        return
    schemas = _schemas(descriptor)
    if isinstance(schemas, str):
        raise _invalid_result(descriptor, schemas)
    if schemas.result is None:
        return
    if "structuredContent" not in result:
        raise _invalid_result(
            descriptor, "it has no structuredContent, which its outputSchema promises"
        )
    try:
        if not schemas.result.fits(result["structuredContent"]):
            raise _invalid_result(descriptor, "its structuredContent breaks outputSchema")
    except jsonschema_rs.ValidationError as error:
        rule = one_line("/".join(map(str, error.schema_path)))
        raise _invalid_result(
            descriptor, f"its structuredContent breaks outputSchema at /{rule}"
        ) from None
    except ValueError:
        raise _invalid_result(descriptor, "its structuredContent can't be checked") from None


def schema_problem(descriptor: Descriptor) -> str | None:
    """Return why every call to this tool would be refused, if it would."""
    if descriptor.kind is not Kind.TOOL:
        return None
    schemas = _schemas(descriptor)
    return schemas if isinstance(schemas, str) else None


def unenforced_rules(descriptor: Descriptor) -> list[str]:
    """Return the places in a tool's schemas whose rules are not enforced, or only in part."""
    if descriptor.kind is not Kind.TOOL or isinstance(schemas := _schemas(descriptor), str):
        return []
    return schemas.arguments.unenforced + (schemas.result.unenforced if schemas.result else [])


def _check_tool(descriptor: Descriptor, schema: _Schema, arguments: Object) -> None:
    if found := next(_lookalikes(schema.shape.applying, arguments, ()), None):
        raise _lookalike(descriptor, *found)
    try:
        if not schema.fits(arguments):
            raise _invalid_arguments(
                descriptor, "they break inputSchema, and are too large or deep to say where"
            )
    except jsonschema_rs.ValidationError as error:
        raise _invalid_arguments(descriptor, _describe(error)) from None
    except ValueError:
        raise _invalid_arguments(descriptor, "they can't be checked") from None


def _lookalikes(shapes: set[Shape], value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    """Yield the path of each object with a key that resembles a declared one, and that key.

    Go reads `{"Path": …}` into the field `path`, while the schema and the policy would not. Only
    what the schema declares at that place counts, so a map of environment variables may hold
    `PATH` although the tool has a `path` argument.
    """
    if isinstance(value, list):
        if inner := applying(item for shape in shapes for item in shape.items):
            for index, item in enumerate(value):
                if isinstance(item, dict | list):
                    yield from _lookalikes(inner, item, (*path, index))
        return
    if declared := lookalike_key(value, {key for shape in shapes for key in shape.declared}):
        yield path, declared
    for key, item in value.items():
        if isinstance(item, dict | list) and (
            inner := applying(each for shape in shapes for each in shape.below(key))
        ):
            yield from _lookalikes(inner, item, (*path, key))


def _check_prompt(descriptor: Descriptor, arguments: Object) -> None:
    listed = descriptor.body.get("arguments")
    entries = (
        [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    )
    required = {
        entry["name"]: entry.get("required")
        for entry in entries
        if isinstance(entry.get("name"), str)
    }
    if declared := lookalike_key(arguments, required):
        raise _lookalike(descriptor, (), declared)
    for name in required:
        if required[name] and name not in arguments:
            raise _invalid_arguments(descriptor, f'"{one_line(name)}" is required')
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise _invalid_arguments(descriptor, f"{_place((name,))}: the value is not a string")


def _schemas(descriptor: Descriptor) -> _Schemas | str:
    """Return a tool's compiled schemas, or a text that says what is wrong with them."""
    schemas = _compiled.get(descriptor.digest)
    if schemas is None:
        body = descriptor.body
        try:
            arguments = _Schema(body, "inputSchema")
            result = None if body.get("outputSchema") is None else _Schema(body, "outputSchema")
            schemas = _Schemas(arguments, result)
        except _Unusable as error:
            schemas = str(error)
        _compiled.put(descriptor.digest, schemas)
    return schemas


def _validator(schema: Object | bool, steps_back: int) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        schema,
        offline=True,
        validate_formats=False,
        mask="the value",
        pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=steps_back),
    )


def _describe(error: jsonschema_rs.ValidationError, alternatives: bool = True) -> str:
    # A model can't act on "not valid under any of the schemas", so say what each of them wants.
    branches = getattr(error.kind, "context", None) if alternatives else None
    if branches and all(branches):
        return "; or ".join(_describe(branch[0], alternatives=False) for branch in branches[:3])
    return f"{_place(tuple(error.instance_path))}: {one_line(error.message)}"


def _place(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{one_line(step, 40)}" for step in path)
    return one_line("arguments" + "".join(steps))


def _lookalike(descriptor: Descriptor, path: Path, declared: str) -> Refusal:
    cause = (
        f'a key differs from "{one_line(declared)}" only by case or Unicode folding, '
        "and must be spelt exactly so"
    )
    return _invalid_arguments(descriptor, f"{_place(path)}: {cause}")


def _invalid_arguments(descriptor: Descriptor, cause: str) -> Refusal:
    message = (
        f"The arguments for {one_line(descriptor.name)} are not valid: {cause}. "
        "Correct them and try again."
    )
    return Refusal(RefusalType.INVALID_ARGUMENTS, message)


def _invalid_result(descriptor: Descriptor, cause: str) -> Refusal:
    message = f"{one_line(descriptor.name)} was called, but its result is withheld: {cause}."
    return Refusal(RefusalType.INVALID_RESULT, message, sent=True)
