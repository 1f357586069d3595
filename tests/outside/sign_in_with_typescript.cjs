// The TypeScript SDK's client, which is told nothing but a URL. For each line of input it calls `echo`, and prints
// `result TEXT` or `error MESSAGE`. When it needs a person, it first prints `open LINK`.
const { createServer } = require("node:http");
const { createInterface } = require("node:readline");
const { once } = require("node:events");

const [url, sdk] = process.argv.slice(2);
const isFirstVersion = sdk.endsWith("/sdk");
const parts = isFirstVersion ? ["/client/index.js", "/client/auth.js", "/client/streamableHttp.js"] : [""];
const { Client, UnauthorizedError, StreamableHTTPClientTransport } = Object.assign({}, ...parts.map((part) => require(sdk + part)));

async function main() {
  const listener = createServer((request, response) => {
    const query = new URL(request.url, "http://127.0.0.1").searchParams;
    if (query.has("code")) listener.emit("code", isFirstVersion ? query.get("code") : query);
    response.end("You can close this tab.");
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
  const kept = {};
  const authProvider = {
    redirectUrl,
    clientMetadata: { client_name: "TypeScript host", redirect_uris: [redirectUrl] },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => void (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
    invalidateCredentials: () => void delete kept.tokens,
    redirectToAuthorization(link) {
      kept.code = once(listener, "code");
      console.log(`open ${link}`);
    },
  };

  async function call(text) {
    const client = new Client({ name: "host", version: "1" });
    const transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
    try {
      await client.connect(transport);
      return (await client.callTool({ name: "echo", arguments: { text } })).content[0].text;
    } catch (error) {
      if (!(error instanceof UnauthorizedError)) throw error;
      await new StreamableHTTPClientTransport(new URL(url), { authProvider }).finishAuth((await kept.code)[0]);
      return await call(text);
    } finally {
      await client.close();
    }
  }

  for await (const text of createInterface(process.stdin)) {
    console.log(await call(text).then((said) => `result ${said}`, (error) => `error ${JSON.stringify(error.message)}`));
  }
}

main();
