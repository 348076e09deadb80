"""Load for tests/programs/server.py. Each function returns the client's own (start, latency) pairs."""

import random
import selectors
import socket
import time

PATIENCE = 60


def connect(address, kind=socket.SOCK_STREAM, protocol=0):
    """An address with port 0 is a Unix socket's path."""
    host, port = address
    family = socket.AF_UNIX if not port else socket.AF_INET6 if ":" in host else socket.AF_INET
    connection = socket.socket(family, kind, protocol)
    connection.settimeout(PATIENCE)
    connection.connect(address if port else host)
    return connection


def converse(connection, requests):
    timings = []
    for request in requests:
        start = time.monotonic_ns()
        connection.send(request.encode())
        assert connection.recv(256)
        timings.append((start, time.monotonic_ns() - start))
    return timings


def back_to_back(address, requests, kind=socket.SOCK_STREAM, protocol=0):
    with connect(address, kind, protocol) as connection:
        return converse(connection, requests)


def on_schedule(address, schedule, keep_alive=True):
    """Open loop: each (seconds, request) goes out on time, on a connection that is free."""
    selector, timings, began = selectors.SelectSelector(), [], time.monotonic()
    idle, due = [], list(reversed(schedule))
    while due or selector.get_map():
        events = selector.select(max(began + due[-1][0] - time.monotonic(), 0) if due else PATIENCE)
        assert events or due, "the server stopped answering"
        for key, _ in events:
            assert key.fileobj.recv(256)
            timings.append((key.data, time.monotonic_ns() - key.data))
            selector.unregister(key.fileobj)
            idle.append(key.fileobj) if keep_alive else key.fileobj.close()
        if due and began + due[-1][0] <= time.monotonic():
            connection = idle.pop() if idle else connect(address)
            selector.register(connection, selectors.EVENT_READ, time.monotonic_ns())
            connection.send(due.pop()[1].encode())
    for connection in idle:
        connection.close()
    return sorted(timings)


def clumps(request, size, count, every=1.0):
    return [(number * every, request) for number in range(count) for _ in range(size)]


def steady(request, rate, seconds):
    return [(number / rate, request) for number in range(round(rate * seconds))]


def poisson(request, rate, seconds, seed=1):
    chance = random.Random(seed)
    return sorted((chance.uniform(0, seconds), request) for _ in range(round(rate * seconds)))
