"""The JSON Schema of `pratique.yaml`, for editors."""

from pratique.core import strictjson


def settings_schema(settings):
    schema = _as_people_write(settings.model_json_schema())
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "pratique.yaml"}
    return strictjson.pretty(head | schema) + "\n"


def _as_people_write(schema):
    """Any field may be left blank, and a number or a truth value may stand where text is meant."""
    if isinstance(schema, list):
        return [_as_people_write(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {
        key: _as_people_write(value)
        for key, value in schema.items()
        if key not in ("title", "default", "discriminator")
    }
    if copy.get("type") == "string" and not copy.keys() & {"enum", "const"}:
        copy["type"] = ["string", "number", "boolean"]
    for name, field in copy.get("properties", {}).items():
        if name not in copy.get("required", ()) and {"type": "null"} not in field.get("anyOf", ()):
            described = {"description": field.pop("description")} if "description" in field else {}
            copy["properties"][name] = {**described, "anyOf": [field, {"type": "null"}]}
    return copy
