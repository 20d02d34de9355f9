"""OAuth logins to remote servers. Only `log_in` opens a browser."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from agent_cli.errors import AgentError, UsageError
from agent_cli.sources.mcp.listing import ListingCache
from agent_cli.sources.mcp.settings import ServerOptions, read_options
from agent_cli.system import paths
from agent_cli.tooling.source import SourceConfig
from agent_cli.util import secrets
from agent_cli.util.network import http_client
from agent_cli.util.quick_dataclass import quick_dataclass
from agent_cli.util.text import one_line, printable

_CLIENT_NAME = "agent-cli"
_USER_ID = "local"
# For a client that was registered beforehand. Port 0 stands for any free port.
_DEFAULT_REDIRECT_URI = "http://127.0.0.1:0/callback"
_STATES = {"authorized": "logged in", "expired": "expired", "not_authorized": "not logged in"}


@quick_dataclass
class ServerStatus:
    """A row of `agent mcp list`."""

    name: str
    server: str | None = None
    """The host of a remote server, or the program of a local one."""
    login: str | None = None
    error: str | None = None


async def log_in(config: SourceConfig, scopes: Sequence[str]) -> str:
    """Run the login in the user's browser, and give a message for the user."""
    options = _options_for_login(config)
    try:
        if options.client_id and not options.issuer:
            options = replace(options, issuer=await _discover_issuer(config, options))
        auth = _user_auth(config, options)
        challenge = await _scope_challenge(scopes, auth) if scopes else None
        await authorize_in_browser(auth, challenge)
    except PreRegistrationRequiredError:
        raise AgentError(
            f"{config.label} takes logins only from clients that were registered beforehand. "
            "Register one at its site and give its 'client_id', or make a token there and give "
            "that in 'headers'."
        ) from None
    except OAuthError as error:
        advice = "Try again, or if the server has no OAuth login, give a token in its 'headers'."
        if options.client_id:
            advice = "Check its 'client_id', 'client_secret', 'issuer' and 'redirect_uri'."
        message = f"The login to {config.label} failed: {_reason(error)}. {advice}"
        raise AgentError(message) from None
    ListingCache(config, options).delete()  # What a server offers depends on who asks.
    return f"Logged in to {config.label}."


async def log_out(config: SourceConfig) -> str:
    """Delete and revoke the server's tokens, and give a message for the user."""
    options = _options_for_login(config)
    ListingCache(config, options).delete()
    auth = stored_login(config, options)
    try:
        if not auth or not await auth.get_tokens():
            return f"You are not logged in to {config.label}."
        revoked = await auth.delete_tokens()
    except OAuthError as error:
        raise _store_error(error) from None
    message = f"Logged out of {config.label}."
    if not revoked:
        message += " The tokens are deleted here, but the server did not revoke them."
    return message


async def status(config: SourceConfig) -> ServerStatus:
    """Say how the server is reached, and the state of its login, without asking the server."""
    try:
        options = read_options(config)
        state = _STATES["not_authorized"] if uses_login(options) else None
        if auth := stored_login(config, options):
            auth_status = await auth.status()
            state = _STATES[auth_status.state]
    except OAuthError as error:
        raise _store_error(error) from None
    except AgentError as error:
        return ServerStatus(config.name, error=str(error))
    # The rest of a URL, like a command's arguments, may hold a credential.
    host = urlsplit(options.url).netloc.rpartition("@")[2]
    return ServerStatus(config.name, secrets.redact(host or options.command), state)


def uses_login(options: ServerOptions) -> bool:
    """Whether the server is remote, and its settings have no credential for a login to replace."""
    has_header = any(name.lower() == "authorization" for name in options.headers)
    has_password = "@" in urlsplit(options.url).netloc
    return bool(options.url) and not has_header and not has_password


def stored_login(config: SourceConfig, options: ServerOptions) -> UserAuth | None:
    """The HTTPX auth that sends and refreshes the tokens. It raises if a browser is needed."""
    if not uses_login(options) or not _store_dir().exists():
        return None
    return _user_auth(config, options)


