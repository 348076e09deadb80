"""Which programs each feature needs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hooks:
    needed: tuple[str, ...]
    optional: tuple[str, ...] = ()


CORE = "scheduling"
# Each feature lists the ways to get it, best first.
TRACE_FEATURES = {
    CORE: [
        Hooks(
            ("sched_switch", "sched_waking", "sched_migrate_task", "sched_process_fork", "sched_process_exit"),
            ("task_rename",),
        )
    ],
    "throttle timers": [Hooks(("hrtimer_expire_entry", "hrtimer_expire_exit"))],
    "requests": [
        Hooks(("sk_data_ready", "sock_recv_length", "sock_send_length"), ("inet_sock_set_state",)),
        Hooks(
            ("sock_def_readable", "inet_recvmsg", "inet_sendmsg"),
            (
                *("inet6_recvmsg", "inet6_sendmsg", "inet_sendpage", "inet_sock_set_state"),
                *("unix_stream_recvmsg", "unix_stream_sendmsg", "unix_stream_sendpage"),
            ),
        ),
    ],
    "idle threads": [Hooks(("census",))],
}
Features = dict[str, list[Hooks]]
