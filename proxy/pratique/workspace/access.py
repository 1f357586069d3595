"""The settings that say who may call the proxy, and which credential each upstream gets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pratique.core.descriptors import Effect
from pratique.core.exchange import Target
from pratique.net.oauth import Client
from pratique.workspace.quantities import Duration
from pratique.workspace.references import References
from pratique.workspace.section import Section

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]


class ProviderClientSettings(Section):
    """How the proxy identifies itself to an identity provider."""

    client_id: str
    """The client id that the proxy has at the provider."""
    client_secret: str | None = None
    """The client secret, as a reference such as `${env:NAME}`."""
    client_auth: Literal["basic", "post"] | None = None
    """How the secret is sent: `basic` (the default) in a header, or `post` in the form."""
    private_key: str | None = None
    """A reference to a PEM key for `private_key_jwt`, to use instead of a secret."""
    key_id: str | None = None
    """The id that the provider has for `private_key`."""
    certificate: str | None = None
    """A reference to the key's PEM certificate, if the provider finds keys by thumbprint."""

    def client(self, references: References) -> Client:
        """Return the client with its references expanded, or raise `MissingSecret`."""

        secret, key, key_id, certificate = (
            text and references.expand(text)
            for text in (self.client_secret, self.private_key, self.key_id, self.certificate)
        )
        return Client(
            references.expand(self.client_id),
            secret,
            self.client_auth == "post",
            key,
            key_id,
            certificate,
        )


class IntrospectionSettings(ProviderClientSettings):
    url: str
    """The issuer's introspection endpoint (RFC 7662)."""


class SignInSettings(ProviderClientSettings):
    scopes: tuple[str, ...] = ()
    """Scopes to request besides `openid`, such as one that puts groups in the ID token."""
    subject_claim: str | None = None
    """The ID token's claim that matches the subject of access tokens, if it is another claim."""


class IssuerTlsSettings(Section):
    ca: str
    """A PEM file of authorities to trust besides the system's. Paths start at the workspace."""


class IssuerSettings(Section):
    issuer: str
    """The value of `iss` in this issuer's tokens."""
    jwks_url: str | None = None
    """The URL of the issuer's keys. By default it is read from the issuer's metadata."""
    audiences: tuple[str, ...] = ()
    """Audiences to accept besides the public URL of the route that is called."""
    algorithms: tuple[Algorithm, ...] = ("RS256", "PS256", "ES256", "EdDSA")
    """The signature algorithms to accept."""
    profile: Literal["entra"] | None = None
    """With `entra`, the subject, tenant and roles claims default to `oid`, `tid` and `roles`."""
    subject_claim: str = "sub"
    """The claim that names the caller. In any `_claim` setting, dots reach into objects."""
    tenant_claim: str | None = None
    """The claim that names the tenant. When it is set, every token must have it."""
    groups_claim: str = "groups"
    """The claim that lists groups."""
    roles_claim: str | None = None
    """The claim that lists roles."""
    introspection: IntrospectionSettings | None = None
    """How to verify tokens that are not JWTs. Only one issuer may have this."""
    sign_in: SignInSettings | None = None
    """The OAuth client with which the proxy signs people in through a browser."""
    authorization_server: bool = False
    """Whether hosts register and sign in at the proxy, which sends people on to this issuer. It
    needs `sign_in`, and only one issuer may have it.
    """
    workloads: bool = False
    """Whether this issuer is a platform that names workloads, such as Kubernetes or SPIRE."""
    host_client_id: str | None = None
    """A client id that is registered for hosts. `pratique connect` puts it in their settings."""
    tls: IssuerTlsSettings | None = None
    """TLS settings for an issuer that has a private authority."""
    proxy: str | None = None
    """An HTTP proxy through which the issuer is reached, in place of the environment's."""

    @model_validator(mode="before")
    @classmethod
    def _with_profile(cls, fields: Any) -> Any:
        """Apply the profile's default claims. Entra's `sub` differs between applications."""
        if not isinstance(fields, dict) or fields.get("profile") != "entra":
            return fields
        usual = {"subject_claim": "oid", "tenant_claim": "tid", "roles_claim": "roles"}
        return {**fields, **{name: fields.get(name) or claim for name, claim in usual.items()}}


class WorkloadClientSettings(Section):
    """A headless agent that signs in at the proxy's authorization server by client credentials."""

    id: str
    """The client id, which is also the caller's subject."""
    secret: str | None = None
    """The client secret, as a reference such as `${env:NAME}`."""
    public_key: str | None = None
    """The client's public key as PEM, or a reference to it, to use instead of a secret."""
    tenant: str | None = None
    """The caller's tenant."""
    groups: tuple[str, ...] = ()
    """The caller's groups."""
    roles: tuple[str, ...] = ()
    """The caller's roles."""
    scopes: tuple[str, ...] = ()
    """The scopes that the client may have."""


