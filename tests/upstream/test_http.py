"""HTTP transports: error statuses, sessions, per-user credentials and deprecation headers."""

import re
from contextlib import asynccontextmanager
from contextvars import ContextVar

import anyio
import pytest
lazy import httpx2
lazy from mcp import Client
lazy from mcp.client.caching import CacheConfig
lazy from mcp.client.streamable_http import streamable_http_client

from mcp_client_compat import Compat, ConfigError, ConnectionFailed
from tests.support.fake_server import LEGACY, make_tool
from tests.support.frontends import (
    SdkError,
    get_protocol_version,
    in_process_frontends,
    needs_sdk_v2,
    parametrize_frontends,
    reconnecting_frontends,
)
from tests.support.http_server import FakeHTTPServer, find_closed_port

pytestmark = pytest.mark.anyio
own_http_client_frontends = parametrize_frontends("connect", "proxy")


@pytest.fixture
def http_server():
    with FakeHTTPServer().serve() as server:
        yield server


def make_status_interceptor(method, status, headers=None):
    return lambda path, _, message: (status, headers or {}, None) if message.get("method") == method else None


@pytest.mark.parametrize("status", [400, 401, 403, 404, 405, 500])
async def test_http_error_on_probe_falls_back_to_initialize(connect_client, http_server, status):
    http_server.intercept = make_status_interceptor("server/discover", status)
    async with connect_client(http_server.url) as agent:
        assert get_protocol_version(agent) == LEGACY
        assert await agent.list_tool_names() == ["a"]


@reconnecting_frontends
async def test_tool_error_that_mentions_a_session_does_not_reconnect(connect_client, http_server):
    def intercept(path, headers, message):
        if message.get("method") == "tools/call":
            return (
                200,
                {},
                {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32000, "message": "Session not found"}},
            )
        return None

    http_server.intercept = intercept
    async with connect_client(http_server.url) as agent:
        for _ in range(2):
            with pytest.raises(SdkError, match="Session not found"):
                await agent.call("a")
    assert http_server.count_requests("initialize") == 1


@own_http_client_frontends
async def test_a_401_reaches_the_caller(connect_client, http_server):
    http_server.intercept = lambda *_: (401, {"WWW-Authenticate": "Bearer"}, None)
    with pytest.raises(SdkError, match="HTTP 401") as exc_info:
        async with connect_client(http_server.url):
            pass
    assert exc_info.value.error.data == {"httpStatus": 401, "wwwAuthenticate": "Bearer"}
    assert [message["method"] for message in http_server.received] == ["server/discover", "initialize"]


@pytest.mark.parametrize("body", ["Unsupported protocol version", "Bad Request"])
@reconnecting_frontends
async def test_plain_text_400_downgrades_the_protocol_version(connect_client, http_server, body):
    def intercept(path, headers, message):
        is_too_new = message.get("params", {}).get("protocolVersion", "") > "2025-03-26"
        return (400, {}, body) if is_too_new else None

    http_server.intercept = intercept
    async with connect_client(http_server.url) as agent:
        assert (get_protocol_version(agent), await agent.list_tool_names()) == ("2025-03-26", ["a"])


@own_http_client_frontends
async def test_http_error_includes_the_body_with_credentials_redacted(connect_client, http_server):
    def intercept(path, headers, message):
        return (
            410,
            {},
            f"Gone: {path} for {headers['Authorization']} or {path.split('/')[2]}. Use /v2/stream. {'x' * 999}",
        )

    http_server.intercept = intercept
    with connect_client.raises(ConnectionFailed, "HTTP 410 Gone: .* Use /v2/stream") as exc_info:
        async with connect_client(f"{http_server.origin.replace('//', '//me:secret0@')}/k/secret1/mcp?key=secret2"):
            pass
    assert not re.search("secret|Basic|bWU6|x{200}", str(exc_info.value))


@own_http_client_frontends
async def test_http_error_redacts_a_token_that_is_the_user_name_of_the_url(connect_client, http_server):
    http_server.intercept = lambda *_: (410, {}, "Gone: secret0 was revoked")
    with connect_client.raises(ConnectionFailed, "was revoked") as exc_info:
        async with connect_client(http_server.url.replace("//", "//secret0@")):
            pass
    assert "secret0" not in str(exc_info.value)


