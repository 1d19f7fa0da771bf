// Runs RPUSH for tests/tests/clients/libraries.rs, through node-redis with default settings: PORT.

const readline = require("node:readline");
const { createCluster } = require("redis");

async function main(port) {
  const cluster = createCluster({ rootNodes: [{ url: `redis://127.0.0.1:${port}` }] });
  // Without a listener, a broken connection ends the process.
  cluster.on("error", () => {});
  await cluster.connect();
  for await (const request of readline.createInterface({ input: process.stdin })) {
    const [key, number] = request.split(" ");
    console.log(await cluster.rPush(key, number).then(String, String));
  }
  process.exit();
}

main(process.argv[2]);
