"""Each request says what to do: 'burn 1.5' or 'sleep 20' in milliseconds, or 'lock', 'store' or 'scan' and a file."""

import argparse
import contextlib
import fcntl
import hashlib
import os
import queue
import selectors
import socket
import tempfile
import threading
import time
from functools import cache

MPTCP = 262  # portable builds of Python have no name for it
BLOCK = bytes(20_000)  # hashing this releases the GIL, so threads really run in parallel


def burn(milliseconds):
    finish = time.thread_time() + milliseconds / 1000
    while time.thread_time() < finish:
        hashlib.sha1(BLOCK)


def use_file(action, path):
    with open(path, "wb", buffering=0) as file:  # noqa: PTH123
        if action == b"lock":
            fcntl.flock(file, fcntl.LOCK_EX)
        else:
            file.write(bytes(4 << 20))
            os.fdatasync(file.fileno())


def family_of(host):
    return socket.AF_UNIX if host.startswith("/") else socket.AF_INET6 if ":" in host else socket.AF_INET


@cache
def upstream():
    host, port = OPTIONS.upstream
    connection = socket.socket(family_of(host))
    connection.connect((host, int(port)) if int(port) else host)
    return connection


def handle(request):
    if OPTIONS.upstream:
        upstream().sendall(request)
        return upstream().recv(256)
    words = request.split()
    for action, amount in zip(words[::2], words[1::2], strict=False):
        if action == b"burn":
            burn(float(amount))
        elif action == b"sleep":
            time.sleep(float(amount) / 1000)
        elif action in (b"lock", b"store"):
            use_file(action, amount)
        elif action == b"scan":
            with open(amount, "rb", buffering=0) as file:  # noqa: PTH123
                while file.read(1 << 18):
                    pass
    return b"" if b"ignore" in words else b"done\n"


def receive(connection):
    if not OPTIONS.splice:
        return connection.recv(256)
    taken, given = os.pipe()
    with open(taken, "rb") as pipe:  # noqa: PTH123
        os.splice(connection.fileno(), given, 256)
        os.close(given)
        return pipe.read()


@cache
def file_with(reply):
    """Made once, since under emulation that takes milliseconds."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    file.write(reply)
    return file


def answer(connection, request):
    reply = handle(request)
    if not OPTIONS.sendfile:
        connection.sendall(reply)
        return
    os.sendfile(connection.fileno(), file_with(reply).fileno(), 0, len(reply))


def event_loop(listener, dispatch=answer):
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
                continue
            with contextlib.suppress(ConnectionError):
                if request := key.fileobj.recv(256):
                    dispatch(key.fileobj, request)
                    continue
            selector.unregister(key.fileobj)
            key.fileobj.close()


def start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def consume(jobs, work):
    while True:
        work(*jobs.get())


def thread_pool(listener):
    jobs = queue.SimpleQueue()
    for _ in range(OPTIONS.workers):
        start(consume, jobs, answer)
    event_loop(listener, lambda *job: jobs.put(job))


def relay(listener):
    """One thread reads, a second works and a third writes."""
    jobs, replies = queue.SimpleQueue(), queue.SimpleQueue()
    start(consume, jobs, lambda connection, request: replies.put((connection, handle(request))))
    start(consume, replies, lambda connection, reply: connection.sendall(reply))
    event_loop(listener, lambda *job: jobs.put(job))


def converse(connection):
    with connection, contextlib.suppress(ConnectionError):
        while request := receive(connection):
            answer(connection, request)


def thread_each(listener):
    while True:
        start(converse, listener.accept()[0])


def process_pool(listener):
    """Each worker takes one connection at a time."""
    for _ in range(OPTIONS.workers - 1):
        if not os.fork():
            break
    while True:
        converse(listener.accept()[0])


def pusher(listener):
    connection = listener.accept()[0]
    connection.recv(256)
    for _ in range(10):
        connection.sendall(b"event\n")
        time.sleep(0.05)
    converse(connection)


def greeter(listener):
    while True:
        connection = listener.accept()[0]
        burn(25)
        connection.sendall(b"hello\n")
        converse(connection)


def datagrams(listener):
    while True:
        request, peer = listener.recvfrom(256)
        if reply := handle(request):
            listener.sendto(reply, peer)


def background(milliseconds, every):
    while True:
        burn(milliseconds)
        time.sleep(every / 1000)


KINDS = {
    each.__name__: each
    for each in (event_loop, thread_pool, relay, thread_each, process_pool, pusher, greeter, datagrams)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--backlog", type=int, default=512)
    parser.add_argument("--background", type=float, nargs=2, metavar=("BURN", "SLEEP"))
    parser.add_argument("--upstream", nargs=2, metavar=("HOST", "PORT"))
    for flag in ("--mptcp", "--splice", "--sendfile", "--defer"):
        parser.add_argument(flag, action="store_true")
    OPTIONS = parser.parse_args()
    is_unix = OPTIONS.host.startswith("/")
    listening = socket.socket(
        family_of(OPTIONS.host),
        socket.SOCK_DGRAM if OPTIONS.kind == "datagrams" else socket.SOCK_STREAM,
        MPTCP if OPTIONS.mptcp else 0,
    )
    listening.bind(OPTIONS.host if is_unix else (OPTIONS.host, OPTIONS.port))
    if OPTIONS.kind != "datagrams":
        listening.listen(OPTIONS.backlog)
    if OPTIONS.defer:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 30)
    if OPTIONS.background:
        start(background, *OPTIONS.background)
    print(0 if is_unix else listening.getsockname()[1], flush=True)
    KINDS[OPTIONS.kind](listening)
