"""An open-loop HTTP/1.1 client. Each request goes out on time, on a connection that is free."""

import re
import selectors
import socket
import ssl
import time
from dataclasses import dataclass

from tests.lab import PATIENCE


@dataclass
class Exchange:
    start: int
    received: bytes = b""

    @property
    def is_complete(self):
        head, blank, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"content-length: *(\d+)", head.lower())
        return bool(blank) and (len(body) >= int(length[1]) if length else body.endswith(b"0\r\n\r\n"))

    @property
    def is_kept(self):
        head = self.received.partition(b"\r\n\r\n")[0].lower()
        return head.startswith(b"http/1.1") and b"connection: close" not in head


def unverified():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def on_schedule(port, schedule, timeout=PATIENCE):
    """The latency of each (seconds, path). A request that is given up counts for as long as it was waited for."""
    selector, latencies, began = selectors.SelectSelector(), [], time.monotonic()
    idle, due = [], sorted(schedule, reverse=True)

    def finish(connection, exchange, is_kept):
        latencies.append(time.monotonic_ns() - exchange.start)
        selector.unregister(connection)
        idle.append(connection) if is_kept else connection.close()

    while due or selector.get_map():
        deadlines = [key.data.start / 1e9 + timeout for key in selector.get_map().values()]
        deadlines += [began + due[-1][0]] if due else []
        for key, _ in selector.select(max(min(deadlines) - time.monotonic(), 0)):
            key.data.received += (piece := key.fileobj.recv(1 << 20))
            assert piece, "the server hung up"
            if key.data.is_complete:
                assert key.data.received[9:12] == b"200", key.data.received[:300]
                finish(key.fileobj, key.data, key.data.is_kept)
        for key in list(selector.get_map().values()):
            if time.monotonic() > key.data.start / 1e9 + timeout:
                finish(key.fileobj, key.data, False)
        if due and began + due[-1][0] <= time.monotonic():
            connection = idle.pop() if idle else socket.create_connection(("127.0.0.1", port))
            selector.register(connection, selectors.EVENT_READ, Exchange(time.monotonic_ns()))
            connection.send(f"GET {due.pop()[1]} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    for connection in idle:
        connection.close()
    return latencies
