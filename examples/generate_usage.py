"""Fill a usage file with six weeks of synthetic traffic for trying out the report: `generate_usage.py PATH`."""

import logging
import random
import sys
import time
from datetime import UTC, datetime, timedelta

import anyio
from mcp.server.mcpserver import MCPServer

from mcp_client_compat import Adapter, Compat


def format_deprecation(replacement, days):
    return f"Deprecated: use {replacement}. It will be removed on {datetime.now(UTC).date() + timedelta(days)}."


server = MCPServer("crm", log_level="ERROR")
for name, description in {
    "query_users_v1": format_deprecation("query_users_v2", 45),
    "query_users_v2": "Find users.",
    "export_csv": format_deprecation("export_report", 120),
    "fax_invoice": format_deprecation("send_invoice", -6),
    "export_report": "Export a report.",
    "send_invoice": "Send an invoice.",
}.items():
    server.add_tool(lambda: "done", name=name, description=description)


billing = MCPServer("billing", log_level="ERROR")
billing.add_tool(lambda: "done", name="refund", description="Deprecated; will be removed in 4.0.")


async def simulate_day(client, days_ago, rng):
    for _ in range(4 + days_ago + rng.randrange(8)):
        await client.call_tool("query_users_v1")
    for _ in range(50 - days_ago):
        await client.call_tool("query_users_v2")
    for _ in range(rng.randrange(2, 9) if days_ago > 32 else 0):
        await client.call_tool("export_csv")
    for _ in range(rng.randrange(3)):
        await client.call_tool("fax_invoice")
    for _ in range(rng.randrange(1, 6) if days_ago > 30 else 0):
        await client.call_tool("mail_invoice")


async def main():
    rng = random.Random(1)
    adapters = {"mail_invoice": Adapter(to="send_invoice")}
    for days_ago in reversed(range(42)):
        if days_ago in (17, 18):  # Two days on which the agent did not run.
            continue
        settings = {"usage": sys.argv[1], "clock": lambda days_ago=days_ago: time.time() - days_ago * 86_400}
        async with Compat(adapters=adapters, **settings).connect(server) as client:
            await simulate_day(client, days_ago, rng)
        if days_ago < 10:  # This server has too few connected days for a verdict.
            async with Compat(**settings).connect(billing) as client:
                await client.list_tools()


logging.getLogger("mcp_client_compat").setLevel(logging.CRITICAL)
anyio.run(main)