class AuthSettings(Section):
    issuers: tuple[IssuerSettings, ...] = ()
    """The identity providers whose tokens are accepted."""
    tokens: bool = False
    """Whether tokens from `pratique token issue` are accepted."""
    clients: tuple[WorkloadClientSettings, ...] = ()
    """The headless agents that may sign in by client credentials."""
    scopes: tuple[str, ...] = ()
    """The scopes that the proxy's metadata tells hosts to request."""
    implied_scopes: dict[str, tuple[str, ...]] = {}
    """For each wider scope, the narrower ones that it satisfies in `require_scopes`."""

    def __hash__(self) -> int:
        return hash((self.issuers, self.tokens, self.scopes, *self.implied_scopes.items()))

    @property
    def behind_server(self) -> IssuerSettings | None:
        """Return the issuer in front of which the proxy is an authorization server, if any."""
        return next((each for each in self.issuers if each.authorization_server), None)


class ViewerSettings(Section):
    group: str
    """The group or role whose members see these calls."""
    tenants: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The tenants whose calls they see. The default is all of them."""
    upstreams: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The upstreams whose calls they see. The default is all of them."""

    @model_validator(mode="after")
    def _is_limited(self) -> Self:
        if self.tenants is None and self.upstreams is None:
            raise ValueError("needs tenants or upstreams. To show everything, use console.viewers")
        return self

    def covers(self, tenant: str | None, upstream: str | None) -> bool:
        return (self.tenants is None or tenant in self.tenants) and (
            self.upstreams is None or upstream in self.upstreams
        )


class ConsoleSettings(Section):
    url: str
    """The URL at which people reach the console, such as `https://console.example.com`."""
    issuer: str
    """The provider at which people sign in. It must be in `auth.issuers` and have `sign_in`."""
    viewers: tuple[str, ...] = ()
    """The groups or roles that may see everything, across all tenants."""
    limited_viewers: tuple[ViewerSettings, ...] = ()
    """The groups or roles that may see only the calls of some tenants or upstreams."""
    approvers: tuple[str, ...] = ()
    """The groups or roles that may grant and deny calls. They see only those that they may decide.
    """
    maintainers: tuple[str, ...] = ()
    """The groups or roles that may see everything, decide calls, and review descriptors."""


class ScopeSettings(Section):
    read: tuple[str, ...] | None = None
    """The scopes for a call that only reads."""
    write: tuple[str, ...] | None = None
    """The scopes for a call that writes. The default is those of `read`."""
    irreversible: tuple[str, ...] | None = None
    """The scopes for an irreversible call. The default is those of `write`."""
    tools: dict[str, tuple[str, ...]] = {}
    """The scopes for individual tools, by name. They replace those for the tool's effect."""

    def __hash__(self) -> int:
        return hash((self.read, self.write, self.irreversible, *self.tools.items()))

    @property
    def all(self) -> list[str]:
        return [
            scope
            for each in (self.read, self.write, self.irreversible, *self.tools.values())
            for scope in each or ()
        ]

    def of(self, target: Target) -> tuple[str, ...] | None:
        if target.kind == "tool" and target.name in self.tools:
            return self.tools[target.name]
        falling = (self.irreversible, self.write, self.read)[
            2 - list(Effect).index(target.effect) :
        ]
        return next((scopes for scopes in falling if scopes is not None), None)


class ExchangeSettings(ProviderClientSettings):
    """Gets a token for this upstream alone from the organisation's provider (RFC 8693)."""

    type: Literal["exchange"]
    token_url: str
    """The provider's token endpoint."""
    profile: Literal["standard", "keycloak", "entra", "okta", "auth0"] = "standard"
    """Which provider's request format to use: `standard`, `keycloak`, `entra`, `okta` or `auth0`.
    """
    audience: str
    """The audience to request the token for."""
    application_id: str | None = None
    """With `entra`, the upstream's application id, if `audience` is not `api://` and that id. A v2
    token names this id as its audience.
    """
    resource: str | None = None
    """The `resource` parameter (RFC 8707), for a provider that requires one."""
    scopes: tuple[str, ...] = ()
    """The scopes to ask for."""
    scopes_for: ScopeSettings | None = None
    """Scopes by a call's effect or tool, which replace `scopes` for that call."""
    step_up_scopes: tuple[str, ...] = ()
    """Further scopes that are requested once the upstream asks for them."""
    actor_token: str | None = None
    """A reference to the proxy's own actor token, or `client_credentials` to fetch one."""


