"""Arguments and results, checked against the schemas in an approved descriptor."""

from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from pratique.core.cache import Cache
from pratique.core.descriptors import Descriptor, Kind
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object, Path, lookalike_key
from pratique.core.text import one_line
from pratique.registry.lookalikes import Shape, find_lookalike, shape_of

BACKTRACK_LIMIT = 100_000
CACHED_TOOLS = 4096


@dataclass(frozen=True)
class _Schemas:
    arguments: jsonschema_rs.Validator
    shape: Shape
    result: jsonschema_rs.Validator | None


class _Unusable(Exception):
    """The message says what is wrong with one of a tool's schemas."""


_compiled: Cache[str, _Schemas | str] = Cache(CACHED_TOOLS)


def check_arguments(descriptor: Descriptor, arguments: Object) -> None:
    if descriptor.kind is Kind.TOOL:
        _check_tool(descriptor, arguments)
    elif descriptor.kind is Kind.PROMPT:
        _check_prompt(descriptor, arguments)


def check_result(descriptor: Descriptor, result: Object) -> None:
    """The refusal quotes the schema, which is approved, and nothing of the result."""
    if descriptor.kind is not Kind.TOOL or result.get("isError") is True:
        return
    schemas = _schemas(descriptor)
    if isinstance(schemas, str):
        raise _invalid_result(descriptor, schemas)
    if schemas.result is None:
        return
    if "structuredContent" not in result:
        raise _invalid_result(descriptor, "it has no structuredContent, which its outputSchema promises")
    try:
        schemas.result.validate(result["structuredContent"])
    except jsonschema_rs.ValidationError as error:
        rule = one_line("/".join(map(str, error.schema_path)))
        raise _invalid_result(descriptor, f"its structuredContent breaks outputSchema at /{rule}") from None
    except ValueError:
        raise _invalid_result(descriptor, "its structuredContent can't be checked") from None


def schema_problem(descriptor: Descriptor) -> str | None:
    """Why every call to this tool would be refused, if it would."""
    if descriptor.kind is not Kind.TOOL:
        return None
    schemas = _schemas(descriptor)
    return schemas if isinstance(schemas, str) else None


def _check_tool(descriptor: Descriptor, arguments: Object) -> None:
    schemas = _schemas(descriptor)
    # An unusable outputSchema refuses here too, before the call has had its effect.
    if isinstance(schemas, str):
        message = f"{one_line(descriptor.name)} can't be called, because {schemas}. Its upstream must mend that."
        raise Refusal(RefusalType.INVALID_ARGUMENTS, message)
    if found := find_lookalike(schemas.shape, arguments):
        raise _lookalike(descriptor, *found)
    try:
        schemas.arguments.validate(arguments)
    except jsonschema_rs.ValidationError as error:
        raise _invalid_arguments(descriptor, _describe(error)) from None
    except ValueError:
        raise _invalid_arguments(descriptor, "they can't be checked") from None


def _check_prompt(descriptor: Descriptor, arguments: Object) -> None:
    listed = descriptor.body.get("arguments")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    required = {entry["name"]: entry.get("required") for entry in entries if isinstance(entry.get("name"), str)}
    if declared := lookalike_key(arguments, required):
        raise _lookalike(descriptor, (), declared)
    for name in required:
        if required[name] and name not in arguments:
            raise _invalid_arguments(descriptor, f'"{one_line(name)}" is required')
    for name, value in arguments.items():
        if not isinstance(value, str):
            raise _invalid_arguments(descriptor, f"{_place((name,))}: the value is not a string")


def _schemas(descriptor: Descriptor) -> _Schemas | str:
    """A tool's compiled schemas, or what is wrong with them."""
    schemas = _compiled.get(descriptor.digest)
    if schemas is None:
        body = descriptor.body
        try:
            arguments = _validator(body, "inputSchema")
            result = None if body.get("outputSchema") is None else _validator(body, "outputSchema")
            schemas = _Schemas(arguments, shape_of(body["inputSchema"]), result)
        except _Unusable as error:
            schemas = str(error)
        except (ValueError, jsonschema_rs.ReferencingError):
            schemas = "its inputSchema has a $ref that can't be resolved"
        _compiled.put(descriptor.digest, schemas)
    return schemas


def _validator(body: Object, field: str) -> jsonschema_rs.Validator:
    schema: Any = body.get(field)
    if not isinstance(schema, dict | bool):
        raise _Unusable(f"its {field} is missing or is not a JSON Schema")
    try:
        return jsonschema_rs.validator_for(
            schema,
            offline=True,
            validate_formats=False,
            mask="the value",
            pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=BACKTRACK_LIMIT),
        )
    except jsonschema_rs.ValidationError as error:
        place = "".join(f"/{part}" for part in error.instance_path)
        raise _Unusable(one_line(f"its {field}{place} can't be used: {error.message}", 400)) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise _Unusable(one_line(f"its {field} can't be used: {error}", 400)) from None


def _describe(error: jsonschema_rs.ValidationError, alternatives: bool = True) -> str:
    # "Not valid under any of the schemas" is nothing that a model can act on, so say what each of them wants.
    branches = getattr(error.kind, "context", None) if alternatives else None
    if branches and all(branches):
        return "; or ".join(_describe(branch[0], alternatives=False) for branch in branches[:3])
    return f"{_place(tuple(error.instance_path))}: {one_line(error.message)}"


def _place(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{one_line(step, 40)}" for step in path)
    return one_line("arguments" + "".join(steps))


def _lookalike(descriptor: Descriptor, path: Path, declared: str) -> Refusal:
    cause = f'a key differs from "{one_line(declared)}" only by case or Unicode folding, and must be spelt exactly so'
    return _invalid_arguments(descriptor, f"{_place(path)}: {cause}")


def _invalid_arguments(descriptor: Descriptor, cause: str) -> Refusal:
    message = f"The arguments for {one_line(descriptor.name)} are not valid: {cause}. Correct them and try again."
    return Refusal(RefusalType.INVALID_ARGUMENTS, message)


def _invalid_result(descriptor: Descriptor, cause: str) -> Refusal:
    message = f"{one_line(descriptor.name)} was called, but its result is withheld: {cause}."
    return Refusal(RefusalType.INVALID_RESULT, message, sent=True)
