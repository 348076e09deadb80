"""spinner.py THREADS SECONDS [BURN SLEEP]: on a line of input, uses CPU for a while, then says so and stays."""

import sys
import threading
import time

from server import burn

threads, seconds, *rhythm = map(float, sys.argv[1:])
go, done = threading.Event(), threading.Barrier(int(threads) + 1)


def spin():
    go.wait()
    finish = time.monotonic() + seconds
    while time.monotonic() < finish:
        burn(rhythm[0] if rhythm else 5)
        if rhythm:
            time.sleep(rhythm[1] / 1000)
    done.wait()
    threading.Event().wait()


for _ in range(int(threads)):
    threading.Thread(target=spin, daemon=True).start()
print("ready", flush=True)
sys.stdin.readline()
go.set()
done.wait()
print("done", flush=True)
sys.stdin.read()
