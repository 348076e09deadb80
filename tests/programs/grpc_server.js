// An @grpc/grpc-js server. A request's bytes say what to do, as web.js's query does. A directory of keys turns TLS on.
const { readFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const grpc = require("@grpc/grpc-js");

const cpuUsed = () => Object.values(process.threadCpuUsage()).reduce((sum, each) => sum + each) / 1000;
const same = (bytes) => bytes;

async function handle({ request }, answer) {
  const asked = new URLSearchParams(request.toString().split("\0")[0].replace("/?", ""));
  for (const until = cpuUsed() + Number(asked.get("burn")); cpuUsed() < until; );
  if (asked.has("sleep")) await sleep(Number(asked.get("sleep")));
  answer(null, Buffer.alloc(Number(asked.get("write") ?? 4)));
}

function credentials(directory) {
  if (!directory) return grpc.ServerCredentials.createInsecure();
  const [private_key, cert_chain] = ["key", "cert"].map((name) => readFileSync(`${directory}/${name}.pem`));
  return grpc.ServerCredentials.createSsl(null, [{ private_key, cert_chain }]);
}

const server = new grpc.Server();
server.register("/web/Do", handle, same, same, "unary");
server.bindAsync("127.0.0.1:0", credentials(process.argv[2]), (_, port) => console.log(port));
