"""Which programs each feature needs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hooks:
    needed: tuple[str, ...]
    optional: tuple[str, ...] = ()


Features = dict[str, list[Hooks]]  # each lists the ways to get it, best first
CORE, REQUESTS, SENDFILE, UNTIMED_PORTS = "scheduling", "requests", "responses by sendfile", "untimed ports"
HANDSHAKES, WAITING_DATA = "handshakes, goodbyes and HTTP/2", "requests on ports that the target has yet to read from"
_TIMERS = ("hrtimer_expire_entry", "hrtimer_expire_exit")
_SCHEDULER = ("sched_switch", "sched_waking", "sched_migrate_task", "sched_process_fork", "sched_process_exit")
_RARE_EVENTS = ("task_rename", "cgroup_rmdir")
_SOCKET_TRACEPOINTS = Hooks(("sk_data_ready", "sock_recv_length", "sock_send_length"), ("inet_sock_set_state",))
_INET_CALLS = ("inet_recvmsg", "inet_sendmsg")
_OTHER_CALLS = ("inet6_recvmsg", "inet6_sendmsg", "unix_stream_recvmsg", "unix_stream_sendmsg")
_PAGE_CALLS = ("inet_sendpage", "unix_stream_sendpage")  # a kernel without these has no need of them

TRACE_FEATURES: Features = {
    CORE: [Hooks(_SCHEDULER, _RARE_EVENTS)],
    "throttle timers": [Hooks(_TIMERS)],
    REQUESTS: [
        _SOCKET_TRACEPOINTS,
        Hooks(("sock_def_readable", *_INET_CALLS), (*_OTHER_CALLS, "inet_sock_set_state")),
    ],
    SENDFILE: [Hooks((), _PAGE_CALLS)],
    WAITING_DATA: [Hooks(("open_files",))],
    UNTIMED_PORTS: [Hooks(("tcp_rcv_space_adjust",))],
    "idle threads": [Hooks(("census",))],
}
TOP_FEATURES: Features = {
    CORE: [Hooks(("sched_switch", "sched_migrate_task", "hrtimer_expire_entry"), ("cgroup_attach_task",))],
    "idle threads": [Hooks(("census",))],
}


def _around(calls: tuple[str, ...]) -> dict[str, str]:
    after = {f"{call}%return": "after_read" if "recv" in call else "after_send" for call in calls}
    return dict.fromkeys(calls, "before_socket_call") | after


_THROTTLE_KPROBES = {
    "throttle_cfs_rq": "before_walk",
    "unthrottle_cfs_rq": "before_walk",
    "tg_throttle_down": "before_throttle_down",
    "tg_unthrottle_up": "before_unthrottle_up",
    "unthrottle_cfs_rq%return": "after_unthrottle",
}
# Where BCC attaches which program of bpf/bcc/tracer.c. Every other hook is a tracepoint.
KPROBES = (
    _THROTTLE_KPROBES
    | _around(_INET_CALLS + _OTHER_CALLS + _PAGE_CALLS)
    | {"sock_def_readable": "before_readable", "proc_tid_stat": "before_stat"}
)
BCC_FEATURES: Features = {
    CORE: [Hooks((*_THROTTLE_KPROBES, *_SCHEDULER), (*_RARE_EVENTS, *_TIMERS))],
    REQUESTS: [
        _SOCKET_TRACEPOINTS,
        Hooks(("sock_def_readable", *_around(_INET_CALLS)), (*_around(_OTHER_CALLS), "inet_sock_set_state")),
    ],
    SENDFILE: [Hooks((), tuple(_around(_PAGE_CALLS)))],
    "idle threads": [Hooks(("proc_tid_stat",))],
}
