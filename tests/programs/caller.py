"""caller.py HOST PORT PROTOCOL COUNT: on a line of input, makes calls on one connection, then says so and stays."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import client

host, (port, protocol, count) = sys.argv[1], map(int, sys.argv[2:])
print("ready", flush=True)
sys.stdin.readline()
client.back_to_back((host, port), ["sleep 2"] * count, protocol=protocol)
print("done", flush=True)
sys.stdin.read()
