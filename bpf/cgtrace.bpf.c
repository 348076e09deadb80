/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The entry points of the precompiled build. tracer/capture/hooks.py chooses among them. */
#include "compat/core.h"
#include "compat/kernel.h"
#include "records.h"
#include "common.h"
#include "maps.h"
#include "compat/fields.h"
#include "compat/tasks.h"
#include "emit.h"
#include "sched/threads.h"
#include "sched/throttles.h"
#include "sched/scheduler.h"
#include "sched/wakers.h"
#include "net/table.h"
#include "net/kinds.h"
#include "net/tiers.h"
#include "net/conversation.h"
#include "net/buffers.h"
#include "net/frames.h"
#include "net/tls.h"
#include "net/messages.h"
#include "net/calls.h"
#include "net/arrivals.h"
#include "net/sockets.h"
#include "net/connections.h"
#include "net/backlog.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define ARG(n) ((void *)ctx[n])
#define TRACEPOINT(name, handler) \
	SEC("tp_btf/" #name) int name(u64 *ctx) { return handler; }

TRACEPOINT(sched_switch, on_switch(ctx, ARG(1), ARG(2)))
TRACEPOINT(sched_waking, on_waking(ctx, ARG(0)))
TRACEPOINT(sched_migrate_task, on_migrate(ctx, ARG(0), ctx[1]))
TRACEPOINT(sched_process_fork, on_fork(ctx, ARG(0), ARG(1)))
TRACEPOINT(sched_process_exit, on_exit(ctx, ARG(0)))
TRACEPOINT(task_rename, on_rename(ctx, ARG(0), ARG(1)))
TRACEPOINT(cgroup_rmdir, on_cgroup_removed(ctx, ARG(0)))
TRACEPOINT(hrtimer_expire_entry, (mark_timer(true), on_timer_entry(ctx, ctx[0])))
TRACEPOINT(hrtimer_expire_exit, (mark_timer(false), on_timer_exit(ctx, ctx[0])))
TRACEPOINT(sk_data_ready, on_data_ready(ctx, ARG(0)))
TRACEPOINT(sock_recv_length, on_read(ctx, ARG(0), ctx[1], ctx[2]))
TRACEPOINT(sock_send_length, on_send(ctx, ARG(0), ctx[1], false))
TRACEPOINT(tcp_rcv_space_adjust, on_tcp_data_taken(ctx, ARG(0)))
TRACEPOINT(inet_sock_set_state, on_state_change(ctx, ARG(0), ctx[2]))

SEC("iter/task") int census(struct bpf_iter__task *ctx)
{
	struct task_struct *task = LOAD(ctx, task);

	return task ? on_census(ctx, task) : 0;
}

SEC("iter/task_file") int open_files(struct bpf_iter__task_file *ctx)
{
	struct task_struct *task = LOAD(ctx, task);
	struct file *file = LOAD(ctx, file);

	return task && file ? on_open_file(task, file) : 0;
}

/*
 * Sockets have tracepoints since 40e0b0908142 ("net/sock: Introduce trace_sk_data_ready()") and
 * 6e6eda44b939 ("sock: add tracepoint for send recv length"), 6.3. Before that, these functions
 * serve. They are called through pointers, so they are never inlined.
 */
#define SOCK_OF(n) LOAD((struct socket *)ctx[n], sk)
#define AFTER_READ(name) \
	SEC("fexit/" #name) int name(u64 *ctx) { return on_read(ctx, SOCK_OF(0), ctx[4], ctx[3]); }
#define AFTER_SEND(name, result) \
	SEC("fexit/" #name) int name(u64 *ctx) { return on_send(ctx, SOCK_OF(0), ctx[result], true); }

SEC("fentry/sock_def_readable") int sock_def_readable(u64 *ctx)
{
	return on_data_ready(ctx, ARG(0));
}

AFTER_READ(inet_recvmsg)
AFTER_READ(inet6_recvmsg)
AFTER_READ(unix_stream_recvmsg)
AFTER_SEND(inet_sendmsg, 3)
AFTER_SEND(inet6_sendmsg, 3)
AFTER_SEND(unix_stream_sendmsg, 3)

/*
 * sendfile() and splice() go past all of the above until
 * dc97391e6610 ("sock: Remove ->sendpage*() in favour of sendmsg(MSG_SPLICE_PAGES)"), 6.5.
 */
AFTER_SEND(inet_sendpage, 5)
AFTER_SEND(unix_stream_sendpage, 5)
