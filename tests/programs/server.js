// Burns a millisecond for each request.
const server = require("http").createServer((request, response) => {
  const finish = process.hrtime.bigint() + 1000000n;
  while (process.hrtime.bigint() < finish);
  response.end("done\n");
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
