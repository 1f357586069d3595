"""Translates messages between a host's revision and an upstream's. Other fields pass unchanged."""

import secrets
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from pratique.approvals.prompt import ELICIT
from pratique.core import jsonrpc, strictjson
from pratique.core.jsonrpc import member, with_meta, without, without_meta
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.support import Level
from pratique.mcp.features import CONTENT_SINCE, statement
from pratique.mcp.methods import CALL, PROMPT, READ
from pratique.mcp.revisions import SERVER_INFO, TASKS_EXTENSION, is_stateless
from pratique.normalize.schemas import HEADER, header_fault, without_keyword

_READ_FAILED = (READ.method.name, jsonrpc.INVALID_PARAMS)
_EXTENSIONS = {TASKS_EXTENSION: "tasks", "io.modelcontextprotocol/skills": "skills"}


class Bridge(Struct, frozen=True):
    host: str
    upstream: str
    accepted: Collection[str]
    """The lossy features that the configuration accepts."""

    def allows(self, feature: str) -> bool:
        level = statement(self.host, self.upstream)[feature].level
        return feature in self.accepted if level is Level.LOSSY else level is not Level.UNSUPPORTED

    def require(self, feature: str, *, sent: bool = False) -> None:
        if self.allows(feature):
            return
        level, reason = statement(self.host, self.upstream)[feature]
        message = (
            f"Between this host ({self.host}) and the upstream ({self.upstream}), "
            f"{feature} is {level}: {reason}."
        )
        advice = (
            f" A maintainer can add {feature} to the upstream's accept_lossy."
            if level is Level.LOSSY
            else ""
        )
        raise Refusal(RefusalType.UNSUPPORTED, message + advice, sent, details={"feature": feature})

    def capabilities(self, declared: Object) -> Object:
        """Return the declared capabilities without those that can't be translated.

        An upstream then does not ask for what the host could not be given.
        """
        crossing = without(
            declared, *(name for name in ("roots", "tasks") if not self.allows(name))
        )
        if extensions := member(declared, "extensions"):
            lost = [name for name, feature in _EXTENSIONS.items() if not self.allows(feature)]
            crossing["extensions"] = without(extensions, *lost)
        if (
            "url" in member(declared, "elicitation")
            and self._crosses_eras
            and not self.allows("url-elicitation")
        ):
            crossing["elicitation"] = without(declared["elicitation"], "url")
            if not crossing["elicitation"]:
                del crossing["elicitation"]
        return crossing

    def question(self, method: str, params: Object) -> Object:
        if method != ELICIT.name or params.get("mode") != "url" or not self._crosses_eras:
            return params
        self.require("url-elicitation")
        if is_stateless(self.host):
            return without(params, "elicitationId")
        return {**params, "elicitationId": secrets.token_hex(16)}

    def tool(self, body: Object) -> Object | None:
        """Return a tool as the host's revision lists it, or None if the host's SDK would reject it.

        One such tool would make the SDK reject the whole list.
        """
        schema = body.get("inputSchema")
        # Such a host would drop the tool, although the annotation means nothing to this upstream.
        if is_stateless(self.host) and header_fault(schema):
            body = {**body, "inputSchema": without_keyword(schema, HEADER)}
        if body.get("outputSchema") is None or self._is_native("non-object-output"):
            return body
        if member(body, "outputSchema").get("type") == "object":
            return body
        return without(body, "outputSchema") if self.allows("non-object-output") else None

    def result(self, method: str, body: Object, server: Object) -> Object:
        """Return a result in the host's revision, with the approved `server` as its identity."""
        if is_stateless(self.host):
            if not is_stateless(self.upstream):
                body = {**body, "resultType": "complete"}
            if method == READ.method.name:
                body = {"ttlMs": 0, **body, "cacheScope": "private"}
            says_who = SERVER_INFO in member(body, "_meta") or not is_stateless(self.upstream)
            return with_meta(body, {SERVER_INFO: server}) if says_who else body

        body = without_meta(body, SERVER_INFO)
        if is_stateless(self.upstream):
            body = self._with_object_output(without(body, "resultType", "ttlMs", "cacheScope"))
        return body if self._is_native("newer-content") else self._with_older_content(method, body)

    def error(self, method: str, body: Object) -> Object:
        code = body["code"]
        if is_stateless(self.host) and code == jsonrpc.URL_ELICITATION_REQUIRED:
            self.require("url-elicitation", sent=True)
            return {"code": jsonrpc.INTERNAL_ERROR, "message": body.get("message")}
        if is_stateless(self.host) and code == jsonrpc.RESOURCE_NOT_FOUND and self._crosses_eras:
            return {**body, "code": jsonrpc.INVALID_PARAMS}
        if is_stateless(self.upstream) and self._crosses_eras and (method, code) == _READ_FAILED:
            return {**body, "code": jsonrpc.RESOURCE_NOT_FOUND}
        return body

    @property
    def _crosses_eras(self) -> bool:
        return is_stateless(self.host) != is_stateless(self.upstream)

    def _is_native(self, feature: str) -> bool:
        return statement(self.host, self.upstream)[feature].level is Level.NATIVE

    def _with_object_output(self, body: Object) -> Object:
        if isinstance(body.get("structuredContent", {}), dict):
            return body
        self.require("non-object-output", sent=True)
        content = body.get("content") or [
            _text(strictjson.dumps(body["structuredContent"]).decode())
        ]
        return {**without(body, "structuredContent"), "content": content}

    def _with_older_content(self, method: str, body: Object) -> Object:
        if method == CALL.method.name and isinstance(body.get("content"), list):
            return {**body, "content": [self._older(block) for block in body["content"]]}
        if method == PROMPT.method.name and isinstance(body.get("messages"), list):
            messages = [
                {**member(one), "content": self._older(member(one).get("content"))}
                for one in body["messages"]
            ]
            return {**body, "messages": messages}
        return body

    def _older(self, block: Any) -> Any:
        kind = str(member(block).get("type"))
        if self.host >= CONTENT_SINCE.get(kind, ""):
            return block
        self.require("newer-content", sent=True)
        about = strictjson.dumps(without(block, "data")).decode()
        return _text(f"[pratique: revision {self.host} has no {kind} content] {about}")


def _text(text: str) -> Object:
    return {"type": "text", "text": text}