@reconnecting_frontends
async def test_401_on_refresh_does_not_serve_a_stale_listing(connect_client, http_server):
    async with connect_client(http_server.url, cache_ttl=1e-9) as agent:
        await agent.list_tool_names()
        http_server.intercept = make_status_interceptor("tools/list", 401)
        with pytest.raises(SdkError, match=r"401|error response"):
            await agent.list_tool_names()


@reconnecting_frontends
async def test_unreachable_url_raises_connection_failed_without_credentials(connect_client):
    with connect_client.raises(ConnectionFailed, "could not be reached.*ConnectError") as exc_info:
        async with connect_client(f"http://user:secret@127.0.0.1:{find_closed_port()}/secret/mcp?key=secret"):
            pass
    assert "secret" not in str(exc_info.value)


@own_http_client_frontends
async def test_404_on_handshake_raises_connection_failed(connect_client, http_server):
    http_server.intercept = lambda *_: (404, {}, None)
    with connect_client.raises(ConnectionFailed, "responded to the handshake with HTTP 404"):
        async with connect_client(http_server.url):
            pass


@needs_sdk_v2
async def test_invalid_url_raises_config_error():
    with pytest.raises(ConfigError, match="expected a valid URL"):
        async with Compat().connect("python server.py"):
            pass


@needs_sdk_v2
@pytest.mark.parametrize("name", ["Authorization: Bearer secret", "X-Schlüssel", ""])
async def test_invalid_header_name_raises_config_error_without_the_name(http_server, name):
    with pytest.raises(ConfigError, match="a header's name") as raised:
        async with Compat().connect(http_server.url, headers={name: "value"}):
            pass
    assert "secret" not in str(raised.value)


@own_http_client_frontends
async def test_deprecation_and_sunset_headers_create_a_server_notice(connect_client, http_server):
    http_server.headers = {"Deprecation": "@1798761600", "Sunset": "Tue, 01 Jun 2027 00:00:00 GMT"}
    async with connect_client(http_server.url) as agent:
        await agent.call("a")
        await agent.call("a")
        (notice,) = agent.get_events("deprecated")
        assert (notice["subject"], notice["tool"], notice["sunset"], notice["source"]) == (
            "server",
            None,
            "2027-06-01",
            "header",
        )
        assert len(agent.get_events("sunset_call")) == 2


