// The official TypeScript client. It reads a call a line, and writes its result. Where it needs its user, it writes
// {open: url}, and reads where their browser ended up.
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { createTaskSessionFromClient, resultFromTaskOutcome } from "@modelcontextprotocol/ext-tasks/client";

const { url, revision, token, redirectUrl, capabilities = {} } = JSON.parse(process.argv[2]);
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const read = async () => JSON.parse((await lines.next()).value ?? process.exit());
const write = (value) => console.log(JSON.stringify(value));
const info = { name: "test", version: "1" };
const headers = token ? { Authorization: `Bearer ${token}` } : {};

const saved = {};
const authProvider = redirectUrl && {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  redirectToAuthorization: (address) => write({ open: address }),
};
for (const name of authProvider ? ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"] : []) {
  authProvider[`save${name}`] = (value) => void (saved[name] = value);
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => saved[name];
}

async function elicit({ params }) {
  write({ open: params.url });
  await read();
  return { action: "accept" };
}

async function connect() {
  const mode = revision === "2026-07-28" ? { pin: revision } : "legacy";
  const client = new Client(info, { capabilities, versionNegotiation: { mode } });
  if (capabilities.elicitation) client.setRequestHandler("elicitation/create", elicit);
  const transport = new StreamableHTTPClientTransport(new URL(url), { authProvider, requestInit: { headers } });
  try {
    await client.connect(transport);
    return client;
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    await transport.finishAuth(new URL(await read()).searchParams);
    return connect();
  }
}

// The tasks package leaves sending to its host.
async function rawDispatch(request) {
  const routing = { "Mcp-Method": request.method, "Mcp-Name": request.params.name ?? request.params.taskId ?? "" };
  const json = { "Content-Type": "application/json", Accept: "application/json, text/event-stream" };
  const { result, error } = await fetch(url, {
    method: "POST",
    headers: { ...headers, ...json, ...routing, "MCP-Protocol-Version": revision },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, ...request }),
  }).then((response) => response.json());
  return error ? { kind: "error", error } : { kind: "result", result };
}

async function callAsTask(name, args) {
  const v2RequestFraming = { protocolVersion: revision, clientInfo: info, clientCapabilities: capabilities };
  const framing = revision === "2026-07-28" ? { rawDispatch, v2RequestFraming } : {};
  const session = createTaskSessionFromClient(client, { endpointId: "test", onInputRequest: elicit, ...framing });
  const execution = await session.callTool(name, args, { task: { preference: "prefer" } });
  const { outcome } = await execution.settle();
  await session.close();
  return { ...resultFromTaskOutcome(outcome), kind: execution.kind };
}

const client = await connect();
write({ revision: client.getNegotiatedProtocolVersion(), ...(await client.listTools()) });
for (;;) {
  const call = await read();
  write(await (capabilities.extensions || capabilities.tasks ? callAsTask(call.name, call.arguments) : client.callTool(call)));
}
