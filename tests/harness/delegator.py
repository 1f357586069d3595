"""A raw A2A host. It names operations as 1.0 does, and sends them by either binding."""

import json
import re
import uuid
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp

_VARYING = r"[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)"
_WEBHOOKS = "/tasks/{taskId}/pushNotificationConfigs"
_REST = {
    "SendMessage": ("POST", "/message:send"),
    "SendStreamingMessage": ("POST", "/message:stream"),
    "GetTask": ("GET", "/tasks/{id}"),
    "ListTasks": ("GET", "/tasks"),
    "CancelTask": ("POST", "/tasks/{id}:cancel"),
    "SubscribeToTask": ("GET", "/tasks/{id}:subscribe"),
    "CreateTaskPushNotificationConfig": ("POST", _WEBHOOKS),
    "GetTaskPushNotificationConfig": ("GET", _WEBHOOKS + "/{id}"),
    "ListTaskPushNotificationConfigs": ("GET", _WEBHOOKS),
    "DeleteTaskPushNotificationConfig": ("DELETE", _WEBHOOKS + "/{id}"),
    "GetExtendedAgentCard": ("GET", "/extendedAgentCard"),
}


def message(text, **fields):
    return {
        "messageId": str(uuid.uuid4()),
        "role": "ROLE_USER",
        "parts": [{"text": text}],
        **fields,
    }


def steady(value):
    """Without ids and times, which differ between any two tasks."""
    if isinstance(value, dict):
        return {key: steady(item) for key, item in value.items()}
    if isinstance(value, list):
        return [steady(item) for item in value]
    return re.sub(_VARYING, "*", value) if isinstance(value, str) else value


@dataclass
class Answer:
    status: int
    headers: dict
    bodies: list
    """One, or each event of a stream."""

    @property
    def results(self):
        assert self.error is None, self.error
        return [body["result"] if "jsonrpc" in body else body for body in self.bodies]

    @property
    def result(self):
        [result] = self.results
        return result

    @property
    def error(self):
        return self.bodies[-1].get("error") or (self.bodies[-1] if self.status >= 400 else None)

    @property
    def details(self):
        return self.error.get("data") or self.error.get("details") or []

    @property
    def reason(self):
        """The protocol's own name for the error."""
        return next((detail["reason"] for detail in self.details if "reason" in detail), None)

    @property
    def refusal(self):
        if self.error is None:
            return None
        own = (detail.get("value", {}).get("pratique/refusal") for detail in self.details)
        return next(filter(None, own), self.error).get("type")


class Delegator:
    def __init__(self, url, binding="JSONRPC", *, token=None, version="1.0"):
        self.url = url
        self._is_rest = binding == "HTTP+JSON"
        self._headers = {"a2a-version": version} if version else {}
        self._headers |= {"authorization": f"Bearer {token}"} if token else {}

    async def send(self, text, configuration=None, *, stream=False, key=None, **fields):
        params = {
            "message": message(text, **fields),
            **({"configuration": configuration} if configuration else {}),
        }
        method = "SendStreamingMessage" if stream else "SendMessage"
        return await self.call(method, params, headers=key and {"idempotency-key": key})

    async def begin(self, text="wait", **configuration):
        """A task that is still running."""
        return (await self.send(text, {"returnImmediately": True, **configuration})).result["task"]

    async def call(self, method, params=None, **options):
        params = params or {}
        if not self._is_rest:
            return await self.http(
                "POST",
                "",
                {"jsonrpc": "2.0", "id": 7, "method": method, "params": params},
                **options,
            )
        verb, path = _REST[method]
        ids = {
            name: quote(params[name], safe="") for name in ("id", "taskId") if f"{{{name}}}" in path
        }
        rest = {name: value for name, value in params.items() if name not in ids}
        if verb == "POST":
            return await self.http(verb, path.format(**ids), rest, **options)
        query = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in rest.items()
        }
        return await self.http(verb, path.format(**ids), query=query, **options)

    async def card(self, **options):
        return await self.http("GET", "/.well-known/agent-card.json", **options)

    async def http(self, verb, path, body=None, *, query=None, headers=None, seen=None):
        """`seen` is a list that gets each event as it comes."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {
            **self._headers,
            **({"content-type": "application/json"} if data else {}),
            **(headers or {}),
        }
        async with (
            aiohttp.ClientSession() as session,
            session.request(
                verb, self.url + path, data=data, params=query, headers=headers
            ) as response,
        ):
            bodies = [] if seen is None else seen
            if response.content_type == "text/event-stream":
                async for line in response.content:
                    bodies += [json.loads(line[5:])] if line.startswith(b"data:") else []
            else:
                bodies.append(json.loads(await response.read() or "{}"))
            return Answer(
                response.status,
                {name.lower(): value for name, value in response.headers.items()},
                bodies,
            )
