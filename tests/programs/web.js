// The query says what to do, in order: /?flush=1&burn=320. Times are in milliseconds.
const crypto = require("crypto");
const { promisify } = require("util");
const cpuUsed = () => Object.values(process.cpuUsage()).reduce((sum, each) => sum + each) / 1000;

const actions = {
  burn(amount) {
    for (const until = cpuUsed() + amount; cpuUsed() < until; );
  },
  sleep: promisify(setTimeout),
  hash: (rounds) => promisify(crypto.pbkdf2)("secret", "salt", rounds, 32, "sha256"), // in libuv's pool
  flush: (_, response) => response.flushHeaders(),
  write: (bytes, response) => response.write("x".repeat(bytes)),
  upload: (_, response, request) => new Promise((done) => request.resume().on("end", done)),
};

const server = require("http").createServer({ keepAliveTimeout: 60000 }, async (request, response) => {
  for (const [action, amount] of new URL(request.url, "http://localhost").searchParams)
    await actions[action](Number(amount), response, request);
  response.end("done");
});
// A WebSocket that is pinged three times. It ignores the pongs, and answers anything else.
server.on("upgrade", (_, socket) => {
  let pings = 3;
  const ping = () => pings-- > 0 && setTimeout(() => socket.write(Buffer.from([0x89, 0])), 300);
  socket.setNoDelay().write("HTTP/1.1 101 Switching Protocols\r\n\r\n", ping);
  socket.on("data", (data) => (data.length > 6 ? socket.write("\x81\x02ok", "latin1") : ping()));
});
server.listen(0, "127.0.0.1", 1024, () => console.log(server.address().port));
