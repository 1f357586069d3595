"""The table of A2A operations, with their names in each binding and their shapes."""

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
"""The path, below an agent's route, to which the agent posts its pushes."""
MEDIA_TYPE = "application/a2a+json"
VERSION = "a2a-version"
EXTENSIONS = ("a2a-extensions", "x-a2a-extensions")
"""The names of the extensions header in 1.0 and in 0.3."""
PUSH_TOKEN = "x-a2a-notification-token"

TASK = "task"
CONTEXT = "context"
"""The kinds of id that a caller can own."""
EVENT = "event"
ACTIVATED = "activated"
"""The events that a host gets: an event of a stream, or the extensions that the agent used."""

_WEBHOOKS = "/tasks/{taskId}/pushNotificationConfigs"
_LEGACY_WEBHOOKS = "tasks/pushNotificationConfig/"


@dataclass(frozen=True, slots=True)
class A2aMethod:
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


SEND = A2aMethod(_sending("SendMessage"), "message/send", "POST", "/message:send", "Send", "Reply")
STREAM = A2aMethod(
    _sending("SendStreamingMessage"),
    "message/stream",
    "POST",
    "/message:stream",
    "Send",
    "Reply",
    True,
)
GET = A2aMethod(_on_task("GetTask"), "tasks/get", "GET", "/tasks/{id}", "OfTask", "Task")
LIST = A2aMethod(
    Method(PROTOCOL, "ListTasks", TASK, lists=("tasks", "id")),
    None,
    "GET",
    "/tasks",
    "OfTasks",
    "Tasks",
)
CANCEL = A2aMethod(
    Method(PROTOCOL, "CancelTask", TASK, Effect.WRITE, winds_down=True, cancels=True),
    *("tasks/cancel", "POST", "/tasks/{id}:cancel", "OfTask", "Task"),
)
SUBSCRIBE = A2aMethod(
    Method(PROTOCOL, "SubscribeToTask", TASK, lasting=True),
    *("tasks/resubscribe", "POST", "/tasks/{id}:subscribe", "OfTask", "Reply", True),
)
CREATE_WEBHOOK = A2aMethod(
    _on_task("CreateTaskPushNotificationConfig", Effect.WRITE),
    *(_LEGACY_WEBHOOKS + "set", "POST", _WEBHOOKS, "Webhook", "Webhook"),
)
GET_WEBHOOK = A2aMethod(
    _on_task("GetTaskPushNotificationConfig"),
    *(_LEGACY_WEBHOOKS + "get", "GET", _WEBHOOKS + "/{id}", "OfWebhook", "Webhook"),
)
LIST_WEBHOOKS = A2aMethod(
    _on_task("ListTaskPushNotificationConfigs"),
    *(_LEGACY_WEBHOOKS + "list", "GET", _WEBHOOKS, "OfWebhooks", "Webhooks"),
)
DELETE_WEBHOOK = A2aMethod(
    _on_task("DeleteTaskPushNotificationConfig", Effect.WRITE),
    *(_LEGACY_WEBHOOKS + "delete", "DELETE", _WEBHOOKS + "/{id}", "OfWebhook", "Empty"),
)
EXTENDED_CARD = A2aMethod(
    Method(PROTOCOL, "GetExtendedAgentCard", "agent"),
    *("agent/getAuthenticatedExtendedCard", "GET", "/extendedAgentCard", "Empty", "Card"),
)

OF_WEBHOOKS = (CREATE_WEBHOOK, GET_WEBHOOK, LIST_WEBHOOKS, DELETE_WEBHOOK)
CALLS = (SEND, STREAM, CANCEL, SUBSCRIBE, GET, LIST, EXTENDED_CARD, *OF_WEBHOOKS)
BY_VERSION = {
    CURRENT: {call.name: call for call in CALLS},
    LEGACY: {call.legacy: call for call in CALLS if call.legacy},
}

# The proxy starts these operations itself, and no host can request them by name.
GET_CARD = Method(PROTOCOL, "GetAgentCard", "agent")
FOLLOW = _on_task("FollowTask")
"""The `GetTask` that the proxy sends by itself, in order to record how a task ends."""
PUSH = Method(PROTOCOL, "PushNotification", TASK, inbound=True)


def call_for(method: Method) -> A2aMethod:
    return GET if method is FOLLOW else BY_VERSION[CURRENT][method.name]


def version_of(text: str) -> str:
    """Return a version without its patch number, which A2A ignores."""
    return ".".join(text.strip().split(".")[:2])


def extensions_in(headers: Mapping[str, str]) -> list[str]:
    listed = ",".join(headers.get(name, "") for name in EXTENSIONS)
    return list(dict.fromkeys(uri.strip() for uri in listed.split(",") if uri.strip()))
