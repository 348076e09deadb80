"""Each shape starts its servers in two sibling cgroups, and returns the first. Capitals mark the limit."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests import servers
from tests.shapes import http2_client, http_client
from tests.shapes import services as run

GRPC = partial(http2_client.on_schedule, is_grpc=True)


@dataclass(frozen=True)
class Shape:
    start: Callable  # with the lab, the cgroup that gets the limit, and the other
    paths: tuple[str, ...]  # each request takes one of these
    clump: int  # the most that arrive together
    clumps_a_second: float
    use: float = 0.6  # what it uses with no limit, as a share of the limit that it gets
    has_timers: bool = False  # of its runtime's own
    piles_up: bool = False  # its requests also wait for one another's sleeps, which only a replay can count
    steady: tuple[str, int] | None = None  # another path, and its rate
    client: Callable = http_client.on_schedule

    def arrivals(self, seconds, seed, speed):
        chance = random.Random(seed)
        starts = [chance.uniform(0, seconds) for _ in range(round(speed * self.clumps_a_second * seconds))]
        times = [start + number / 500 for start in starts for number in range(chance.randint(1, self.clump))]
        path, rate = self.steady or ("", 0)
        others = [(chance.uniform(0, seconds), path) for _ in range(round(speed * rate * seconds))]
        return [(time, chance.choice(self.paths)) for time in times] + others


SHAPES = {
    "haproxy, then GUNICORN": Shape(
        lambda lab, limited, other: run.haproxy(lab, other, run.gunicorn(lab, limited, 2)), ("/?burn=3",), 10, 6
    ),
    "HAPROXY, then gunicorn": Shape(
        lambda lab, limited, other: run.haproxy(lab, limited, run.gunicorn(lab, other, 2)), ("/",), 12, 8
    ),
    "gunicorn, five calls to REDIS": Shape(
        lambda lab, limited, other: run.gunicorn(lab, other, 4, peer=servers.redis(lab, limited)), ("/?redis=5",), 8, 6
    ),
    "nginx, then PHP-FPM on a Unix socket": Shape(
        lambda lab, limited, other: run.front(lab, other, run.php_fpm(lab, limited)), ("/?burn=3",), 10, 6
    ),
    "HTTP.SERVER, a thread a connection": Shape(
        lambda lab, limited, _: run.http_server(lab, limited), ("/",), 1, 15, use=0.5
    ),
    "JVM, selector and pool, 20 ms sleep": Shape(lambda lab, limited, _: run.jvm(lab, limited), ("/",), 10, 7),
    "GO, CPU-bound handlers": Shape(lambda lab, limited, _: run.go(lab, limited), ("/?burn=3",), 10, 6),
    "GUNICORN, 12 workers, 5 ms of CPU and a 40 ms sleep": Shape(
        lambda lab, limited, _: run.gunicorn(lab, limited, 12), ("/?burn=5&sleep=40",), 12, 7, piles_up=True
    ),
    "UVICORN, asyncio.sleep beside CPU-bound handlers": Shape(
        lambda lab, limited, _: run.uvicorn(lab, limited), ("/?sleep=150", "/?burn=10"), 8, 6, 0.5, has_timers=True
    ),
    "GO, Sleep beside busy goroutines": Shape(
        lambda lab, limited, _: run.go(lab, limited, "-busy", 1), ("/?sleep=200",), 1, 20, 5, has_timers=True
    ),
    "gunicorn's threads, a pool of connections to POSTGRESQL": Shape(
        lambda lab, limited, other: run.gunicorn(lab, other, 1, 16, run.postgresql(lab, limited)),
        *(("/?query=20000",), 10, 6),
    ),
    "NODE, hashing in its thread pool": Shape(lambda lab, limited, _: run.node(lab, limited), ("/?hash=8000",), 10, 6),
    "nginx, busy with its own pages, then NODE": Shape(
        lambda lab, limited, other: run.front(
            lab, other, f"proxy_pass http://127.0.0.1:{run.node(lab, limited).port};"
        ),
        *(("/?burn=3",), 10, 6),
        steady=("/static", 500),
    ),
    "GRPCIO, a pool of threads on one channel": Shape(
        lambda lab, limited, _: run.grpcio(lab, limited), ("/?burn=3",), 10, 6, client=GRPC
    ),
    "haproxy, then GRPC-JS, HTTP/2 on both sides": Shape(
        lambda lab, limited, other: run.haproxy(lab, other, run.grpc_js(lab, limited), "proto h2"),
        *(("/?burn=3",), 10, 6),
        client=GRPC,
    ),
}
