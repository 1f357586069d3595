// Print what a server lists, as the TypeScript SDK's client sees it. Arguments: a URL, or a command.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const LISTS = [
  ["tools", "tools", "listTools"],
  ["prompts", "prompts", "listPrompts"],
  ["resources", "resources", "listResources"],
  ["resourceTemplates", "resources", "listResourceTemplates"],
];

async function main(target, ...args) {
  const client = new Client({ name: "lister", version: "1" }, { capabilities: { sampling: {}, elicitation: {} } });
  const transport = target.startsWith("http://")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args, env: process.env });
  await client.connect(transport);
  const found = { server: client.getServerVersion(), instructions: client.getInstructions() };
  for (const [field, capability, method] of LISTS) {
    if (client.getServerCapabilities()[capability]) {
      found[field] = await client[method]().then((page) => page[field], (error) => error.code);
    }
  }
  await client.close();
  console.log(JSON.stringify(found));
}

main(...process.argv.slice(2));
