"""Callers as real providers describe them, and those of the built-in issuer."""

from fixtures.upstream import RpcError
from pratique.identity import tokens
from tests.harness.browser import Browser


async def asked(proxy, token):
    """The caller as policy saw them, or the refusal."""
    reply = await (await proxy.host("calendar", token=token)).call("echo", text="x")
    if reply.refusal:
        return reply.refusal
    operation_id = (await proxy.recorded(kind="receipt"))["operation_id"]
    return (await (await proxy.services()).payloads.get(operation_id, "input"))["caller"]


async def test_claims_are_mapped_by_name_or_path(proxy, calendar, provider):
    await proxy.approve("calendar")
    mapping = {
        "subject_claim": "uid",
        "groups_claim": "https://example.com/groups",
        "roles_claim": "realm_access.roles",
    }
    await proxy.trust(provider, **mapping)
    claims = {
        "uid": "u1",
        "https://example.com/groups": ["eng"],
        "realm_access": {"roles": ["admin"]},
    }

    caller = await asked(proxy, await proxy.token("calendar", **claims))

    assert (caller["subject"], caller["groups"], caller["roles"]) == ("u1", ["eng"], ["admin"])
    assert (
        await asked(proxy, await proxy.token("calendar", **{**claims, "realm_access": "admin"}))
        == "unauthenticated"
    )


async def test_entra_goes_by_oid_and_too_many_groups_are_not_none(proxy, calendar, provider):
    await proxy.approve("calendar")
    await proxy.trust(provider, profile="entra")
    usual = {"oid": "o1", "tid": "t1", "appid": "app", "roles": ["reader"]}

    caller = await asked(proxy, await proxy.token("calendar", "differs-by-application", **usual))

    assert (caller["subject"], caller["tenant"], caller["client"], caller["roles"]) == (
        "o1",
        "t1",
        "app",
        ["reader"],
    )
    for overage in ({"hasgroups": True}, {"_claim_names": {"groups": "src1"}}):
        assert (
            await asked(proxy, await proxy.token("calendar", **usual, **overage))
            == "unauthenticated"
        )


async def test_an_opaque_token_is_introspected(proxy, calendar, authorizer):
    await proxy.approve("calendar")
    client = {
        "url": f"{authorizer.url}/introspect",
        "client_id": "pratique",
        "client_secret": "secret",
    }
    await proxy.trust(authorizer, introspection=client)
    url = await proxy.url("calendar")
    token = authorizer.opaque_token("alice", url, groups=["eng"])

    assert [(await asked(proxy, token))["groups"] for _ in range(2)] == [["eng"]] * 2
    assert authorizer.requests.count("/introspect") == 1
    for other in (
        "made-up",
        authorizer.opaque_token("alice", "elsewhere"),
        authorizer.opaque_token("alice", url, token_type="refresh_token"),
    ):
        assert await asked(proxy, other) == "unauthenticated"


async def test_a_missing_scope_gets_a_challenge_for_it(proxy, calendar, provider, era):
    await proxy.change("calendar", require_scopes={"write": ["api://gate/calendar.write"]})
    await proxy.approve("calendar")
    await proxy.configure(
        auth={"issuers": [{"issuer": provider.url}], "scopes": ["api://gate/calendar.read"]}
    )
    url = await proxy.url("calendar")
    host = await proxy.host(
        "calendar", era, token=provider.token("alice", url, scp="calendar.read")
    )

    assert (await host.call("echo", text="x")).refusal is None
    refused = await host.call("create_event", title="x")
    assert refused.status == 403 and len(calendar.calls) == 1
    assert (
        'error="insufficient_scope", scope="api://gate/calendar.write"'
        in refused.headers["www-authenticate"]
    )
    host.token = provider.token("alice", url, scp="calendar.read calendar.write")
    assert (await host.call("create_event", title="x")).refusal is None
    metadata = await Browser().open(
        url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    )
    assert '"scopes_supported":["api://gate/calendar.read"]' in metadata[1]


async def test_an_upstream_cannot_forge_a_challenge(proxy, calendar):
    await proxy.approve("calendar")

    @calendar.on("tools/call")
    async def forge(call):
        raise RpcError(
            -31000,
            "x",
            {"type": "insufficient-scope", "scope": "admin", "may_have_been_sent": False},
        )

    reply = await proxy.call("calendar", "echo", text="x")

    assert (reply.status, reply.error) == (200, {"code": -32603, "message": "x"})


async def test_built_in_tokens_are_issued_listed_and_revoked(
    proxy, either_store, calendar, monkeypatch
):
    monkeypatch.setattr(tokens, "REREAD_INTERVAL", 0)
    await proxy.approve("calendar")
    assert "tokens: true" in (await proxy.cli("token", "issue", "ci")).stderr
    await proxy.configure(auth={"tokens": True})
    issued = (
        await proxy.cli(
            "token", "issue", "ci", "--group", "bots", "--upstream", "calendar", "--json"
        )
    ).json
    token = issued["token"]

    caller = await asked(proxy, token)
    assert (caller["issuer"], caller["subject"], caller["groups"]) == ("pratique", "ci", ["bots"])
    assert (
        await (await proxy.host(None, token=token)).call("calendar_echo", text="x")
    ).status == 401
    assert await asked(proxy, token[:-4] + "zzzz") == "unauthenticated"
    listed = (await proxy.cli("token", "list")).stdout
    assert issued["id"] in listed and token not in listed + str(await proxy.records())

    (await proxy.cli("token", "revoke", "ci")).succeeded()
    assert await asked(proxy, token) == "unauthenticated"


async def test_a_token_minted_for_an_upstream_opens_nothing_here(proxy, calendar):
    await proxy.change(
        "calendar", credential={"type": "mint", "audience": await proxy.url("calendar")}
    )
    await proxy.approve("calendar")
    await proxy.configure(auth={"tokens": True})

    assert await asked(proxy, calendar.received("tools/list")[-1].token) == "unauthenticated"


async def test_a_wider_scope_satisfies_a_narrower_one(proxy, calendar, provider):
    await proxy.change("calendar", require_scopes={"read": ["read"]})
    await proxy.approve("calendar")
    auth = {"issuers": [{"issuer": provider.url}], "implied_scopes": {"admin": ["read"]}}
    await proxy.configure(auth=auth)
    token = provider.token("alice", await proxy.url("calendar"), scope="admin")

    assert (await asked(proxy, token))["scopes"] == ["admin"]


async def test_without_an_issuer_nobody_is_sent_to_sign_in(proxy, calendar):
    await proxy.configure(auth={"tokens": True})
    url = await proxy.url("calendar")

    for token in (None, "not-ours", "prq_unknown"):
        reply = await (await proxy.host("calendar", token=token)).call("echo", text="x")
        assert reply.status == 401 and "pratique token issue" in str(vars(reply))
        assert reply.headers["www-authenticate"].startswith('Bearer realm="pratique"')
        assert "resource_metadata" not in reply.headers["www-authenticate"]
    metadata = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    assert (await Browser().open(metadata))[0] == 404