class OAuthSettings(ProviderClientSettings):
    """Has each caller sign in to the upstream's service, and uses their own token."""

    type: Literal["oauth"]
    client_id: str = ""
    """The id of an OAuth app that you registered there. By default the proxy registers itself."""
    scopes: tuple[str, ...] = ()
    """The scopes to request. The default is those that the upstream asks for."""
    step_up_scopes: tuple[str, ...] = ()
    """Further scopes that the upstream may ask for later. If neither list is set, it may ask for
    any.
    """
    issuer: str | None = None
    """The authorization server. The default is the one that the upstream names. You must set it if
    you give a secret or a key.
    """
    authorization_url: str | None = None
    """The sign-in URL of a service with no metadata. Set it and `token_url` instead of `issuer`."""
    token_url: str | None = None
    """The token endpoint that goes with `authorization_url`."""
    profile: Literal["entra"] | None = None
    """With `entra`, the metadata need not list PKCE, its issuer may hold `{tenantid}`, and no
    `prompt` is sent by default.
    """
    resource: str | None = None
    """The `resource` parameter (RFC 8707), or `off` to send none. The default is the one that the
    upstream states, or else its URL.
    """
    prompt: Literal["consent", "login", "select_account", "off"] | None = None
    """The `prompt` parameter: `consent`, `login`, `select_account`, or `off` to send none. The
    default is `consent` if `offline_access` is requested.
    """
    redirect_url: str | None = None
    """The loopback URL to which the browser returns from `pratique login`, if your OAuth app has
    its own. The default is `http://127.0.0.1:8752/login/callback`.
    """
    headers: dict[str, str] = {}
    """HTTP headers to send to the upstream beside the token. They are the same for every caller."""

    def __hash__(self) -> int:
        return hash((self.client_id, self.scopes, *self.headers.items()))

    def may_add(self, scope: str) -> bool:
        """Return whether the upstream may have a scope requested. The person still consents."""
        return scope in self.step_up_scopes or not (self.scopes or self.step_up_scopes)


class ClientCredentialsSettings(ProviderClientSettings):
    """Gets a token for the proxy itself, which is the same for every caller."""

    type: Literal["client_credentials"]
    issuer: str | None = None
    """The upstream's authorization server, whose metadata names the token endpoint."""
    token_url: str | None = None
    """The token endpoint, if there is no `issuer` or it has no metadata."""
    audience: str | None = None
    """The `audience` parameter, for a provider that requires one."""
    resource: str | None = None
    """The `resource` parameter (RFC 8707), or `off` to send none. The default is the upstream's
    URL.
    """
    scopes: tuple[str, ...] = ()
    """The scopes to ask for."""
    scopes_for: ScopeSettings | None = None
    """Scopes by a call's effect or tool, which replace `scopes` for that call."""
    step_up_scopes: tuple[str, ...] = ()
    """Further scopes that are requested once the upstream asks for them."""


class IdJagSettings(ProviderClientSettings):
    """Has the caller's identity provider vouch for them to the upstream's authorization server."""

    type: Literal["id_jag"]
    issuer: str
    """The upstream's authorization server, at which `client_id` is registered."""
    token_url: str | None = None
    """That server's token endpoint. By default it is read from the server's metadata."""
    resource: str | None = None
    """The `resource` parameter (RFC 8707), or `off` to send none. The default is the upstream's
    URL.
    """
    scopes: tuple[str, ...] = ()
    """The scopes to ask for."""
    scopes_for: ScopeSettings | None = None
    """Scopes by a call's effect or tool, which replace `scopes` for that call."""
    step_up_scopes: tuple[str, ...] = ()
    """Further scopes that are requested once the upstream asks for them."""


class ApiKeySettings(Section):
    """Has each caller enter their own key, for a service with no OAuth."""

    type: Literal["api_key"]
    header: str = "Authorization"
    """The HTTP header that carries the key."""
    scheme: str | None = None
    """The word before the key. The default is `Bearer` in `Authorization`, and otherwise none."""
    help: str | None = None
    """A sentence that tells people where to get their key."""
    headers: dict[str, str] = {}
    """HTTP headers to send to the upstream beside the key. They are the same for every caller."""

    def __hash__(self) -> int:
        return hash((self.header, self.scheme, *self.headers.items()))

    def carrying(self, key: str) -> dict[str, str]:
        usual = "Bearer" if self.header.lower() == "authorization" else ""
        scheme = usual if self.scheme is None else self.scheme
        return {self.header.lower(): f"{scheme} {key}".lstrip()}


class MintSettings(Section):
    """Has the built-in issuer sign a token for this upstream alone."""

    type: Literal["mint"]
    audience: str | None = None
    """The token's audience. The default is the upstream's URL."""
    scopes: tuple[str, ...] = ()
    """The token's scopes."""
    scopes_for: ScopeSettings | None = None
    """Scopes by a call's effect or tool, which replace `scopes` for that call."""
    lifetime: Duration = 300
    """How long the token is valid, up to `1d`. It never outlasts the caller's token."""


class StaticCredentialSettings(Section):
    """Sends the same secret for every caller."""

    type: Literal["static"]
    headers: dict[str, str] = {}
    """HTTP headers to send to an upstream that has a `url`."""
    env: dict[str, str] = {}
    """Environment variables to give an upstream that has a `command`."""


SignedIn = OAuthSettings | IdJagSettings | ApiKeySettings
"""The credentials for which each person first signs in, or enters a key."""

CredentialSettings = Annotated[
    ExchangeSettings
    | MintSettings
    | StaticCredentialSettings
    | ClientCredentialsSettings
    | SignedIn,
    Field(discriminator="type"),
]
