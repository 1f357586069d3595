"""Stores who a client is, for work that outlasts their request. No token of theirs is stored."""

from dataclasses import fields

from pratique.core.caller import LOCAL_CALLER, Caller
from pratique.core.exchange import ClientContext
from pratique.core.strictjson import Object


def kept_client(client: ClientContext) -> Object:
    # Every token is a field that `repr` leaves out.
    caller = {each.name: getattr(client.caller, each.name) for each in fields(Caller) if each.repr}
    return {"caller": caller, "revision": client.revision, "toolset": client.toolset}


def restored_client(stored: Object) -> ClientContext:
    caller = stored["caller"]
    expires_at = None if caller["expires_at"] is None else float(caller["expires_at"])
    lists = {name: tuple(caller[name]) for name in ("scopes", "groups", "roles")}
    restored = Caller(**{**caller, **lists, "expires_at": expires_at})
    # The local caller is known by its identity.
    restored = LOCAL_CALLER if restored == LOCAL_CALLER else restored
    return ClientContext(restored, stored["revision"], toolset=stored.get("toolset"))
