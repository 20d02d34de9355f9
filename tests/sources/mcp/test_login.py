"""The SDK's own authorization server, on loopback, with a user who agrees or refuses at once."""

import json
import socket
import subprocess
import sys
import time
from secrets import token_hex

import pytest
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse

from agent_cli.errors import AgentError, UsageError
from agent_cli.files.secret_files import looks_secret
from agent_cli.util import secrets
from tests.sources.mcp.helpers import listed, results, serving
from tests.support import command

AGENT = [command.AGENT]
BROWSER = f"""#!{sys.executable}
import pathlib, sys, urllib.request
pathlib.Path(__file__).with_name("opened").touch()
urllib.request.urlopen(sys.argv[1])
"""


class Accounts:
    def __init__(self):
        self.clients = {}
        self.codes = {}
        self.access = {}
        self.refresh = {}
        self.agrees = True
        self.metadata = {}
        self.issuer = None

    async def add_metadata(self, request, forward):
        """Middleware that adds `self.metadata` to what the authorization server publishes."""
        response = await forward(request)
        if "oauth-authorization-server" not in request.url.path or response.status_code != 200:
            return response
        published = json.loads(b"".join([chunk async for chunk in response.body_iterator]))
        self.issuer = published["issuer"]
        return JSONResponse(published | self.metadata)

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = token_hex()
        self.codes[code] = AuthorizationCode(
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 600,
            **params.model_dump(exclude={"state"}),
        )
        answer = {"code": code} if self.agrees else {"error": "access_denied"}
        if self.metadata:
            answer["iss"] = self.issuer
        return construct_redirect_uri(str(params.redirect_uri), state=params.state, **answer)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, grant, scopes=None):
        access, refresh = token_hex(), token_hex()
        about = grant.model_dump(include={"client_id", "scopes", "resource"})
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()


@pytest.fixture
def accounts():
    return Accounts()


@pytest.fixture
def auth():
    return {
        "client_registration_options": ClientRegistrationOptions(enabled=True),
        "revocation_options": RevocationOptions(enabled=True),
        "required_scopes": ["read"],
        "validate_token_resource": True,
    }


@pytest.fixture
def url(accounts, auth, tmp_path):
    def make_app(address):
        settings = AuthSettings(issuer_url=address, resource_server_url=f"{address}/mcp", **auth)
        server = MCPServer("x", auth_server_provider=accounts, auth=settings, log_level="CRITICAL")
        server.add_tool(lambda: get_access_token().model_dump(), "who")
        return BaseHTTPMiddleware(server.streamable_http_app(), accounts.add_metadata)

    with serving(make_app) as address:
        (tmp_path / "config.toml").write_text(f'[mcp]\ndemo = "{address}/mcp"\nlocal = "true"')
        yield f"{address}/mcp"


@pytest.fixture
def agent_mcp(tmp_path, monkeypatch):
    (browser := tmp_path / "browser").write_text(BROWSER)
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))

    def command(*arguments):
        argv = [*AGENT, "mcp", *arguments]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout + done.stderr

    return command


def test_from_login_to_logout(url, accounts, agent_mcp, tmp_path):
    with pytest.raises(AgentError, match="Run `agent mcp login demo`"):
        listed(url)
    assert not (tmp_path / "opened").exists()

    code, said = agent_mcp("login", "demo")
    assert code == 0, said
    assert "Logged in to mcp.demo" in said
    assert not any(token in said for token in [*accounts.access, *accounts.refresh])
    [store] = (tmp_path / "secrets").iterdir()
    assert [path.stat().st_mode & 0o777 for path in (store, store.parent)] == [0o600, 0o700]
    assert looks_secret(store)
    assert results(url, ("who", {}))[0]["token"] == secrets.MASK
    rows = json.loads(agent_mcp("list", "--json")[1])
    assert [(row["name"], row["login"]) for row in rows] == [("demo", "logged in"), ("local", None)]

    accounts.access.clear()
    assert results(url, ("who", {}))[0]["token"] == secrets.MASK
    assert {secrets.redact(token) for token in accounts.refresh} == {secrets.MASK}

    assert agent_mcp("logout", "demo") == (0, "Logged out of mcp.demo.\n")
    assert not accounts.access
    with pytest.raises(AgentError, match=r"needs a login\. Run `agent mcp login demo`"):
        listed(url)


def test_a_login_that_has_ended_opens_no_browser(url, accounts, agent_mcp, tmp_path):
    assert agent_mcp("login", "demo", "--scope", "write")[0] == 0
    assert results(url, ("who", {}))[0]["scopes"] == ["read", "write"]
    (tmp_path / "opened").unlink()
    accounts.access.clear()
    accounts.refresh.clear()
    assert "Run `agent mcp login demo`" in results(url, ("who", {}))[0]["error"]
    assert not (tmp_path / "opened").exists()
    assert "expired" in agent_mcp("list")[1]


