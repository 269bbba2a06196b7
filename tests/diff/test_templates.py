"""Changes to resource templates."""

import json

import pytest

from tests.support.fake_server import FakeServer, make_result_handler, make_tool
from tests.support.frontends import needs_sdk_v2

pytestmark = [pytest.mark.anyio, needs_sdk_v2]


def make_template_server(*uri_templates):
    server = FakeServer(make_tool("t"), capabilities={"tools": {}, "resources": {}})
    templates = [{"name": uri_template, "uriTemplate": uri_template} for uri_template in uri_templates]
    server.handlers["resources/templates/list"] = make_result_handler({"resourceTemplates": templates})
    return server


async def test_renamed_variable_is_not_a_removal_but_another_operator_is(run):
    await run("lock", server=make_template_server("a://{x,y}", "b://{user-id}", "c://{/path*}", "d://{path}"))
    server = make_template_server("a://{lat,lon}", "b://{user}", "c://{/parts*}", "d://{+path}")
    changes = json.loads(await run("check", "--json", server=server, status=1))["changes"]
    assert {change["tool"]: change["rule"] for change in changes} == {
        "a://{x,y}": "template-changed",
        "b://{user-id}": "template-changed",
        "c://{/path*}": "template-changed",
        "d://{path}": "template-removed",
        "d://{+path}": "template-added",
    }
