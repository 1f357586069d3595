"""Converts a host's entry to an upstream.

Its variables become references, and its inline secrets are set aside to be saved.
"""

import io
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, time
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from pratique.core import strictjson
from pratique.core.detectors import BUILT_IN
from pratique.core.errors import UsageError
from pratique.core.jsonrpc import member, without
from pratique.core.strictjson import Object
from pratique.credentials.secrecy import secrets_in
from pratique.manage.setup.add import NewUpstream
from pratique.manage.setup.hosts.hostfile import HostFile
from pratique.manage.setup.literal_secrets import is_named_secret
from pratique.workspace.references import REFERENCE

_OAUTH_KEYS = {
    **dict.fromkeys(("clientId", "client_id", "CLIENT_ID"), "client_id"),
    **dict.fromkeys(("clientSecret", "client_secret", "CLIENT_SECRET"), "client_secret"),
    **dict.fromkeys(("scopes", "scope"), "scopes"),
    **dict.fromkeys(("redirectUri", "redirect_uri"), "redirect_url"),
    "authorizationUrl": "authorization_url",
    "tokenUrl": "token_url",
    "issuer": "issuer",
}
"""Maps the hosts' names for the settings of a sign-in to those of an `oauth` credential."""
_BESIDE_OAUTH = (
    "scopes",
    "oauth_resource",
    "headersHelper",
    "authProviderType",
    "targetAudience",
    "targetServiceAccount",
)
"""The keys about signing in that hosts put directly into an entry."""
LAUNCH_KEYS = frozenset(
    {"type", "transport", "command", "args", "env", "envFile", "env_vars", "cwd"}
    | {"environment", "url", "httpUrl", "serverUrl", *_BESIDE_OAUTH}
    | {"headers", "http_headers", "env_http_headers", "bearer_token_env_var", "oauth", "auth"}
)
"""The keys that say how a server is reached. Others, such as timeouts, are left to the host."""
_SECRETS = "@secrets@"
"""A placeholder for the folder of the upstream's secrets, until the upstream has a name."""

_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w.-]+|/)(?::-([^}]*))?\}")
_PATH_BEGUN = re.compile(r"[^/]*//[^/?]*[/?]")
_KEY_IN_PATH = re.compile(
    r"(?<=[^/]/)(?=[^/]*[A-Z])(?=[^/]*[a-z])(?=[^/]*\d[A-Za-z]+\d)[\w=-]{24,}(?![^/])"
)
"""A step that looks random. A UUID or hexadecimal does not, since it is usually a public id."""
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +|")


def with_secrets(text: str, reference_to: Callable[[str], str]) -> str:
    """Replace each placeholder for a secret with the reference for that secret's name."""
    return re.sub(rf"\$\{{file:{_SECRETS}/([\w-]+)\}}", lambda match: reference_to(match[1]), text)


