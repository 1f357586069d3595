"""Words an approval's event as a message for Slack or Teams.

Names and reasons come from outside. They go only into elements in which the service reads no
markup, so they can't mention, link or format. The link to the console is the only link.
"""

import html
from dataclasses import dataclass

from pratique.core.people import PeopleNames
from pratique.core.strictjson import Object
from pratique.core.text import one_line
from pratique.outbox.announcements import PENDING, Resolution

LONGEST_LINE = 500
"""With this many characters, a line fits Slack's section even if each of them is escaped."""

_OPEN = "Open the request"
_TITLES = {
    Resolution.GRANTED: "A call to {} was granted",
    Resolution.DENIED: "A call to {} was denied",
    Resolution.LIFTED: "The denial of a call to {} was lifted",
    Resolution.ALLOWED: "A call to {} was covered by an allowance",
    Resolution.EXPIRED: "The request for a call to {} has expired",
}
_NEEDS = {"confirm": "the caller's confirmation", "escalate": "an approver"}


@dataclass(frozen=True)
class Message:
    title: str
    """It holds no outside text."""
    lines: list[str]
    url: str | None


def message_for(event: Object, names: PeopleNames) -> Message:
    data = event["data"]
    title = "A call to {} waits for approval" if event["type"] == PENDING else None
    outcome, needs = data.get("outcome"), data["needs"]
    url = None if outcome == Resolution.EXPIRED else data["url"]
    facts = [
        ("Call", f"{call_name(data)} ({data['target']['effect']})"),
        ("For", names.label(data["caller"])),
        *(("Reason", reason) for reason in data["reasons"]),
        ("By", names.label(data.get("by"))),
        ("Needs", " and ".join(_NEEDS[rule] for rule in needs)),
        ("Approvers", ", ".join(data["approvers"]) if "escalate" in needs else ""),
        ("Expires", f"{data['expires_at'][:19]}Z" if needs else ""),
        ("Request", data["approval_id"]),
    ]
    lines = [_shortened(f"{label}: {text}") for label, text in facts if text]
    return Message((title or _TITLES[outcome]).format(data["upstream"]), lines, url)


def call_name(request: Object) -> str:
    """Return the approved name of what is called, or else the method. A caller chose neither."""
    target = request["target"]
    return str(target["name"] if target["digest"] else request["method"])


def for_slack(message: Message) -> Object:
    def plain(text: str) -> Object:
        return {"type": "plain_text", "text": html.escape(text, quote=False), "emoji": False}

    blocks = [
        {"type": "header", "text": plain(message.title)},
        *({"type": "section", "text": plain(line)} for line in message.lines),
    ]
    if message.url:
        link = f"<{html.escape(message.url, quote=False)}|{_OPEN}>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link}})
    return {"text": message.title, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def for_teams(message: Message) -> Object:
    def plain(text: str, **style: str) -> Object:
        # A TextBlock would read Markdown. A TextRun reads only functions such as {{DATE(...)}}.
        run = {"type": "TextRun", "text": text.replace("{{", "{ { "), **style}
        return {"type": "RichTextBlock", "inlines": [run]}

    action = {"type": "Action.OpenUrl", "title": _OPEN, "url": message.url}
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [plain(message.title, weight="bolder"), *map(plain, message.lines)],
        "actions": [action] if message.url else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _shortened(text: str) -> str:
    line = one_line(text, LONGEST_LINE)  # Spelling out invisible characters makes it longer again.
    return line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}…"