def login_command(name: str, error: Exception) -> str:
    """The command that gets the login, or the scopes, that the error asks for."""
    words = ["agent", "mcp", "login", name]
    challenge = error.challenge if isinstance(error, AuthorizationRequiredError) else None
    if challenge and challenge.insufficient_scope:
        words += [f"--scope={scope}" for scope in challenge.scopes]
    return shlex.join(words)


def _options_for_login(config: SourceConfig) -> ServerOptions:
    options = read_options(config)
    if not options.url:
        raise UsageError(f"{config.label} is a program, and has no login. Give it keys in 'env'.")
    if not uses_login(options):
        raise UsageError(
            f"{config.label} has a credential in its 'headers' or 'url'. Remove it to use a login."
        )
    return options


def _user_auth(config: SourceConfig, options: ServerOptions) -> UserAuth:
    try:
        app = OAuthApp(
            _CLIENT_NAME,
            store=_MaskingStore(_store_dir(), encryption_key=None),
            client_metadata_url=options.client_metadata_url or None,
            server_settings={options.url: _server_settings(options)},
            # This loads the certificates, which an authorization server on another host needs.
            http_client_factory=lambda: http_client(options.url, follow_redirects=True),
        )
        # Two projects that reach one server as different clients have separate logins.
        account = options.client_id or options.client_metadata_url or None
        return app.auth(options.url, user_id=_USER_ID, account=account)
    except ValueError as error:
        raise UsageError(f"Fix the login settings of {config.label}: {error}.") from None


def _server_settings(options: ServerOptions) -> ServerSettings:
    client = None
    redirect_uri = options.redirect_uri or None
    # Without an issuer the client has no secret, and the stored tokens hold all that it needs.
    if options.client_id and options.issuer:
        client = RegisteredClient(
            issuer=options.issuer,
            client_id=options.client_id,
            client_secret=options.client_secret or None,
        )
        redirect_uri = redirect_uri or _DEFAULT_REDIRECT_URI
    return ServerSettings(
        client=client, redirect_uri=redirect_uri, allow_fixed_redirect_uri=bool(redirect_uri)
    )


async def _discover_issuer(config: SourceConfig, options: ServerOptions) -> str:
    """Ask the server for its authorization server, which the user must confirm for a secret."""
    discovery = await _user_auth(config, options).discover()
    issuer = discovery.authorization_server.issuer
    if options.client_secret:
        raise UsageError(
            f"{config.label} names {printable(issuer)} as its authorization server. If that is "
            "where you registered the client, give it as 'issuer'. The secret is sent only there."
        )
    return issuer


async def _scope_challenge(scopes: Sequence[str], auth: UserAuth) -> Challenge:
    """A challenge that asks for more scopes, which is the only way to pass them to the SDK."""
    discovery = await auth.discover()
    params = {"error": "insufficient_scope", "scope": " ".join([*discovery.scopes, *scopes])}
    return Challenge(server_url=auth.server_url, params=params)


def _store_dir() -> Path:
    # The file tools and the sandbox keep out of a directory of this name.
    return paths.data_dir() / "secrets"


def _reason(error: OAuthError) -> str:
    text = ": ".join(filter(None, [str(error), error.description]))
    return one_line(secrets.redact(text), 400).rstrip(".")


def _store_error(error: OAuthError) -> AgentError:
    return AgentError(
        f"Cannot use the logins in {_store_dir()}: {_reason(error)}. "
        "Check its permissions, or delete it and log in again."
    )


class _MaskingStore(FileOAuthStore):
    """A token store that has every token it reads or writes masked in text from then on."""

    async def get(self, key: StoreKey) -> str | None:
        value = await super().get(key)
        _mask_tokens(key, value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        _mask_tokens(key, value)
        return await super().compare_and_set(key, expected, value, ttl)


def _mask_tokens(key: StoreKey, value: str | None) -> None:
    if key.kind != "tokens" or not value:
        return
    with suppress(ValueError):  # The SDK decides what a damaged value means.
        if tokens := StoredTokens.model_validate_json(value).tokens:
            client_secret = tokens.client.client_secret if tokens.client else None
            for secret in (tokens.access_token, tokens.refresh_token, client_secret):
                secrets.protect(secret or "")
