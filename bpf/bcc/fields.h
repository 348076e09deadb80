/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What compat/fields.h provides, without the scheduler's private structs. */
#pragma once

INLINE u32 group_id(struct cgroup_subsys_state *css)
{
	u32 low_half = 0;

	bpf_probe_read_kernel(&low_half, sizeof(low_half), &PEEK(PEEK(css, cgroup), kn)->id);
	return low_half;
}

INLINE bool is_runnable(struct task_struct *task)
{
#ifdef HAS_SCHED_DELAYED /* 152e11f6df29 ("sched/fair: Implement delayed dequeue"), 6.12 */
	if (PEEK(task, se.sched_delayed))
		return false;
#endif
	return PEEK(task, on_rq);
}

/* schedstat runs on the queues' clock, which cannot be read, so the probes time waits themselves. */
#define queue_clock(task) bpf_ktime_get_ns()
#define BOOKED_DELAY(read, task) 0
#define will_time_next_wait(task) false
#define uncharged_time(task) 0
#define running_since(task) 0
#define total_delay(task, clock) 0

/* The loader copies them from cgroupfs. */
INLINE void read_limits(struct cgroup_subsys_state *css, struct limits *limits)
{
	u32 id = group_id(css);
	struct limits *known = LOOKUP(limits_of, &id);

	if (known)
		*limits = *known;
}

#define watch_timers(css, id)

/* These need a helper that takes BTF, or bit fields. */
#define is_outside_system_call() false
#define is_frozen(task) false
#define waits_for_disk(task) false
#define lacks_memory(task) PEEK(task, reclaim_state)

#define NAMES_OUTSIDERS false /* with everything inlined, that would double the time to compile */

/* A bit field has no address, so it is read from a copy. */
INLINE u8 socket_locks(struct sock *sk)
{
	struct sock *copy = (void *)ONLY_ENTRY(socket_copies);

	return copy && !bpf_probe_read_kernel(copy, sizeof(struct socket_copy), sk) ? copy->sk_userlocks : 0;
}

#define socket_drops(sk) ((u32)PEEK(sk, sk_drops.counter))
#define SOCKET_LOCKS(sk) socket_locks(sk)
#define PEEK_SOCKET_LOCKS(sk) socket_locks(sk)
#define UNIX_PATH(address) ((address)->name[0].sun_path)
#define network_card_of(sk) 0
#define AS_TCP(sk) ((struct tcp_sock *)(sk))
#define HAS_UNIX_SOCKETS true
#define HAS_IPV6 true
/* MPTCP's structs are private too. */
#define is_mptcp_server(sk) false
#define only_subflow(sk) ((struct tcp_sock *)NULL)
#define MPTCP_COUNT(sk, field) 0
#define mptcp_readers_queue(sk) 0
#define policy_of(task) PEEK(task, policy)
#define ROOT_CSS(task, group) PEEK(PEEK(task, cgroups), subsys[cpu_cgrp_id])
#define QUEUED_ON(task) queued_on(task)
#define LOAD_COMM(words, task) bpf_probe_read_kernel(words, sizeof(words), &(task)->comm)

/* bcf9033e5449 ("sched: move CPU field back into thread_info if THREAD_INFO_IN_TASK=y"), 5.16. */
INLINE u32 queued_on(struct task_struct *task)
{
#ifdef HAS_TASK_CPU
	return PEEK(task, cpu);
#else
	return PEEK(task, thread_info.cpu);
#endif
}
