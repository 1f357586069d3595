"""A2A's operations: each one's row for the gate, its names in every binding, and the shapes that it takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass

from pratique.core.descriptors import Effect
from pratique.core.exchange import Method

PROTOCOL = "a2a"
CURRENT = "1.0"
LEGACY = "0.3"
JSONRPC = "JSONRPC"
REST = "HTTP+JSON"

ROUTE = "/a2a/"
INBOX = "/push/"
"""Below an agent's route."""
MEDIA_TYPE = "application/a2a+json"
VERSION = "a2a-version"
EXTENSIONS = ("a2a-extensions", "x-a2a-extensions")
"""The header of 1.0, and that of 0.3."""
PUSH_TOKEN = "x-a2a-notification-token"

TASK = "task"
CONTEXT = "context"
"""What a caller can own."""
EVENT = "event"
ACTIVATED = "activated"
"""What a back tells a host: one of a stream's events, or the extensions that the agent has used."""

_WEBHOOKS = "/tasks/{taskId}/pushNotificationConfigs"
_LEGACY_WEBHOOKS = "tasks/pushNotificationConfig/"


@dataclass(frozen=True, slots=True)
class Call:
    method: Method
    legacy: str | None
    verb: str
    path: str
    takes: str
    gives: str
    streams: bool = False

    @property
    def name(self) -> str:
        return self.method.name


def _sending(name: str) -> Method:
    return Method(PROTOCOL, name, "agent", Effect.WRITE, invokes=True)


def _on_task(name: str, effect: Effect = Effect.READ) -> Method:
    return Method(PROTOCOL, name, TASK, effect)


SEND = Call(_sending("SendMessage"), "message/send", "POST", "/message:send", "Send", "Reply")
STREAM = Call(_sending("SendStreamingMessage"), "message/stream", "POST", "/message:stream", "Send", "Reply", True)
GET = Call(_on_task("GetTask"), "tasks/get", "GET", "/tasks/{id}", "OfTask", "Task")
LIST = Call(Method(PROTOCOL, "ListTasks", TASK, lists=("tasks", "id")), None, "GET", "/tasks", "OfTasks", "Tasks")
CANCEL = Call(
    Method(PROTOCOL, "CancelTask", TASK, Effect.WRITE, winds_down=True),
    *("tasks/cancel", "POST", "/tasks/{id}:cancel", "OfTask", "Task"),
)
SUBSCRIBE = Call(
    Method(PROTOCOL, "SubscribeToTask", TASK, lasting=True),
    *("tasks/resubscribe", "POST", "/tasks/{id}:subscribe", "OfTask", "Reply", True),
)
CREATE_WEBHOOK = Call(
    _on_task("CreateTaskPushNotificationConfig", Effect.WRITE),
    *(_LEGACY_WEBHOOKS + "set", "POST", _WEBHOOKS, "Webhook", "Webhook"),
)
GET_WEBHOOK = Call(
    _on_task("GetTaskPushNotificationConfig"),
    *(_LEGACY_WEBHOOKS + "get", "GET", _WEBHOOKS + "/{id}", "OfWebhook", "Webhook"),
)
LIST_WEBHOOKS = Call(
    _on_task("ListTaskPushNotificationConfigs"),
    *(_LEGACY_WEBHOOKS + "list", "GET", _WEBHOOKS, "OfWebhooks", "Webhooks"),
)
DELETE_WEBHOOK = Call(
    _on_task("DeleteTaskPushNotificationConfig", Effect.WRITE),
    *(_LEGACY_WEBHOOKS + "delete", "DELETE", _WEBHOOKS + "/{id}", "OfWebhook", "Empty"),
)
EXTENDED_CARD = Call(
    Method(PROTOCOL, "GetExtendedAgentCard", "agent"),
    *("agent/getAuthenticatedExtendedCard", "GET", "/extendedAgentCard", "Empty", "Card"),
)

_OF_WEBHOOKS = (CREATE_WEBHOOK, GET_WEBHOOK, LIST_WEBHOOKS, DELETE_WEBHOOK)
CALLS = (SEND, STREAM, CANCEL, SUBSCRIBE, GET, LIST, EXTENDED_CARD, *_OF_WEBHOOKS)
BY_VERSION = {
    CURRENT: {call.name: call for call in CALLS},
    LEGACY: {call.legacy: call for call in CALLS if call.legacy},
}

# No host can ask for these by name.
GET_CARD = Method(PROTOCOL, "GetAgentCard", "agent")
FOLLOW = _on_task("FollowTask")
"""The proxy's own `GetTask`, for the evidence."""
PUSH = Method(PROTOCOL, "PushNotification", TASK, inbound=True)


def call_for(method: Method) -> Call:
    return GET if method is FOLLOW else BY_VERSION[CURRENT][method.name]


def version_of(text: str) -> str:
    """A patch number means nothing."""
    return ".".join(text.strip().split(".")[:2])


def extensions_in(headers: Mapping[str, str]) -> list[str]:
    listed = ",".join(headers.get(name, "") for name in EXTENSIONS)
    return list(dict.fromkeys(uri.strip() for uri in listed.split(",") if uri.strip()))
