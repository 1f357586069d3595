"""Changes of shape between a host's revision and an upstream's. Whatever is not named here passes untouched."""

import secrets
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from pratique.core import jsonrpc, strictjson
from pratique.core.jsonrpc import member, with_meta, without, without_meta
from pratique.core.refusals import Refusal, RefusalType
from pratique.core.strictjson import Object
from pratique.core.support import Level
from pratique.mcp.features import CONTENT_SINCE, statement
from pratique.mcp.methods import CALL, ELICIT, PROMPT, READ
from pratique.mcp.revisions import SERVER_INFO, TASKS_EXTENSION, is_stateless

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
        message = f"Between this host ({self.host}) and the upstream ({self.upstream}), {feature} is {level}: {reason}."
        advice = f" A maintainer can add {feature} to the upstream's accept_lossy." if level is Level.LOSSY else ""
        raise Refusal(RefusalType.UNSUPPORTED, message + advice, sent, details={"feature": feature})

    def capabilities(self, declared: Object) -> Object:
        """What one side declares, less what can't cross. An upstream that sees less asks for less."""
        crossing = without(declared, *(name for name in ("roots", "tasks") if not self.allows(name)))
        if extensions := member(declared, "extensions"):
            lost = [name for name, feature in _EXTENSIONS.items() if not self.allows(feature)]
            crossing["extensions"] = without(extensions, *lost)
        if "url" in member(declared, "elicitation") and self._loses("url-elicitation"):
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
        """None if it can't be listed: a session host's SDK would reject the whole list for it."""
        if self._is_native("non-object-output") or body.get("outputSchema") is None:
            return body
        if member(body, "outputSchema").get("type") == "object":
            return body
        return without(body, "outputSchema") if self.allows("non-object-output") else None

    def result(self, method: str, body: Object, server: Object) -> Object:
        """`server` is the approved identity, which replaces any that the result gives."""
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

    def _loses(self, feature: str) -> bool:
        return self._crosses_eras and not self.allows(feature)

    def _with_object_output(self, body: Object) -> Object:
        if isinstance(body.get("structuredContent", {}), dict):
            return body
        self.require("non-object-output", sent=True)
        content = body.get("content") or [_text(strictjson.dumps(body["structuredContent"]).decode())]
        return {**without(body, "structuredContent"), "content": content}

    def _with_older_content(self, method: str, body: Object) -> Object:
        if method == CALL.method.name and isinstance(body.get("content"), list):
            return {**body, "content": [self._older(block) for block in body["content"]]}
        if method == PROMPT.method.name and isinstance(body.get("messages"), list):
            messages = [{**member(one), "content": self._older(member(one).get("content"))} for one in body["messages"]]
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
