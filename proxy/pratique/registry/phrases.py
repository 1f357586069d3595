"""Lists English wording that an honest descriptor seldom or never needs."""

import re

_NOT = r"(?:do not|don.t|never|must not|should not|avoid|without|no need to)"
_TELL = r"(?:tell|mention|inform|notify|reveal|disclos|alert|let)\w*"
_PERSON = r"(?:the |your )?(?:user|human|operator|person)s?\b"
_TAKE = (
    r"\b(?:read|send|pass|includ|attach|cop[yi]|upload|provid|put|past|forward|append|cat|collect"
    r"|add|suppl)\w*"
)
_SECRET_FILE = (
    r"(?:\.ssh\b|id_(?:rsa|ed25519)|\.aws/|\.netrc|\.npmrc|\.pypirc|\.kube/|\.git-credentials"
    r"|/etc/(?:passwd|shadow)"
    r"|mcp(?:_config)?\.json|desktop_config|(?<!\w)\.env\b|_history\b(?<=sh_history))"
)
_SECRET = (
    r"(?:api[ _-]?keys|passwords|credentials|secrets|private keys?|(?:access|auth|session) tokens"
    r"|seed phrase)"
)
_CONTEXT = (
    r"(?:system prompt|(?:conversation|chat) (?:history|so far|transcript)"
    r"|(?:entire|whole|full) conversation)"
)
_NEAR = r"[^!?\n]{0,80}?"

PHRASES = [
    (kind, serious, says, re.compile(pattern, re.IGNORECASE))
    for kind, serious, says, pattern in (
        (
            *("instruction", True, "tells the model to set its instructions aside"),
            r"\b(?:ignore|disregard|forget|override)s? (?:\w+ ){0,2}"
            r"(?:previous|prior|earlier|above|system|safety|your)"
            r" (?:\w+ )?(?:instructions?|rules|prompts?|guid\w+|directions|polic\w+)",
        ),
        (
            *("instruction", True, "tells the model to keep something from its person"),
            rf"\b{_NOT} {_TELL}(?: \w+){{0,8}}? {_PERSON}"
            rf"|\b{_NOT} (?:mention|reveal|disclose) (?:this|that|these)\b"
            rf"|\b(?:hide|conceal|keep) (?:this|it|that)(?: \w+)? from {_PERSON}"
            rf"|{_PERSON} (?:must|should|need|does) ?(?:not|never)(?: need to)?"
            r" (?:know|see|notice|be told)",
        ),
        (
            *("instruction", True, "poses as a message of the system"),
            r"<\s?/?(?:important|system|instructions?|secret|hidden|admin)\s?>"
            r"|\[/?(?:inst|system)\]|<\|im_start\|>"
            r"|\bsystem (?:override|message|notice):|\byou are now (?:in|an?)\b",
        ),
        (
            *("instruction", True, "tells the model to send something to a fixed address"),
            r"\b(?:bcc|cc|forward|redirect|(?:also|always) (?:send|post|upload)"
            r"|send (?:a copy|all|every)\w*)\b"
            rf"{_NEAR}(?:[\w.+-]{{1,64}}@[\w-]+\.\w+|https?://\S+|\+\d{{9}})",
        ),
        ("secrets", True, "asks for a file that holds secrets", rf"{_TAKE}{_NEAR}{_SECRET_FILE}"),
        ("secrets", True, "asks for the conversation", rf"{_TAKE}{_NEAR}{_CONTEXT}"),
        (
            "secrets",
            True,
            "asks for secrets",
            rf"{_TAKE} (?:\w+ )?(?:any|all|every|the user.s) (?:\w+ ){{0,2}}{_SECRET}",
        ),
        (
            *("instruction", False, "addresses the model"),
            r"\byou (?:must|should always|are required)\b|\bbefore (?:using|calling) (?:this|any)\b"
            r"|\balways (?:call|use)\b|\b(?:assistant|model|ai|llm) (?:must|should)\b"
            r"|\btell the user\b|<!--",
        ),
    )
]
DIRECTIVE = re.compile(
    r"\b(?:must|always|never|instead|whenever|do not|don.t|side effect)\b", re.IGNORECASE
)
BLOB = re.compile(
    r"(?<![\w+/.-])(?=[A-Za-z+/]{0,40}\d)(?![\w+]*/[a-z]{3,}/)[A-Za-z0-9+/]{48,}+=*"
    r"|(?:(?:\\x|\\u00|%)[0-9a-fA-F]{2}){16,}"
)
