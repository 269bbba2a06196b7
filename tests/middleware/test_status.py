"""Copying and serializing a `Status`, as a health endpoint does."""

import copy
import json
import pickle
from dataclasses import asdict

import pytest

from tests.support.fake_server import make_tool
from tests.support.frontends import parametrize_frontends

pytestmark = pytest.mark.anyio


@parametrize_frontends("connect")
async def test_status_can_be_copied_pickled_and_serialized(connect_client, make_server):
    server = make_server("search_v1", "search_v2", make_tool("old", "Deprecated. Will be removed on 2099-01-31."))
    async with connect_client(server, tools={"search": "*"}) as agent:
        await agent.list_tool_names()
        (status,) = agent.compat.status()

    assert copy.deepcopy(status) == status
    assert pickle.loads(pickle.dumps(status)) == status
    document = json.loads(json.dumps(asdict(status), default=str))
    assert document["selections"]["search"]["tool"] == "search_v2"
    assert document["selections"]["search"]["hidden"] == ["search_v1"]
    assert [(notice["tool"], notice["sunset"]) for notice in document["notices"]] == [("old", "2099-01-31")]
