"""A web application for gunicorn and uvicorn. The query says what to do: /?burn=5&sleep=40, in milliseconds."""

import asyncio
import os
import queue
import socket
import time
from functools import cache
from urllib.parse import parse_qsl

SCRIPT = b'EVAL "local n = 0 for i = 1, 60000 do n = n + i end return 1" 0\r\n'
POOL_SIZE = 3


def burn(milliseconds):
    finish = time.thread_time() + milliseconds / 1000
    while time.thread_time() < finish:
        sum(range(1000))


@cache
def redis():
    return socket.create_connection(("127.0.0.1", int(os.environ["PEER_PORT"])))


def call_redis(count):
    for _ in range(int(count)):
        redis().sendall(SCRIPT)
        assert redis().recv(64) == b":1\r\n"


@cache
def pool():
    import psycopg

    connections = queue.SimpleQueue()
    for _ in range(POOL_SIZE):
        connections.put(psycopg.connect(f"host=127.0.0.1 port={os.environ['PEER_PORT']} user=bench dbname=postgres"))
    return connections


def query(rows):
    connection = pool().get()
    with connection.transaction():
        connection.execute("select count(*) from generate_series(1, %s)", [int(rows)]).fetchone()
    pool().put(connection)


ACTIONS = {"burn": burn, "sleep": lambda amount: time.sleep(amount / 1000), "redis": call_redis, "query": query}


def wsgi(environ, start_response):
    for action, amount in parse_qsl(environ["QUERY_STRING"]):
        ACTIONS[action](float(amount))
    start_response("200 OK", [("Content-Length", "4")])
    return [b"done"]


async def asgi(scope, receive, send):
    for action, amount in parse_qsl(scope["query_string"].decode()):
        await asyncio.sleep(float(amount) / 1000) if action == "sleep" else burn(float(amount))
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"4")]})
    await send({"type": "http.response.body", "body": b"done"})