@dataclass
class Translation:
    """Converts one entry, and collects its secrets and notes. Its errors quote no value."""

    file: HostFile
    project: Path | None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Maps a file name to its secret. A person must fill in those that are empty."""
    notes: list[str] = field(default_factory=list)
    for_child: set[str] = field(default_factory=set)
    """The variables that the entry defines, and that its command therefore fills in itself."""

    def upstream(self, entry: Object) -> NewUpstream:
        entry = _in_common_form(entry)
        url = next((entry[key] for key in ("httpUrl", "serverUrl", "url") if entry.get(key)), None)
        if bool(entry.get("command")) == bool(url):
            raise UsageError("it needs either a command or a URL")
        if url:
            headers = self._headers(entry)
            has_token = "authorization" in map(str.lower, headers)
            return NewUpstream(
                url=self._url(_text(url).strip()),
                headers=headers,
                oauth=self._oauth(entry, is_unused=has_token),
            )
        words = [entry["command"], *entry["args"]]
        words = words[2:] if [str(word).lower() for word in words[:2]] == ["cmd", "/c"] else words
        if any(re.match(r"[A-Za-z]:\\", str(word)) for word in words):
            self.notes.append("It has a Windows path, which is kept as it was written.")
        environment = self._environment(entry)
        self.for_child = {
            name
            for name, value in environment.items()
            if value is not None and not re.search(rf"\$\{{?{re.escape(name)}\b", _text(value))
        }
        command = [self._argument(place, words) for place in range(len(words))]
        self.for_child = set()
        cwd = self._expanded(entry["cwd"]) if entry.get("cwd") else str(self.project or "")
        return NewUpstream(command, cwd=cwd, env=self._named(environment))

    def _url(self, url: str) -> str:
        """Return a URL with a reference in place of each secret in its query or its path."""
        path, mark, query = self._word("url", self._with_origin(url)).partition("?")
        if "${" not in path:
            path = _KEY_IN_PATH.sub(lambda step: self._kept("path", step[0]), path)
        return path + mark + query

    def _with_origin(self, url: str) -> str:
        """Put in the value of each variable that stands for the URL's scheme, host or port."""
        url = self._spelt_alike(url)
        while (match := _VARIABLE.search(url)) and not _PATH_BEGUN.match(url, 0, match.start()):
            source, name, default = match.groups()
            is_input = source == "input"
            value = self._input_default(name) if is_input else os.environ.get(name) or default
            if not value or "${" in _text(value):
                raise UsageError(
                    f"the host of its URL comes from {name}, which has no value here. "
                    + ("Give that input a default" if is_input else "Set that variable")
                    + " or write the host into the entry, and import again"
                )
            self.notes.append(f"The value of {name} is now written in its URL.")
            url = url[: match.start()] + self._without_secret_path(name, value) + url[match.end() :]
        return url

    def _without_secret_path(self, name: str, value: Any) -> str:
        """Return a variable's part of a URL, with a reference for a path that may hold a key."""
        text = _text(value)
        origin = re.match(r"(?:[^/]*//)?+[^/?]*/", text)
        rest = text[origin.end() :] if origin else ""
        steps = rest.partition("?")[0].split("/")
        if origin and any(secret for step in steps for secret in secrets_in(step, "")):
            return origin[0] + self._kept(name, rest)
        return text

    def _input_default(self, name: str) -> Any:
        """Return the default of one of the values that VS Code prompts for."""
        inputs = (member(self.file.document, "mcp") or self.file.document).get("inputs")
        prompts = map(member, inputs if isinstance(inputs, list) else [])
        return next((each.get("default") for each in prompts if each.get("id") == name), None)

    def _oauth(self, entry: Object, *, is_unused: bool) -> Object | None:
        """Return the settings of the entry's sign-in, and note those that have no counterpart."""
        given = member(entry, "auth") | member(entry, "oauth")
        given |= {key: entry[key] for key in _BESIDE_OAUTH if key in entry}
        is_on = given.pop("enabled", None)
        if is_unused or is_on is False:
            if given and is_unused:
                self.notes.append("Its Authorization header is used, and its sign-in is not.")
            return None
        if port := given.pop("callbackPort", None):
            port = _text(port).removesuffix(".0")
            given.setdefault("redirectUri", f"http://localhost:{port}/callback")
        oauth = {_OAUTH_KEYS[key]: value for key, value in given.items() if key in _OAUTH_KEYS}
        if ("authorization_url" in oauth) != ("token_url" in oauth):
            oauth = without(oauth, "authorization_url", "token_url")
        if left := [key for key in given if _OAUTH_KEYS.get(key) not in oauth]:
            self.notes.append(f"pratique has no use for {', '.join(left)}, so that is left behind.")
        scopes = oauth.pop("scopes", None) or []
        scopes = scopes if isinstance(scopes, list) else _text(scopes).split()
        oauth = self._named(oauth) | ({"scopes": list(map(_text, scopes))} if scopes else {})
        return oauth if oauth or is_on else None

    def _environment(self, entry: Object) -> Object:
        env: Object = {}
        if entry.get("envFile"):
            path = (self.project or Path()) / self._expanded(entry["envFile"])
            try:
                env |= dotenv_values(
                    stream=io.StringIO(path.read_text(encoding="utf-8-sig")), interpolate=False
                )
            except (OSError, UnicodeDecodeError):
                raise UsageError(f"its envFile {path} can't be read as UTF-8 text") from None
        for each in entry["env_vars"] if isinstance(entry.get("env_vars"), list) else []:
            name = _text(member(each).get("name", each))
            if name in os.environ:
                env[name] = f"${{env:{name}}}"
            else:
                self.notes.append(f"{name} is not set, so it is not passed on.")
        env |= _object(entry, "env")
        if self.file.host.name == "vscode" and env.get("PATH"):
            # VS Code appends an entry's PATH to its own, where other hosts replace it.
            env["PATH"] = f"${{env:PATH}}{os.pathsep}{_text(env['PATH'])}"
        return env

    def _headers(self, entry: Object) -> dict[str, str]:
        headers = _object(entry, "headers") | _object(entry, "http_headers")
        headers |= {
            name: f"${{env:{variable}}}"
            for name, variable in _object(entry, "env_http_headers").items()
        }
        if variable := entry.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{env:{variable}}}"
        return self._named(headers)

    def _named(self, values: Object) -> dict[str, str]:
        return {
            name: self._word(name, value, name)
            for name, value in values.items()
            if value is not None
        }

    def _argument(self, place: int, words: list[Any]) -> str:
        """Convert one word of a command.

        A secret may follow its option, or be joined to its name by `=` or `:`.
        """
        word, before = _text(words[place]), _text(words[place - 1]) if place else ""
        if joined := re.fullmatch(r"(-{0,2}[\w-]+(?:=|: ))(.*)", word, re.DOTALL):
            return joined[1] + self._word(f"argument-{place}", joined[2], joined[1])
        is_value = re.fullmatch(r"--?[\w-]+", before) and not word.startswith("-")
        is_package = re.match(r"@?[\w./-]+(@|==)[\w.^~-]+$", word)
        return self._word(f"argument-{place}", word, before if is_value and not is_package else "")

    def _word(self, name: str, value: Any, called: str = "") -> str:
        """Return the value as text, with a reference in place of any secret in it."""
        text = self._expanded(value)
        if REFERENCE.search(text) or _VARIABLE.search(text) or not text.strip():
            return text
        if name == "url" and "://" in text:
            return re.sub(
                r"(?<=[?&])([^=&]+=)([^&]+)",
                lambda pair: pair[1] + self._word(pair[1][:-1], pair[2], pair[1]),
                text,
            )
        if not is_named_secret(called, text) and BUILT_IN["secrets"](text) == text:
            return text
        scheme = _SCHEME.match(text)
        assert scheme
        return scheme[0] + self._kept(name, text[scheme.end() :])

    def _kept(self, name: str, secret: str) -> str:
        """Store a secret under an unused file name, and return a reference to that file."""
        name = re.sub(r"[^\w-]", "_", name, flags=re.ASCII) or "_"
        while self.secrets.setdefault(name, secret) != secret:
            name += "_"
        return f"${{file:{_SECRETS}/{name}}}"

    def _expanded(self, value: Any) -> str:
        return _VARIABLE.sub(self._variable, self._spelt_alike(_text(value)))

    def _spelt_alike(self, text: str) -> str:
        """Rewrite the host's own way of naming a variable or a file as `${…}`."""
        if self.file.host.name == "gemini":
            return re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
        if self.file.host.name == "opencode":
            text = re.sub(r"(?<!\$)\{env:", "${env:", text)
            return re.sub(
                r"(?<!\$)\{file:([^}]+)\}",
                lambda file: f"${{file:{self.file.path.parent / os.path.expanduser(file[1])}}}",
                text,
            )
        return text

    def _variable(self, match: re.Match[str]) -> str:
        source, name, default = match.groups()
        if source == "input":
            return self._kept(name, "")
        if source is None and default is None and name in self.for_child:
            return match[0]
        if source is None and name == "CLAUDE_PLUGIN_ROOT":
            return str(self.file.path.parent)
        if source is None and name.startswith("workspaceFolder"):
            if self.project is None:
                raise UsageError(f"it uses ${{{name}}}, and its file belongs to no project")
            return self.project.name if name.endswith("Basename") else str(self.project)
        if source is None and name in ("userHome", "pathSeparator", "/"):
            return str(Path.home()) if name == "userHome" else "/"
        if default is not None and name not in os.environ:
            self.notes.append(f"{name} is not set, so its default is taken for good.")
            return default
        return f"${{env:{name}}}"


def _in_common_form(entry: Object) -> Object:
    """Rewrite the command of opencode, a list, and of older Zed, an object, as other hosts do."""
    command = entry.get("command")
    if isinstance(command, dict):
        entry = {**entry, **command, "command": command.get("path")}
    arguments = entry.get("args") or []
    if not isinstance(arguments, list):
        raise UsageError("its args are not a list")
    if isinstance(command, list) and command:
        entry, arguments = {**entry, "command": command[0]}, [*command[1:], *arguments]
    return {
        **entry,
        "args": arguments,
        "env": _object(entry, "environment") | _object(entry, "env"),
    }


def _object(entry: Object, key: str) -> Object:
    if not isinstance(entry.get(key) or {}, dict):
        raise UsageError(f"its {key} is not an object")
    return dict(entry.get(key) or {})


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise UsageError("it has a list or an object where text is needed")
    if isinstance(value, str) and "\0" in value:
        raise UsageError("it has a NUL character, which no command, path or URL can hold")
    if isinstance(value, date | time):
        return value.isoformat()
    return value if isinstance(value, str) else strictjson.dumps(value).decode()
