"""A shop in two releases with the same tool definition: `orders_server.py 1` returns a list, and `2` wraps it."""

import json
import sys

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

ORDERS = [{"id": 1, "product": "kettle", "price": 30}, {"id": 2, "product": "teapot", "price": 12}]

release = sys.argv[1]
server = MCPServer("orders", version=f"{release}.0.0", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
def list_orders() -> str:
    """List the open orders."""
    return json.dumps(ORDERS if release == "1" else {"orders": ORDERS, "total": len(ORDERS)})


server.run()
