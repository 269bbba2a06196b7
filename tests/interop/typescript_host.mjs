// A host built on the official TypeScript SDK. It starts the command in its arguments, and prints its observations.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema, ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "host", version: "1" }, { capabilities: { elicitation: {} } });
const observed = { changes: 0 };
client.setRequestHandler(ElicitRequestSchema, async () => ({ action: "accept", content: { name: "Ada" } }));
client.setNotificationHandler(ToolListChangedNotificationSchema, async () => void observed.changes++);
await client.connect(new StdioClientTransport({ command, args }));

const listToolNames = async () => (await client.listTools()).tools.map((tool) => tool.name);
const call = async (name) => (await client.callTool({ name, arguments: {} })).content[0].text;

observed.before = await listToolNames();
await listToolNames();
const abort = new AbortController();
const onprogress = ({ progress, total }) => {
  observed.progress = [progress, total];
  abort.abort();
};
await client.callTool({ name: "hang", arguments: {} }, undefined, { onprogress, signal: abort.signal }).catch(() => {});
observed.cancelled = await call("was_cancelled");
observed.elicited = await call("greet");
await call("change");
observed.after = await listToolNames();
observed.lists = await call("lists");
await client.close();
console.log(JSON.stringify(observed));