def test_too_few_scopes_name_the_flag(url, accounts, agent_mcp):
    agent_mcp("login", "demo")
    for token in accounts.access.values():
        token.scopes = []
    with pytest.raises(AgentError, match="`agent mcp login demo --scope=read`"):
        listed(url)


def test_a_user_who_refuses(url, accounts, agent_mcp):
    accounts.agrees = False
    code, said = agent_mcp("login", "demo")
    assert code == 1
    assert "The login to mcp.demo failed" in said


@pytest.mark.parametrize("auth", [{"validate_token_resource": True}])
def test_a_server_without_dynamic_registration(url, agent_mcp):
    code, said = agent_mcp("login", "demo")
    assert code == 1
    assert "give its 'client_id'" in said


@pytest.mark.parametrize(("name", "message"), [("dmeo", "mean demo"), ("local", "has no login")])
def test_a_wrong_name(url, agent_mcp, name, message):
    code, said = agent_mcp("login", name)
    assert code == 2
    assert message in said


SECRET = "secret-0123456789abcdef"
NO_REGISTRATION = {"validate_token_resource": True, "required_scopes": ["read"]}
without_registration = pytest.mark.parametrize("auth", [NO_REGISTRATION])


@pytest.fixture
def register(url, accounts, tmp_path, monkeypatch):
    """Registers a client at the server, and gives the settings that it writes to the config."""
    monkeypatch.setenv("DEMO_SECRET", SECRET)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        redirect_uri = f"http://127.0.0.1:{listener.getsockname()[1]}/callback"

    def register(registered_id, registered_secret=None, **settings):
        accounts.clients[registered_id] = OAuthClientInformationFull(
            client_id=registered_id,
            client_secret=registered_secret,
            token_endpoint_auth_method="client_secret_post" if registered_secret else "none",
            redirect_uris=[redirect_uri],
            scope="read",
        )
        table = {"url": url, "redirect_uri": redirect_uri, **settings}
        lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
        (tmp_path / "config.toml").write_text("\n".join(["[mcp.demo]", *lines]))
        return table

    return register


def logs_in_and_refreshes(table, accounts, agent_mcp):
    """Give the id of the client that the server sees after a login and a refresh."""
    code, said = agent_mcp("login", "demo")
    assert code == 0, said
    accounts.access.clear()
    [token] = results(table, ("who", {}))
    return token["client_id"]


@without_registration
def test_a_public_client_that_was_registered_beforehand(register, accounts, agent_mcp):
    table = register("mine", client_id="mine")
    assert logs_in_and_refreshes(table, accounts, agent_mcp) == "mine"
    with pytest.raises(AgentError, match="needs a login"):
        listed(table | {"client_id": "another"})


@without_registration
def test_a_client_with_a_secret(register, accounts, agent_mcp, url, tmp_path):
    settings = {"client_id": "mine", "client_secret": "${DEMO_SECRET}"}
    register("mine", SECRET, **settings)
    code, said = agent_mcp("login", "demo")
    assert code == 2 and accounts.issuer in said and "'issuer'" in said
    assert not (tmp_path / "opened").exists()

    table = register("mine", SECRET, issuer=accounts.issuer, **settings)
    assert logs_in_and_refreshes(table, accounts, agent_mcp) == "mine"
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.glob("secrets/*"))


@without_registration
def test_a_wrong_secret_names_the_settings_but_not_the_secret(register, agent_mcp, url):
    issuer = url.removesuffix("/mcp")
    register("mine", "another", client_id="mine", client_secret="${DEMO_SECRET}", issuer=issuer)
    code, said = agent_mcp("login", "demo")
    assert code == 1 and "'client_secret'" in said and SECRET not in said


@without_registration
def test_a_client_metadata_url(register, accounts, agent_mcp):
    # Only the authorization server reads the document, and this one already knows its content.
    document = "https://client.invalid/agent.json"
    accounts.metadata = {
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }
    table = register(document, client_metadata_url=document)
    assert logs_in_and_refreshes(table, accounts, agent_mcp) == document


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"client_secret": "x"}, "needs a 'client_id'"),
        ({"client_id": "a", "client_metadata_url": "b"}, "does not go with 'client_id'"),
        ({"client_metadata_url": "http://127.0.0.1/a"}, "client_metadata_url must be HTTPS"),
    ],
)
def test_wrong_login_settings(url, tmp_path, settings, message):
    (tmp_path / "secrets").mkdir(mode=0o700)
    with pytest.raises(UsageError, match=message):
        listed({"url": url, **settings})
