"""The demo's server and client. Run as a script, with nothing but the standard library."""

import selectors
import socket
import sys
import time

CLUMP, CLUMPS, CPU_SECONDS = 50, 5, 0.001


def serve() -> None:
    """Ends when its standard input closes, so that it cannot outlive the demo."""
    listener, selector = socket.create_server(("127.0.0.1", 0), backlog=CLUMP), selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    selector.register(sys.stdin, selectors.EVENT_READ)
    print(listener.getsockname()[1], flush=True)
    while True:
        for key, _ in selector.select():
            if not isinstance(ready := key.fileobj, socket.socket):
                return
            if ready is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ)
            elif ready.recv(64):
                finish = time.thread_time() + CPU_SECONDS
                while time.thread_time() < finish:
                    pass
                ready.send(b"done")
            else:
                selector.unregister(ready)


def load(port: int) -> None:
    connections = [socket.create_connection(("127.0.0.1", port), timeout=5) for _ in range(CLUMP)]
    for _ in range(CLUMPS):
        next_clump = time.monotonic() + 1.03  # drifts through the period's phases
        for connection in connections:
            connection.send(b"work")
        for connection in connections:
            connection.recv(64)
        time.sleep(max(next_clump - time.monotonic(), 0))


if __name__ == "__main__":
    load(int(sys.argv[1])) if sys.argv[1:] else serve()
