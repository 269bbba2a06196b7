from functools import partial

import anyio
import pytest
import trio.testing
from hypothesis import HealthCheck, settings

from mcp_client_compat._sdk.private import is_stdio_stream
from tests.support.commands import run  # noqa: F401
from tests.support.fake_server import FAKE_WRITE_STREAMS, IS_SDK_V2, FakeServer
from tests.support.frontends import ClientFactory, FakeClock

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")


@pytest.fixture(autouse=True)
def treat_fake_transport_as_stdio(monkeypatch):
    """On mcp 2, make `FakeServer.transport` count as `stdio_client`, so that a caching test needs no subprocess."""
    for module in ("connection", "session_upstream") if IS_SDK_V2 else ():
        monkeypatch.setattr(
            f"mcp_client_compat._upstream.{module}.is_stdio_stream",
            lambda stream: stream in FAKE_WRITE_STREAMS or is_stdio_stream(stream),
        )


@pytest.fixture
def anyio_backend(request):
    if "mock_clock" in request.fixturenames:
        return "trio", {"clock": request.getfixturevalue("mock_clock")}
    return "asyncio"


@pytest.fixture
def mock_clock(monkeypatch):
    """A trio clock that jumps to the next deadline once every task is blocked. A test that uses it runs on trio.

    Functions for worker threads run inline, since the clock would jump while a task waits for a thread.
    """

    async def run_inline(function, *args, **options):
        await anyio.lowlevel.checkpoint()
        return function(*args)

    monkeypatch.setattr("anyio.to_thread.run_sync", run_inline)
    return trio.testing.MockClock(autojump_threshold=0)


@pytest.fixture(params=["connect", "wrap", "transport", "proxy"] if IS_SDK_V2 else ["wrap", "transport"])
def frontend(request):
    return request.param


@pytest.fixture(params=[False, True] if IS_SDK_V2 else [False], ids=lambda modern: "modern" if modern else "legacy")
def modern(request):
    return request.param


@pytest.fixture
def make_server(modern):
    return partial(FakeServer, modern=modern)


@pytest.fixture
def connect_client(frontend, tmp_path):
    return ClientFactory(frontend, tmp_path)


@pytest.fixture
def clock():
    return FakeClock()
