/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads that differ between kernels, or that only BTF makes possible. Each cites the commit that made it differ. */
#pragma once

/*
 * 677ea015f231 ("sched: add throttled time stat for throttled children"), 6.6. With
 * 79462e8c879a ("sched: don't account throttle time for empty groups"), those kernels
 * also start a throttle's clock only once it holds a task.
 */
#define HAS_TOTAL HAS(struct cfs_rq, throttled_clock_self_time)

/* 64eaf50731ac ("sched/fair: Fix cfs_rq_clock_pelt() for throttled cfs_rq"), 5.19 and stable kernels. */
#define HAS_ROUGH_TOTAL (!HAS_TOTAL && HAS(struct cfs_rq, throttled_clock_pelt_time))

/* 67c0496e87d1 ("kernfs: convert kernfs_node->id from union kernfs_node_id to u64"), 5.5. */
#define INODE_OF(read, node)                                                                  \
	(HAS(struct kernfs_node, id) ? (u32)read((struct kernfs_node *)(node), id) :          \
				       read((struct kernfs_node___with_union *)(node), id.ino))

INLINE u32 group_id(struct cgroup_subsys_state *css)
{
	struct kernfs_node *node = PEEK(PEEK(css, cgroup), kn);

	return INODE_OF(PEEK, node);
}

/* The same without helper calls. An autogroup has no cgroup and counts as the root. */
INLINE u32 running_group_id(struct task_struct *task)
{
	struct task_group *group = LOAD(task, sched_task_group);

	return INODE_OF(LOAD, LOAD(LOAD(group, css.cgroup), kn)) ?:
		       INODE_OF(LOAD, LOAD(LOAD(LOAD(group, parent), css.cgroup), kn));
}

/* A sleeper can stay on its queue for a while: 152e11f6df29 ("sched/fair: Implement delayed dequeue"), 6.12. */
INLINE bool is_delayed(struct task_struct *task)
{
	return HAS(struct sched_entity, sched_delayed) && LOAD(task, se.sched_delayed);
}

INLINE bool is_runnable(struct task_struct *task)
{
	/* So can one that waits for a mutex: 4c2a20413d7f ("sched: Add is_blocked task flag"), 7.2. */
	if (HAS(struct task_struct, is_blocked) && LOAD(task, is_blocked))
		return false;
	return !is_delayed(task) && LOAD(task, on_rq);
}

/* Only the fair class obeys CPU limits, and only it is told when a task changes group. */
#define IS_FAIR(read, task) (read(read(task, sched_class), task_change_group) != NULL)

/* The policy in force. A sched_ext scheduler can take tasks of any normal policy, and leaves its own when it goes. */
INLINE u16 policy_of(struct task_struct *task)
{
	u32 policy = PEEK(task, policy);
	bool is_real_time = PEEK(task, prio) < FIRST_NORMAL_PRIORITY; /* also while a lock lends it that */

	if (!is_real_time && !IS_FAIR(PEEK, task))
		return POLICY_EXT;
	return policy == POLICY_EXT ? POLICY_NORMAL : policy;
}

#define QUEUE_OF(task) LOAD(LOAD(task, se.cfs_rq), rq)
#define QUEUED_ON(task) LOAD(QUEUE_OF(task), cpu)

INLINE u64 queue_clock(struct task_struct *task)
{
	return LOAD(QUEUE_OF(task), clock);
}

/*
 * Since e1fad12dcb66 ("sched/fair: Switch to task based throttle model"), 6.18, a thread takes itself off
 * a throttled queue. Returns how long it has had the CPU since, which the kernel charges to nobody.
 */
INLINE u64 uncharged_time(struct task_struct *task)
{
	if (!HAS(struct task_struct, throttled) || !LOAD(task, throttled))
		return 0;
	return LOAD(QUEUE_OF(task), clock_task) - LOAD(task, se.exec_start);
}

/* A field of schedstat's, or 0 without CONFIG_SCHED_INFO. */
#define SCHEDSTAT(read, task, field) (HAS(struct sched_info, field) ? read(task, sched_info.field) : 0)

/* All the waiting that schedstat has booked for `task`, the current wait left out. */
#define BOOKED_DELAY(read, task) SCHEDSTAT(read, task, run_delay)

INLINE u64 running_since(struct task_struct *task)
{
	return SCHEDSTAT(LOAD, task, last_arrival);
}

/* Not if schedstat is off, or the thread never quite left its queue. */
INLINE bool will_time_next_wait(struct task_struct *task)
{
	return !is_delayed(task) && running_since(task) && !SCHEDSTAT(LOAD, task, last_queued);
}

