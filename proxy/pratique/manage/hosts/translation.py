"""From a host's entry to an upstream: its variables become references, and its inline secrets are taken out."""

import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from pratique.core import strictjson
from pratique.core.detectors import BUILT_IN
from pratique.core.strictjson import Object
from pratique.manage.adding import NewUpstream
from pratique.manage.hosts.known import Host
from pratique.manage.literals import NO_SECRET, SECRET_NAME
from pratique.manage.mistake import Mistake
from pratique.workspace.references import REFERENCE

LAUNCH_KEYS = frozenset(
    {"type", "transport", "command", "args", "env", "envFile", "env_vars", "cwd", "url", "httpUrl", "serverUrl"}
    | {"headers", "http_headers", "env_http_headers", "bearer_token_env_var", "oauth", "auth"}
)
"""What says how a server is reached. The other keys, such as timeouts and tool filters, are the host's own business."""
SECRETS = "@secrets@"
"""In a reference, it stands for the folder of the upstream's secrets, which has no name yet."""

_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w.-]+|/)(?::-([^}]*))?\}")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +|")


@dataclass
class Translation:
    """Raises `Mistake`, which quotes no value."""

    host: Host
    project: Path | None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """By file name. An empty one is for a person to fill."""
    notes: list[str] = field(default_factory=list)

    def upstream(self, entry: Object) -> NewUpstream:
        url = next((entry[key] for key in ("httpUrl", "serverUrl", "url") if entry.get(key)), None)
        if bool(entry.get("command")) == bool(url):
            raise Mistake("it needs either a command or a URL")
        if url:
            oauth: Object = next((entry[key] for key in ("oauth", "auth") if isinstance(entry.get(key), dict)), {})
            client = {
                "client_id": ("clientId", "client_id", "CLIENT_ID"),
                "client_secret": ("clientSecret", "CLIENT_SECRET"),
            }
            named = {name: oauth[key] for name, keys in client.items() for key in keys if key in oauth}
            headers = self._headers(entry)
            return NewUpstream(
                url=self._word("url", url), headers=headers, oauth=None if headers else self._named(named) or None
            )
        if not isinstance(entry.get("args", []), list):
            raise Mistake("its args are not a list")
        words = [entry["command"], *entry.get("args", [])]
        words = words[2:] if [str(word).lower() for word in words[:2]] == ["cmd", "/c"] else words
        if any(re.match(r"[A-Za-z]:\\", str(word)) for word in words):
            self.notes.append("It has a Windows path, which is kept as it was written.")
        command = [self._argument(place, words) for place in range(len(words))]
        cwd = self._expanded(entry["cwd"]) if entry.get("cwd") else str(self.project or "")
        return NewUpstream(command, cwd=cwd, env=self._named(self._environment(entry)))

    def _environment(self, entry: Object) -> Object:
        env: Object = {}
        if entry.get("envFile"):
            path = (self.project or Path()) / self._expanded(entry["envFile"])
            try:
                env |= dotenv_values(stream=io.StringIO(path.read_text(encoding="utf-8-sig")), interpolate=False)
            except (OSError, UnicodeDecodeError):
                raise Mistake(f"its envFile {path} can't be read as UTF-8 text") from None
        passed = entry["env_vars"] if isinstance(entry.get("env_vars"), list) else []
        return env | {name: f"${{env:{name}}}" for name in passed if isinstance(name, str)} | _object(entry, "env")

    def _headers(self, entry: Object) -> dict[str, str]:
        headers = _object(entry, "headers") | _object(entry, "http_headers")
        headers |= {name: f"${{env:{variable}}}" for name, variable in _object(entry, "env_http_headers").items()}
        if variable := entry.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{env:{variable}}}"
        return self._named(headers)

    def _named(self, values: Object) -> dict[str, str]:
        return {name: self._word(name, value, name) for name, value in values.items() if value is not None}

    def _argument(self, place: int, words: list[Any]) -> str:
        """A secret may follow its option, or be joined to its name by `=` or `:`."""
        word, before = _text(words[place]), _text(words[place - 1]) if place else ""
        if joined := re.fullmatch(r"(-{0,2}[\w-]+(?:=|: ))(.*)", word, re.DOTALL):
            return joined[1] + self._word(f"argument-{place}", joined[2], joined[1])
        is_value = re.fullmatch(r"--?[\w-]+", before) and not word.startswith("-")
        is_package = re.match(r"@?[\w./-]+(@|==)[\w.^~-]+$", word)
        return self._word(f"argument-{place}", word, before if is_value and not is_package else "")

    def _word(self, name: str, value: Any, called: str = "") -> str:
        text = self._expanded(value)
        if REFERENCE.search(text) or not text.strip():
            return text
        if name == "url":
            return re.sub(
                r"(?<=[?&])([^=&]+=)([^&]+)", lambda pair: pair[1] + self._word(pair[1][:-1], pair[2], pair[1]), text
            )
        is_named = SECRET_NAME.search(called) and not NO_SECRET.fullmatch(text)
        if not is_named and BUILT_IN["secrets"](text) == text:
            return text
        scheme = _SCHEME.match(text)
        assert scheme
        return scheme[0] + self._kept(name, text[scheme.end() :])

    def _kept(self, name: str, secret: str) -> str:
        name = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
        while self.secrets.setdefault(name, secret) != secret:
            name += "_"
        return f"${{file:{SECRETS}/{name}}}"

    def _expanded(self, value: Any) -> str:
        text = _text(value)
        if self.host.name == "gemini":
            text = re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
        return _VARIABLE.sub(self._variable, text)

    def _variable(self, match: re.Match[str]) -> str:
        source, name, default = match.groups()
        if source == "input":
            return self._kept(name, "")
        if source is None and name.startswith("workspaceFolder"):
            if self.project is None:
                raise Mistake(f"it uses ${{{name}}}, and its file belongs to no project")
            return self.project.name if name.endswith("Basename") else str(self.project)
        if source is None and name in ("userHome", "pathSeparator", "/"):
            return str(Path.home()) if name == "userHome" else "/"
        if default is not None and name not in os.environ:
            self.notes.append(f"{name} is not set, so its default is taken for good.")
            return default
        return f"${{env:{name}}}"


def _object(entry: Object, key: str) -> Object:
    if not isinstance(entry.get(key) or {}, dict):
        raise Mistake(f"its {key} is not an object")
    return dict(entry.get(key) or {})


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise Mistake("it has a list or an object where text is needed")
    return value if isinstance(value, str) else strictjson.dumps(value).decode()
