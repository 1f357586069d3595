"""Converts arguments that a model wrote in another type than the schema asks for.

Text becomes the number, boolean, null, list or object that it spells, and a null for an optional
property is left out. Only types, choices and required keys are looked at, so the caller must still
validate what comes back.
"""

from decimal import Decimal
from typing import Any, Final

from pratique.core import strictjson
from pratique.core.strictjson import MAX_REQUEST_VALUES, MalformedJson, Object

MAX_STEPS = 50_000
"""A step is one subschema that is applied to one value, or the parsing of `BYTES_FOR_A_STEP`."""
BYTES_FOR_A_STEP = 1000

_MISFIT: Final = object()
"""Stands for a value that has no reading under a subschema."""
_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    Decimal: {"integer", "number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


class _TooMuch(Exception):
    """The conversion has reached one of its limits."""


def converted(schema: Object, arguments: Object) -> Object:
    """Return the only reading of arguments under a schema from `repaired`.

    If there is none, or it is past the limits of a request, return the arguments themselves.
    """
    try:
        reading: Object = _Converter(schema["$defs"]).read(schema, arguments)
        if reading is _MISFIT or reading is arguments:
            return arguments
        # A host could have sent the result itself, at this depth of a request.
        strictjson.loads(strictjson.dumps([[reading]]), MAX_REQUEST_VALUES)
    except (_TooMuch, MalformedJson, RecursionError):
        return arguments
    return reading


class _Converter:
    """Reads values under subschemas. A value that needs no change comes back as the same object."""

    def __init__(self, definitions: Object) -> None:
        self._definitions = definitions
        self._steps = self._values = 0
        self._parsed: dict[str, Any] = {}
        self._referred: dict[tuple[str, int], tuple[Any, Any]] = {}
        """This holds each value that was read under a `$ref`, and its reading."""

    def read(self, schema: Object | bool, value: Any) -> Any:
        self._spend(1)
        if isinstance(schema, bool) or value is _MISFIT:
            return value if schema else _MISFIT
        if not self._may_be(schema, value):
            value = self._parse(value) if isinstance(value, str) else _MISFIT
            if value is _MISFIT or not self._may_be(schema, value):
                return _MISFIT
        if "$ref" in schema:
            value = self._follow(schema["$ref"], value)
        for part in schema.get("allOf", ()):
            value = self.read(part, value)
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                value = self._choose(schema[keyword], value)
        if isinstance(value, dict):
            return self._object(schema, value)
        return self._list(schema, value) if isinstance(value, list) else value

    def _may_be(self, schema: Object, value: Any) -> bool:
        types = schema.get("type")
        if types and _TYPES[type(value)].isdisjoint([types] if isinstance(types, str) else types):
            return False
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        self._spend(len(choices or ()) // 20)
        return choices is None or value in choices

    def _parse(self, text: str) -> Any:
        if text not in self._parsed:
            data = (text.lower() if text in ("True", "False") else text).encode()
            self._values += sum(map(data.count, b",[{"))
            self._spend(len(data) // BYTES_FOR_A_STEP)
            try:
                value = strictjson.loads(data)
            except MalformedJson:
                value = _MISFIT
            # Text in quotes is still text, and to take the quotes off would be a guess.
            self._parsed[text] = _MISFIT if isinstance(value, str) else value
        return self._parsed[text]

    def _follow(self, reference: str, value: Any) -> Any:
        key = reference, id(value)
        if key not in self._referred:
            schema = self._definitions[reference.rpartition("/")[2]]
            self._referred[key] = value, self.read(schema, value)
        return self._referred[key][1]

    def _choose(self, alternatives: list[Object], value: Any) -> Any:
        """Return the reading on which the alternatives agree. One that needs no change wins."""
        readings = [self.read(each, value) for each in alternatives]
        readings = [each for each in readings if each is not _MISFIT]
        if not readings:
            return _MISFIT
        first, *others = readings
        if any(each is value for each in readings) or any(each != first for each in others):
            return value
        return first

    def _object(self, schema: Object, value: Object) -> Any:
        declared, required = schema.get("properties", {}), schema.get("required", ())
        others = "patternProperties" in schema or schema.get("additionalProperties", True)
        self._spend(len(required))
        if any(key not in value for key in required):
            return _MISFIT
        reading, is_changed = {}, False
        for key, item in value.items():
            read = self.read(declared.get(key, others), item)
            is_changed |= read is not item
            if read is not _MISFIT:
                reading[key] = read
            elif item is not None or key not in declared or key in required:
                return _MISFIT
        return reading if is_changed else value

    def _list(self, schema: Object, value: list[Any]) -> Any:
        leading, others = schema.get("prefixItems", ()), schema.get("items", True)
        reading = [
            self.read(leading[index] if index < len(leading) else others, item)
            for index, item in enumerate(value)
        ]
        if any(each is _MISFIT for each in reading):
            return _MISFIT
        is_changed = any(read is not item for read, item in zip(reading, value, strict=True))
        return reading if is_changed else value

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS or self._values > MAX_REQUEST_VALUES:
            raise _TooMuch
