"""A grpcio server. A request's bytes say what to do, as web.py's query does. Watch sends until it is cancelled."""

import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import grpc


def do(request, _):
    asked = dict(parse_qsl(request.partition(b"\0")[0].decode().removeprefix("/?")))
    until = time.thread_time() + float(asked.get("burn", 0)) / 1000
    while time.thread_time() < until:
        pass
    time.sleep(float(asked.get("sleep", 0)) / 1000)
    return asked.get("echo", "").encode() + bytes(int(asked.get("write", 4)))


def watch(request, context):
    while context.is_active():
        yield do(request, context)


methods = {"Do": grpc.unary_unary_rpc_method_handler(do), "Watch": grpc.unary_stream_rpc_method_handler(watch)}
server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler("web", methods)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(port, flush=True)
server.wait_for_termination()