def make_auth(user):
    """Return an auth flow that sends the current value of `user[0]` as the `Authorization` header."""

    class Auth(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["Authorization"] = user[0]
            yield request

    return Auth()


@own_http_client_frontends
@pytest.mark.parametrize("missing_feature", ["a session", "an event stream"])
async def test_list_changed_capability_is_ignored_without_an_event_stream(connect_client, http_server, missing_feature):
    http_server.capabilities = {"tools": {"listChanged": True}}
    http_server.has_sessions = missing_feature != "a session"
    async with connect_client(http_server.url) as agent:
        with anyio.fail_after(5):  # The event stream is requested in the background.
            while http_server.count_requests("tools/list") < 2:
                await agent.list_tool_names()
        http_server.tools = lambda headers: [make_tool("b")]
        assert await agent.list_tool_names() == ["b"]


async def list_tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@needs_sdk_v2
async def test_listings_are_isolated_between_users_of_one_url(http_server):
    http_server.tools = lambda headers: [make_tool(f"of_{headers['Authorization']}")]
    compat = Compat()
    user = ["ann"]
    async with compat.connect(http_server.url, auth=make_auth(user)) as client:
        async with compat.connect(http_server.url, headers={"Authorization": "cy"}) as other_client:
            assert (await list_tool_names(client), await list_tool_names(other_client)) == (["of_ann"], ["of_cy"])
        user[0] = "bob"
        assert await list_tool_names(client) == ["of_bob"]
        user[0] = "ann"
        http_server.intercept = make_status_interceptor("tools/list", 503)
        with pytest.raises(SdkError, match="503"):
            await list_tool_names(client)


USER = ContextVar("user", default="nobody")


@asynccontextmanager
async def connect_with_per_request_auth(frontend, url):
    class Auth(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["Authorization"] = USER.get()
            yield request

    @asynccontextmanager
    async def open_opaque_transport():
        async with (
            httpx2.AsyncClient(auth=Auth()) as http_client,
            streamable_http_client(url, http_client=http_client) as streams,
        ):
            yield streams

    if frontend == "wrap":
        async with Client(open_opaque_transport()) as client, Compat().wrap(client) as wrapper:
            yield wrapper
    else:
        async with (
            Compat().connect(open_opaque_transport)
            if frontend == "connect"
            else Client(Compat().transport(open_opaque_transport)) as client
        ):
            yield client


@needs_sdk_v2
@in_process_frontends
async def test_listings_are_isolated_between_users_of_an_opaque_transport(frontend, http_server):
    http_server.tools = lambda headers: [make_tool(f"of_{headers['Authorization']}")]
    listings = []

    async def list_tools_as(user):
        USER.set(user)
        listings.append((user, await list_tool_names(client)))

    async with connect_with_per_request_auth(frontend, http_server.url) as client:
        for _ in range(2):
            async with anyio.create_task_group() as task_group:
                for user in "abcdef":
                    task_group.start_soon(list_tools_as, user)
        http_server.intercept = lambda path, headers, message: (
            (200, {}, {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": "down"}})
            if "id" in message
            else None
        )
        with pytest.raises(SdkError, match="down"):
            await list_tools_as("z")
    assert sorted(listings) == sorted([(user, [f"of_{user}"]) for user in "abcdef"] * 2)


@needs_sdk_v2
async def test_cache_partition_enables_caching_with_auth(http_server):
    async with Compat(cache_ttl=60).connect(
        http_server.url, auth=make_auth(["ann"]), cache=CacheConfig(partition="ann")
    ) as client:
        await list_tool_names(client)
        await list_tool_names(client)
    assert http_server.count_requests("tools/list") == 1


@needs_sdk_v2
@pytest.mark.parametrize("secret", ["right", "wrong"])
async def test_oauth_works_through_auth_and_its_failure_reaches_the_caller(http_server, secret):
    oauth = pytest.importorskip("mcp.client.oauth", reason="needs mcp 2.4")

    def intercept(path, headers, message):
        if "oauth-protected-resource" in path:
            return 200, {}, {"resource": http_server.url, "authorization_servers": [http_server.origin]}
        if "oauth-authorization-server" in path:
            endpoints = {
                "token_endpoint": f"{http_server.origin}/token",
                "authorization_endpoint": f"{http_server.origin}/authorize",
            }
            return 200, {}, {"issuer": http_server.origin, "response_types_supported": ["code"], **endpoints}
        if path == "/token":
            is_valid_client = headers.get("Authorization") == "Basic YWdlbnQ6cmlnaHQ="
            return (
                (200, {}, {"access_token": "t", "token_type": "Bearer"})
                if is_valid_client
                else (401, {}, {"error": "invalid_client"})
            )
        return None if headers.get("Authorization") == "Bearer t" else (401, {"WWW-Authenticate": "Bearer"}, None)

    http_server.intercept = intercept
    auth = oauth.ClientCredentialsAuth(
        http_server.url, issuer=http_server.origin, client_id="agent", client_secret=secret, scopes=[]
    )
    if secret == "right":
        async with Compat().connect(http_server.url, auth=auth) as client:
            assert await list_tool_names(client) == ["a"]
    else:
        with pytest.raises(oauth.OAuthError):
            async with Compat().connect(http_server.url, auth=auth):
                pass
        assert http_server.count_requests("initialize") == 0


@needs_sdk_v2
async def test_notice_for_one_user_does_not_block_calls_of_another_user(http_server):
    http_server.tools = lambda headers: [
        make_tool("a", "Deprecated." if headers["Authorization"] == "ann" else "Fine.")
    ]
    user = ["ann"]
    async with Compat(refuse="deprecated").connect(http_server.url, auth=make_auth(user)) as client:
        await client.list_tools()
        user[0] = "bob"
        assert (await client.call_tool("a")).content[0].text == "done"
