"""Tells people elsewhere that something waits for them. Deliveries are signed as Standard Webhooks specifies."""

import asyncio
import base64
import hmac
import logging
import secrets
import time
from collections.abc import Collection

from pratique.core import strictjson
from pratique.core.descriptors import Descriptor
from pratique.core.strictjson import Object
from pratique.core.tasks import Background
from pratique.net.http import HttpClient, Unreachable
from pratique.store.statements import timestamp, timestamp_of
from pratique.workspace.references import MissingSecret, References
from pratique.workspace.settings import Webhook

PAUSES = (0, 1, 5, 30)
MAX_UNDELIVERED = 1000

log = logging.getLogger(__name__)


class Announcer:
    """An announcement holds no arguments, and no text that an upstream chose."""

    def __init__(self, settings: Webhook | None, references: References, http: HttpClient) -> None:
        self._settings = settings
        self._references = references
        self._http = http
        self._background = Background()

    def approval_pending(self, approval_id: str, request: Object, needs: list[str], expires_at: float) -> None:
        name = (
            f"{request['upstream']}: {request['target']['name'] if request['target']['digest'] else request['method']}"
        )
        log.warning("%s waits for approval. See it with: pratique approvals list", name)
        data = {key: request[key] for key in ("operation_id", "caller", "upstream", "method", "target", "approvers")}
        data |= {"approval_id": approval_id, "needs": needs, "expires_at": timestamp_of(expires_at)}
        self._announce("approval.pending", data)

    def findings(self, upstream: str, found: Collection[Descriptor]) -> None:
        mentions = [{"kind": each.kind, "digest": each.digest} for each in list(found)[:100]]
        self._announce("finding.new", {"upstream": upstream, "count": len(found), "findings": mentions})

    async def close(self) -> None:
        await self._background.wait(1)
        await self._background.close()

    def _announce(self, kind: str, data: Object) -> None:
        if self._settings and len(self._background) < MAX_UNDELIVERED:
            body = strictjson.dumps({"type": kind, "timestamp": timestamp(), "data": data})
            self._background.start(self._deliver(self._settings, body))

    async def _deliver(self, settings: Webhook, body: bytes) -> None:
        message_id = f"msg_{secrets.token_hex(12)}"
        for pause in PAUSES:
            await asyncio.sleep(pause)
            try:
                headers = _signed(self._references.expand(settings.secret), message_id, body)
                answer = await self._http.fetch(
                    "POST", self._references.expand(settings.url), headers=headers, body=body
                )
                if 200 <= answer.status < 300:
                    return
                cause = f"it answered HTTP {answer.status}"
            except (Unreachable, MissingSecret) as failure:
                cause = str(failure)
            except ValueError:
                cause = "its secret starts with whsec_ and is not Base64"
        log.warning("the webhook was not delivered: %s", cause)


def _signed(secret: str, message_id: str, body: bytes) -> dict[str, str]:
    key = base64.b64decode(secret.removeprefix("whsec_")) if secret.startswith("whsec_") else secret.encode()
    now = str(int(time.time()))
    signature = base64.b64encode(hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256")).decode()
    headers = {"webhook-id": message_id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
    return {**headers, "content-type": "application/json"}
