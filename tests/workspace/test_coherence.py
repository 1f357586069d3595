import pytest

from pratique.workspace.load import parse_settings
from pratique.workspace.problems import BrokenWorkspace

AUTH = "auth: {issuers: [{issuer: 'https://idp'}]}\n"
EXCHANGE = (
    "{type: exchange, token_url: 'https://idp/token', client_id: a, client_secret: b, audience: c}"
)


def upstream(fields):
    return "upstreams: {a: {" + fields + "}}"


def headers(entries):
    return upstream("url: 'https://a', credential: {type: static, headers: {" + entries + "}}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (upstream("url: 'ftp://a'"), "a.url must be a URL"),
        (upstream("url: a.example.com/mcp"), "a.url must be a URL"),
        (upstream("url: 'https://a:99999'"), "a.url must be a URL"),
        (upstream("url: 'https://[a'"), "a.url must be a URL"),
        (upstream("url: 'https://a/\u200b'"), "a.url must be a URL"),
        (upstream("url: 'https://me:secret@a'"), "must not hold a user name"),
        (upstream("url: 'https://a/#b'"), "must not have a fragment"),
        (upstream("url: '${env:URL}'"), "must spell out its scheme, host and port"),
        (upstream("url: 'https://a${env:REST}'"), "must spell out its scheme, host and port"),
        (upstream("url: 'https://a', env: {A: b}"), "a.env is only for an upstream with a command"),
        (upstream("url: 'https://a', cwd: /srv"), "a.cwd is only for an upstream with a command"),
        (upstream("command: ['']"), "must start with a program"),
        (upstream("command: [a], deadline: 0s"), "deadline must be more than 0s"),
        (upstream("command: [a], env: {'A=b': c}"), "is not a valid variable name"),
        (upstream('command: [a, "\\0"]'), "command[1] must not hold a NUL"),
        (upstream("command: [a, '${TOKEN}']"), "command[1] has a malformed reference"),
        (upstream("command: [a], env: {A: '${env:B'}"), "env.A has a malformed reference"),
        (upstream("command: [a], credential: {type: mint}"), "needs an upstream with a url"),
        (upstream("url: 'https://a', credential: {type: mint, lifetime: never}"), "at most 1d"),
        (
            upstream("url: 'https://a', credential: {type: mint, audience: '${env:A}'}"),
            "can't hold a reference",
        ),
        (
            upstream("url: 'https://a', shared: true, credential: {type: mint}"),
            "differs for each caller",
        ),
        (upstream(f"url: 'https://a', credential: {EXCHANGE}"), "needs auth"),
        (
            AUTH + upstream(f"url: 'https://a', credential: {EXCHANGE.replace('https', 'http')}"),
            "must use https",
        ),
        (upstream("command: [a], credential: {type: static}"), "needs headers or env"),
        (
            upstream("command: [a], credential: {type: static, headers: {A: b}}"),
            "only for an upstream with a url",
        ),
        (
            upstream("url: 'https://a', survey_credential: {type: static, env: {A: b}}"),
            "A url takes headers",
        ),
        (headers("Host: b"), "the proxy sets itself"),
        (headers("'A B': c"), "not a valid header name"),
        (headers('A: "b\\r\\nC: d"'), "must be one line"),
        (
            "upstreams: {git: {command: [a]}, Git: {command: [a]}}",
            'differs from "git" only by case',
        ),
        (AUTH.replace("https", "http"), "issuer must use https"),
        (AUTH.replace("https://idp", "http://127.0.0.1.example.com"), "issuer must use https"),
        (AUTH.replace("}]", ", jwks_url: 'http://idp/keys'}]"), "jwks_url must use https"),
        (AUTH.replace("}]", ", algorithms: []}]"), "algorithms must not be empty"),
        (AUTH.replace("}]", ", algorithms: [HS256]}]"), "algorithms[0] must be 'RS256'"),
        (AUTH.replace("}]", "}, {issuer: 'https://idp'}]"), "is listed twice"),
        ("public_url: https://gate.example.com", "loopback address in local mode"),
        (AUTH + "public_url: https://gate.example.com/mcp", "a scheme, a host and perhaps a port"),
        (AUTH + "public_url: ws://gate.example.com", "must be a URL"),
        ("allowed_origins: ['*']", "a scheme, a host and perhaps a port"),
        ("policy: {url: localhost:8181}", "policy.url must be a URL"),
        ("policy: {token: a}", "needs policy.url"),
    ],
)
def test_incoherent_settings_are_refused(text, cause):
    with pytest.raises(BrokenWorkspace) as broken:
        parse_settings("version: 1\n" + text)

    [problem] = broken.value.problems
    assert cause in problem.cause
    assert problem.line == 1 + len(text.splitlines())


@pytest.mark.parametrize("host", ["localhost:9", "127.0.0.1:9", "[::1]:9"])
def test_loopback_issuer_needs_no_tls(host):
    settings = parse_settings("version: 1\n" + AUTH.replace("https://idp", f"http://{host}"))
    assert settings.auth.issuers[0].issuer == f"http://{host}"


def test_references_stay_unexpanded(monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    url = "https://a/mcp?key=${env:KEY}"
    assert parse_settings("version: 1\n" + upstream(f"url: '{url}'")).upstreams["a"].url == url


def test_public_url_has_one_spelling():
    settings = parse_settings(f"version: 1\n{AUTH}public_url: https://Gate.example.com/")
    assert settings.public_url == "https://gate.example.com"
