"""An open-loop HTTP/2 and gRPC client on one connection. It reads no headers, and keeps its bodies small."""

import select
import socket
import ssl
import struct
import time
from contextlib import suppress
from itertools import count

from tests.lab import PATIENCE
from tests.shapes.http_client import unverified

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS, INITIAL_WINDOW, CANCEL, WIDE_OPEN = 4, 4, 8, 1 << 30
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
GRPC = {"content-type": "application/grpc", "te": "trailers"}


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def literal(fields):
    """Not indexed and not compressed (RFC 7541), for values of under 127 bytes."""
    return b"".join(b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in each) for each in fields.items())


class Connection:
    def __init__(self, port, is_grpc=False, offers=None, headers=None):
        """`offers` turns TLS on. The port may be the path of a Unix socket."""
        self.socket = socket.socket(socket.AF_INET if isinstance(port, int) else socket.AF_UNIX)
        self.socket.connect(("127.0.0.1", port) if isinstance(port, int) else port)
        if isinstance(port, int):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if offers:
            (context := unverified()).set_alpn_protocols(offers)
            self.socket = context.wrap_socket(self.socket)
        self._is_grpc, self._numbers, self._received = is_grpc, count(1, 2), b""
        self._headers = {":scheme": "https" if offers else "http", ":authority": "localhost"}
        self._headers |= (GRPC if is_grpc else {"accept-encoding": "gzip"}) | (headers or {})
        self.began, self.latencies, self.pongs = {}, [], 0
        settings = frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW, WIDE_OPEN))
        self.socket.sendall(PREFACE + settings + frame(WINDOW_UPDATE, 0, 0, WIDE_OPEN.to_bytes(4)))
        self.ping()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def request(self, path, method="Do"):
        """Its number and its bytes. For gRPC, the path is the message."""
        stream = next(self._numbers)
        self.began[stream] = time.monotonic_ns()
        if not self._is_grpc:
            fields = literal({":method": "GET", ":path": path} | self._headers)
            return stream, frame(HEADERS, END_HEADERS | END_STREAM, stream, fields)
        fields = literal({":method": "POST", ":path": f"/web/{method}"} | self._headers)
        message = struct.pack(">BI", 0, len(path)) + path.encode()
        return stream, frame(HEADERS, END_HEADERS, stream, fields) + frame(DATA, END_STREAM, stream, message)

    def ask(self, path, method="Do"):
        stream, data = self.request(path, method)
        self.socket.sendall(data)
        return stream

    def cancel(self, stream):
        """Returns for how long it was waited for."""
        self.socket.sendall(frame(RESET, 0, stream, CANCEL.to_bytes(4)))
        return time.monotonic_ns() - self.began.pop(stream)

    def ping(self):
        self.socket.sendall(frame(PING, 0, 0, bytes(8)))
        answered = self.pongs + 1
        while self.pongs < answered:
            assert self.listen(PATIENCE)

    def _take(self, kind, flags, stream, payload):
        assert kind != GOAWAY and not (kind == RESET and stream in self.began), payload
        if kind in (SETTINGS, PING) and not flags & ACK:
            self.socket.sendall(frame(kind, ACK, 0, payload * (kind == PING)))
        self.pongs += kind == PING and flags & ACK
        if kind in (DATA, HEADERS) and flags & END_STREAM and stream in self.began:
            self.latencies.append(time.monotonic_ns() - self.began.pop(stream))

    def listen(self, seconds):
        """Whether anything came."""
        if not select.select([self.socket], [], [], max(seconds, 0))[0]:
            return False
        self.socket.setblocking(False)
        with suppress(ssl.SSLWantReadError):  # a session ticket
            self._received += (piece := self.socket.recv(1 << 20))
            assert piece, "the server hung up"
        self.socket.setblocking(True)
        while len(self._received) >= (size := 9 + int.from_bytes(self._received[:3])):
            self._take(*struct.unpack_from(">BBI", self._received, 3), self._received[9:size])
            self._received = self._received[size:]
        return True

    def wait(self, seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.listen(until - time.monotonic())

    def on_schedule(self, schedule):
        """The latency of each (seconds, path)."""
        self.latencies, began = [], time.monotonic()
        for seconds, path in sorted(schedule):
            self.wait(began + seconds - time.monotonic())
            self.ask(path)
        while len(self.latencies) < len(schedule):
            assert self.listen(PATIENCE), "the server stopped answering"
        return self.latencies


def on_schedule(port, schedule, **options):
    with Connection(port, **options) as connection:
        return connection.on_schedule(schedule)
