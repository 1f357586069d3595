"""What a browser's form sends, as the fields that the API takes."""

from urllib.parse import unquote

from pratique.admin import api
from pratique.core.strictjson import Object
from pratique.manage.workbench.explaining import typed_arguments


def fields_of(endpoint: api.Endpoint, typed: dict[str, str]) -> Object:
    if endpoint.answer in (api.approve, api.reject):
        rows = [name.removeprefix("pick-") for name in typed if name.startswith("pick-")]
        return {"descriptors": [_choice(typed, row) for row in rows]}
    if endpoint.answer is api.try_call:
        upstream, _, tool = unquote(typed.get("target", "")).partition(" ")
        lists = {name: _words(typed.get(name, "")) for name in ("groups", "roles", "scopes", "history")}
        texts: Object = {name: typed[name] for name in ("subject", "tenant") if name in typed}
        return {
            "upstream": upstream,
            "tool": tool,
            "arguments": typed_arguments(typed.get("arguments", "")),
            **lists,
            **texts,
        }
    return dict(typed)


def _choice(typed: dict[str, str], row: str) -> Object:
    labels = _words(typed.get(f"labels-{row}", ""))
    return {"descriptor": unquote(typed[f"pick-{row}"]), "effect": typed.get(f"effect-{row}"), "labels": labels}


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()
