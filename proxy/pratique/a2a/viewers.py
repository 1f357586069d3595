"""A viewer as it is kept for work that outlasts their request. Their token is never kept."""

from dataclasses import fields

from pratique.core.caller import Caller
from pratique.core.exchange import Viewer
from pratique.core.strictjson import Object


def kept(viewer: Viewer) -> Object:
    caller = {field.name: getattr(viewer.caller, field.name) for field in fields(Caller) if field.name != "token"}
    return {"caller": caller, "revision": viewer.revision}


def restored(stored: Object) -> Viewer:
    caller = stored["caller"]
    expires_at = None if caller["expires_at"] is None else float(caller["expires_at"])
    lists = {name: tuple(caller[name]) for name in ("scopes", "groups", "roles")}
    return Viewer(Caller(**{**caller, **lists, "expires_at": expires_at}), stored["revision"])
