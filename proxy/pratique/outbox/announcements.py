"""Writes announcements into the store, each within the transaction that it reports.

Each channel that is told of an approval request also gets a *follow-up*. That is the announcement
that the request has expired, and it falls due when the request does. Until then it shows any
process, such as a command, whom to tell of a decision.
"""

import logging
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from pratique.core import strictjson
from pratique.core.approvals import Approval, ApprovalState
from pratique.core.strictjson import Object
from pratique.keys.keyring import Keyring
from pratique.store import announcements as table
from pratique.store.announcements import Announcement
from pratique.store.statements import timestamp_of
from pratique.store.transactions import Transaction

PENDING, DECIDED = "approval.pending", "approval.decided"
WEBHOOK = ""
"""The name of the channel that the setting `webhook` makes."""

MAX_WAITING = 1000
"""The most announcements that wait for one channel."""
LIFETIME = 86400
"""Seconds after which an announcement is dropped, even if no process was running to try it."""

log = logging.getLogger(__name__)


class Resolution(StrEnum):
    GRANTED = "granted"
    DENIED = "denied"
    LIFTED = "lifted"
    ALLOWED = "allowed"
    """The call ran under an allowance, so nobody needs to answer."""
    EXPIRED = "expired"


@dataclass(frozen=True)
class Announcements:
    keyring: Keyring

    def add(self, tx: Transaction, channel: str, kind: str, data: Object) -> bool:
        """Store an announcement that is due now. Return False if the channel has too many."""
        if table.count(tx, channel) >= MAX_WAITING:
            log_undelivered(channel, f"{MAX_WAITING} others already wait")
            return False
        table.add(tx, self._sealed(channel, kind, data, time.time()))
        return True

    def add_pending(self, tx: Transaction, approval: Approval, data: Mapping[str, Object]) -> None:
        """Announce a request to each channel in `data` that has not been told of it yet."""
        told = {each.channel for each in table.follow_ups(tx, approval.id)}
        for channel in data.keys() - told:
            if self.add(tx, channel, PENDING, {**data[channel], "needs": approval.missing}):
                expired: Object = {
                    **data[channel],
                    "outcome": Resolution.EXPIRED,
                    "by": None,
                    "needs": [],
                }
                follow_up = self._sealed(channel, DECIDED, expired, approval.expires_at)
                table.add(tx, follow_up._replace(approval_id=approval.id))

    def add_decided(
        self, tx: Transaction, approval: Approval, outcome: Resolution | None, by: Object | None
    ) -> None:
        """Follow a change of an approval. Without an `outcome`, nobody is told of the change."""
        is_open = approval.state is ApprovalState.PENDING
        for follow_up in table.follow_ups(tx, approval.id):
            if outcome and (event := self.opened(follow_up)):
                news = {"outcome": outcome, "by": by, "needs": approval.missing if is_open else []}
                self.add(tx, follow_up.channel, DECIDED, event["data"] | news)
            # The follow-up of a request that is decided expires as it falls due, and is not sent.
            table.set_expiry(tx, follow_up.id, approval.expires_at + (LIFETIME if is_open else 0))

    def opened(self, announcement: Announcement) -> Object | None:
        """Return the event, or None if pratique did not write it for this channel."""
        body = self.keyring.decrypt("announcement", announcement.sealed, announcement.id)
        event: Object | None = strictjson.loads(body) if body else None
        return event if event and event.pop("channel", WEBHOOK) == announcement.channel else None

    def _sealed(self, channel: str, kind: str, data: Object, due_at: float) -> Announcement:
        message_id = f"msg_{secrets.token_hex(12)}"
        event = {"type": kind, "timestamp": timestamp_of(due_at), "data": data, "channel": channel}
        sealed = self.keyring.encrypt("announcement", strictjson.dumps(event), message_id)
        return Announcement(message_id, sealed, 0, due_at, due_at + LIFETIME, channel)


def log_undelivered(channel: str, cause: object) -> None:
    what = "the webhook" if channel == WEBHOOK else f"a notification to {channel}"
    log.warning("%s was not delivered: %s", what, cause)
