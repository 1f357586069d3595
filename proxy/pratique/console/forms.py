"""Converts the fields of a browser's form into those that the API takes."""

from urllib.parse import unquote

from pratique.console import api
from pratique.core.strictjson import Object
from pratique.manage.policy.explain import typed_arguments


def fields_of(endpoint: api.ApiRoute, typed: dict[str, str]) -> Object:
    if endpoint.answer in (api.approve, api.reject):
        versions = [name.removeprefix("pick-") for name in typed if name.startswith("pick-")]
        return {"descriptors": [_choice(typed, version) for version in versions]}
    if endpoint.answer is api.try_call:
        upstream, _, tool = unquote(typed.get("target", "")).partition(" ")
        lists = {
            name: _words(typed.get(name, "")) for name in ("groups", "roles", "scopes", "history")
        }
        texts: Object = {name: typed[name] for name in ("subject", "tenant") if name in typed}
        return {
            "upstream": upstream,
            "tool": tool,
            "arguments": typed_arguments(typed.get("arguments", "")),
            **lists,
            **texts,
        }
    return dict(typed)


def _choice(typed: dict[str, str], version: str) -> Object:
    """Return the choice made for one descriptor.

    Each field's name includes the version that was shown. So a browser that goes back never refills
    the fields of a descriptor that has changed since.
    """
    labels = typed.get(f"labels-{version}")
    return {
        "descriptor": unquote(typed[f"pick-{version}"]),
        "seen": version,
        "effect": typed.get(f"effect-{version}"),
        "labels": None if labels is None else _words(labels),
    }


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()