/* The booked delay with the current wait, at switch-in; 0 where the kernel keeps no count. */
INLINE u64 total_delay(struct task_struct *task, u64 clock)
{
	u64 queued_at = SCHEDSTAT(LOAD, task, last_queued);

	return queued_at ? BOOKED_DELAY(LOAD, task) + clock - queued_at : 0;
}

INLINE void read_limits(struct cgroup_subsys_state *css, struct limits *limits)
{
	struct task_group *group = (void *)css;

	limits->shares = PEEK(group, shares) >> 10;
	if (!HAS(struct cfs_bandwidth, quota)) /* without CONFIG_CFS_BANDWIDTH */
		return;
	u64 quota = PEEK(group, cfs_bandwidth.quota);

	limits->quota = quota == ~0ULL ? 0 : quota;
	limits->period = PEEK(group, cfs_bandwidth.period);
	/* f4183717b370 ("sched/fair: Introduce the burstable CFS controller"), 5.14. */
	if (HAS(struct cfs_bandwidth, burst))
		limits->burst = PEEK(group, cfs_bandwidth.burst);
}

INLINE void watch_timers(struct cgroup_subsys_state *css, u32 id)
{
	if (!HAS(struct cfs_bandwidth, quota))
		return;
	struct task_group *group = (void *)css;
	struct watched_timer timer = { .group = (u64)group, .id = id, .is_period = true };
	u64 address = (u64)&group->cfs_bandwidth.period_timer;

	UPDATE(timers, &address, &timer);
	timer.is_period = false;
	address = (u64)&group->cfs_bandwidth.slack_timer;
	UPDATE(timers, &address, &timer);
}

#define ROOT_CSS(task, group) ((void *)PEEK((struct task_group *)(group), parent))

INLINE u32 socket_drops(struct sock *sk)
{
	u32 drops = PEEK(sk, sk_drops.counter);

	/* c51613fa276f ("net: add sk->sk_drop_counters"), 6.18. */
	if (HAS(struct sock, sk_drop_counters)) {
		struct numa_drop_counters *split = PEEK(sk, sk_drop_counters);

		drops += PEEK(split, drops0.counter) + PEEK(split, drops1.counter);
	}
	return drops;
}

/* A bit field. So were the type and protocol until bf9765145b85 ("sock: Make sk_protocol a 16-bit value"), 5.6. */
#define SOCKET_LOCKS(sk) LOAD(sk, sk_userlocks)
#define PEEK_SOCKET_LOCKS(sk) PEEK(sk, sk_userlocks)
#define AS_TCP(sk) bpf_skc_to_tcp_sock(sk)
#define HAS_UNIX_SOCKETS HAS(struct unix_sock, addr) /* not if they are a module */
#define HAS_IPV6 HAS(struct inet_sock, pinet6)

/* The name is an array of no fixed size at the struct's end, and starts with a family. */
#define UNIX_PATH(address) ((char *)(address) + SIZE_OF(struct unix_address) + sizeof(u16))

/* The id of the receive queue that its last packet came by. On loopback, it is a CPU's number plus one or 0. */
#define network_card_of(sk) (HAS(struct sock, sk_napi_id) ? LOAD(sk, sk_napi_id) : 0)

INLINE bool is_mptcp_server(struct sock *sk)
{
	return HAS(struct mptcp_sock, pm.server_side) && PEEK((struct mptcp_sock *)sk, pm.server_side);
}

/* The connection's TCP socket, if it has just the one. */
INLINE struct tcp_sock *only_subflow(struct sock *sk)
{
	struct mptcp_sock *mptcp = (void *)sk;

	if (!HAS(struct mptcp_sock, first) || PEEK(mptcp, conn_list.next) != PEEK(mptcp, conn_list.prev))
		return NULL;
	return (void *)PEEK(mptcp, first);
}

/* 0 in kernels without the field. None of those can splice from an MPTCP socket. */
#define MPTCP_COUNT(sk, field) (HAS(struct mptcp_sock, field) ? (u32)PEEK((struct mptcp_sock *)(sk), field) : 0)

/* A second queue, gone with bc68b0efa1bf ("mptcp: move the whole rx path under msk socket lock protection"), 6.15. */
INLINE u32 mptcp_readers_queue(struct sock *sk)
{
	return HAS(struct mptcp_sock, receive_queue) ? PEEK((struct mptcp_sock *)sk, receive_queue.qlen) : 0;
}
