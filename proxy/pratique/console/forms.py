"""Converts the fields of a browser's form into those that the API takes."""

from urllib.parse import unquote

from pratique.console import api, review, review_form
from pratique.core.strictjson import Object
from pratique.manage.policy.trial import typed_arguments
from pratique.workspace.quantities import moment_of


def fields_of(endpoint: api.ApiRoute, typed: dict[str, str]) -> Object:
    if endpoint.answer is review.decide:
        return review_form.decisions_in(typed)
    if endpoint.answer is api.try_call:
        upstream, _, tool = unquote(typed.get("target", "")).partition(" ")
        lists = {name: _words(typed.get(name, "")) for name in ("scopes", "history")}
        lists |= {name: _names(typed.get(name, "")) for name in ("groups", "roles")}
        texts: Object = {
            name: typed[name] for name in typed.keys() & {"issuer", "subject", "tenant"}
        }
        texts["time"] = moment_of(typed["time"]) if "time" in typed else None
        return {
            "upstream": upstream,
            "tool": tool,
            "arguments": typed_arguments(typed.get("arguments", "")),
            **lists,
            **texts,
        }
    return dict(typed)


def _names(text: str) -> list[str]:
    """Split only at commas, since the name of a group may have spaces."""
    return [name for each in text.split(",") if (name := each.strip())]


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()
