"""The settings for who may call, and as whom an upstream is called."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    Field,
    model_validator,
)

from pratique.core.descriptors import Effect
from pratique.core.exchange import Target
from pratique.workspace.quantities import Duration
from pratique.workspace.references import References
from pratique.workspace.section import Section

if TYPE_CHECKING:
    from pratique.net.oauth import Client

Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class ProviderClient(Section):
    """The proxy as a client of a provider."""

    client_id: str
    """The proxy's client at the provider."""
    client_secret: str | None = None
    """Its secret, as a reference."""
    client_auth: Literal["basic", "post"] | None = None
    """How the secret is sent: `basic` in a header, which is the default, or `post` in the form."""
    private_key: str | None = None
    """In place of a secret, a PEM key for `private_key_jwt`, as a reference."""
    key_id: str | None = None
    """That key's id at the provider."""
    certificate: str | None = None
    """Or its PEM certificate, as a reference, for a provider that goes by thumbprint."""

    def client(self, references: References) -> "Client":
        """Raises `MissingSecret`."""
        from pratique.net.oauth import Client

        secret, key, certificate = (
            text and references.expand(text) for text in (self.client_secret, self.private_key, self.certificate)
        )
        return Client(
            references.expand(self.client_id), secret, self.client_auth == "post", key, self.key_id, certificate
        )


class Introspection(ProviderClient):
    url: str
    """The issuer's introspection endpoint (RFC 7662)."""


class SignIn(ProviderClient):
    scopes: tuple[str, ...] = ()
    """Besides `openid`, such as the one that puts groups in the ID token."""
    subject_claim: str | None = None
    """Where the ID token has what access tokens have as their subject, if that is another claim."""


class Issuer(Section):
    issuer: str
    """The `iss` of its tokens."""
    jwks_url: str | None = None
    """Where its keys are. By default they are found through its metadata."""
    audiences: tuple[str, ...] = ()
    """Audiences accepted besides the route's own public URL."""
    algorithms: tuple[Algorithm, ...] = ("RS256", "PS256", "ES256", "EdDSA")
    """The signatures accepted."""
    profile: Literal["entra"] | None = None
    """With `entra`, the subject is `oid`, the tenant `tid` and the roles `roles`, unless they are set."""
    subject_claim: str = "sub"
    """The claim that names the caller. In this and the next three, dots reach into objects."""
    tenant_claim: str | None = None
    """The claim that names the tenant. When it is set, every token must have it."""
    groups_claim: str = "groups"
    """The claim that lists groups."""
    roles_claim: str | None = None
    """The claim that lists roles."""
    introspection: Introspection | None = None
    """For tokens that are not JWTs. Only one issuer may have it."""
    sign_in: SignIn | None = None
    """The client with which the proxy signs people in, in a browser."""
    host_client_id: str | None = None
    """A client that is registered for hosts. `pratique connect` writes it into their entries."""

    @model_validator(mode="before")
    @classmethod
    def _with_profile(cls, fields: Any) -> Any:
        """Entra's `sub` differs from one application to the next."""
        if not isinstance(fields, dict) or fields.get("profile") != "entra":
            return fields
        usual = {"subject_claim": "oid", "tenant_claim": "tid", "roles_claim": "roles"}
        return {**fields, **{name: fields.get(name) or claim for name, claim in usual.items()}}


class Auth(Section):
    issuers: tuple[Issuer, ...] = ()
    """Whose tokens are accepted."""
    tokens: bool = False
    """Whether those from `pratique token issue` are accepted."""
    scopes: tuple[str, ...] = ()
    """What the metadata tells hosts to ask for."""


class Console(Section):
    url: str
    """Where people reach the management listener, such as `https://console.example.com`."""
    issuer: str
    """Where they sign in: one of `auth.issuers`, which has `sign_in`."""
    viewers: tuple[str, ...] = ()
    """The groups or roles that may see everything, of every tenant."""
    approvers: tuple[str, ...] = ()
    """Those that may also grant and deny held calls."""
    maintainers: tuple[str, ...] = ()
    """Those that may also survey upstreams, and approve and reject descriptors."""


class ScopesFor(Section):
    read: tuple[str, ...] | None = None
    """For a read."""
    write: tuple[str, ...] | None = None
    """For a write. By default as for a read."""
    irreversible: tuple[str, ...] | None = None
    """By default as for a write."""
    tools: dict[str, tuple[str, ...]] = {}
    """By the name of a tool, in place of its effect's."""

    def __hash__(self) -> int:
        return hash((self.read, self.write, self.irreversible, *self.tools.items()))

    @property
    def all(self) -> list[str]:
        return [
            scope for each in (self.read, self.write, self.irreversible, *self.tools.values()) for scope in each or ()
        ]

    def of(self, target: Target) -> tuple[str, ...] | None:
        if target.kind == "tool" and target.name in self.tools:
            return self.tools[target.name]
        falling = (self.irreversible, self.write, self.read)[2 - list(Effect).index(target.effect) :]
        return next((scopes for scopes in falling if scopes is not None), None)


class ExchangeCredential(ProviderClient):
    """A token for this upstream alone, from the organisation's provider (RFC 8693)."""

    type: Literal["exchange"]
    token_url: str
    """The provider's token endpoint."""
    profile: Literal["standard", "keycloak", "entra", "okta", "auth0"] = "standard"
    """Whose form of the request is sent: `standard`, `keycloak`, `entra`, `okta` or `auth0`."""
    audience: str
    """Whom the token is for."""
    resource: str | None = None
    """An RFC 8707 resource, for a provider that wants one."""
    scopes: tuple[str, ...] = ()
    """The scopes to ask for."""
    scopes_for: ScopesFor | None = None
    """In place of those, for a call."""
    actor_token: str | None = None
    """A token that names the proxy as the actor: a reference, or `client_credentials` to get one as the client."""


class OAuthCredential(ProviderClient):
    """Each caller's own token for the upstream's service."""

    type: Literal["oauth"]
    client_id: str = ""
    """An OAuth app that you have registered there. By default the proxy registers itself."""
    scopes: tuple[str, ...] = ()
    """By default those that the upstream asks for."""
    issuer: str | None = None
    """Its authorization server. By default the one that the upstream names. It is needed with a secret or a key."""
    authorization_url: str | None = None
    """With `token_url`, in place of `issuer`, for a service that publishes no metadata."""
    token_url: str | None = None
    """See `authorization_url`."""


class MintCredential(Section):
    """A token for this upstream alone, from the built-in issuer."""

    type: Literal["mint"]
    audience: str | None = None
    """By default the upstream's URL."""
    scopes: tuple[str, ...] = ()
    """The token's scopes."""
    scopes_for: ScopesFor | None = None
    """In place of those, for a call."""
    lifetime: Duration = 300
    """At most 1d, and never past the caller's token."""


class StaticCredential(Section):
    """The same secret for every caller."""

    type: Literal["static"]
    headers: dict[str, str] = {}
    """For an upstream with a `url`."""
    env: dict[str, str] = {}
    """For an upstream with a `command`."""


CredentialSettings = Annotated[
    ExchangeCredential | MintCredential | StaticCredential | OAuthCredential, Field(discriminator="type")
]
