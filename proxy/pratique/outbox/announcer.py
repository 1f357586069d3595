"""Tells people what waits for them: in the log, on the desktop and through the channels."""

import logging
from collections.abc import Collection

from pratique.core.approvals import CONFIRM, ESCALATE
from pratique.core.cache import Cache
from pratique.core.descriptors import Descriptor
from pratique.core.steps import reasons_in_words
from pratique.core.strictjson import Object
from pratique.outbox.channels import Channels
from pratique.outbox.chat import call_name
from pratique.outbox.desktop import Desktop

log = logging.getLogger(__name__)


class Announcer:
    def __init__(self, channels: Channels, desktop: Desktop | None, console: str | None) -> None:
        self._channels = channels
        self._desktop = desktop
        self.console = console
        """The URL of a console that a caller's person can reach."""
        self._announced: Cache[str, bool] = Cache(10_000)

    def approval_pending(self, approval_id: str, request: Object) -> None:
        """Announce an approval request once."""
        if self._announced.get(approval_id):
            return
        self._announced.put(approval_id, True)
        name = f"{request['upstream']}: {call_name(request)}"
        log.warning("%s waits for approval. See it with: pratique approvals list", name)
        if self._desktop:
            why = reasons_in_words([*request[CONFIRM], *request[ESCALATE]])
            page = f"/approvals#{approval_id}"
            self._desktop.show("A call waits for approval", f"{name}, because {why}.", page)
        url = self.console and f"{self.console}/approvals/{approval_id}"
        self._channels.approval_pending(approval_id, request, url)

    def findings(self, upstream: str, found: Collection[Descriptor]) -> None:
        """Announce what is quarantined or new, with no text that the upstream wrote."""
        if self._desktop:
            text = "What is new or has changed is withheld from hosts until you approve it."
            self._desktop.show(f"{upstream} needs a review", text, f"/review/{upstream}")
        listed = [{"kind": each.kind, "digest": each.digest} for each in list(found)[:100]]
        data = {"upstream": upstream, "count": len(found), "findings": listed}
        self._channels.tell_webhook("finding.new", data)
