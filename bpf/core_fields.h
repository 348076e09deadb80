/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads that differ between kernels, or that only BTF makes possible. */
#pragma once

/* Since 6.6. Those kernels also start a throttle's clock only once it holds a task. */
#define HAS_TOTAL HAS(struct cfs_rq, throttled_clock_self_time)

/* Before 5.5 the id is a union. Either way, its first four bytes are the inode number. */
#define ID_IN(node)                                                                       \
	((char *)(node) + (HAS(struct kernfs_node___plain_id, id) ? OFFSET(struct kernfs_node___plain_id, id) : \
								    OFFSET(struct kernfs_node___union_id, id)))

INLINE u32 group_id(struct cgroup_subsys_state *css)
{
	u32 id = 0;

	bpf_probe_read_kernel(&id, sizeof(id), ID_IN(PEEK(PEEK(css, cgroup), kn)));
	return id;
}

/* The same without helper calls. An autogroup has no cgroup and counts as the root. */
INLINE u32 running_group_id(struct task_struct *task)
{
	struct task_group *group = task->sched_task_group;

	return *(u32 *)ID_IN(group->css.cgroup->kn) ?: *(u32 *)ID_IN(group->parent->css.cgroup->kn);
}

INLINE bool is_runnable(struct task_struct *task)
{
	/* Since 6.12 a sleeper can stay on the queue for a while. */
	if (HAS(struct sched_entity, sched_delayed) && task->se.sched_delayed)
		return false;
	if (HAS(struct task_struct, is_blocked) && task->is_blocked)
		return false;
	/* An int in most kernels, and a byte in 7.3. */
	return PEEK(task, on_rq);
}

INLINE u64 queue_clock(struct task_struct *task)
{
	return task->se.cfs_rq->rq->clock;
}

/* All the waiting that schedstat has booked for `task`, the current wait left out. */
#define BOOKED_DELAY(read, task) (HAS(struct task_struct, sched_info) ? read(task, sched_info.run_delay) : 0)

/* Not if schedstat is off, or the thread never quite left its queue. */
INLINE bool will_time_next_wait(struct task_struct *task)
{
	if (HAS(struct sched_entity, sched_delayed) && task->se.sched_delayed)
		return false;
	return HAS(struct task_struct, sched_info) && task->sched_info.last_arrival && !task->sched_info.last_queued;
}

/* The same with the current wait, at switch-in; 0 where the kernel keeps no count. */
INLINE u64 total_delay(struct task_struct *task, u64 clock)
{
	if (!HAS(struct task_struct, sched_info) || !task->sched_info.last_queued)
		return 0;
	return task->sched_info.run_delay + clock - task->sched_info.last_queued;
}

INLINE u64 running_since(struct task_struct *task)
{
	return HAS(struct task_struct, sched_info) ? task->sched_info.last_arrival : 0;
}

INLINE void read_limits(struct cgroup_subsys_state *css, struct limits *limits)
{
	struct task_group *group = (void *)css;

	limits->shares = PEEK(group, shares) >> 10;
	if (!HAS(struct cfs_bandwidth, quota))
		return;
	u64 quota = PEEK(group, cfs_bandwidth.quota);

	limits->quota = quota == ~0ULL ? 0 : quota;
	limits->period = PEEK(group, cfs_bandwidth.period);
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

INLINE u32 socket_drops(struct sock *sk)
{
	u32 drops = PEEK(sk, sk_drops.counter);

	if (HAS(struct sock, sk_drop_counters)) {
		struct numa_drop_counters *split = PEEK(sk, sk_drop_counters);

		drops += PEEK(split, drops0.counter) + PEEK(split, drops1.counter);
	}
	return drops;
}

/* Bit fields before 5.6. */
#define SOCKET_PROTOCOL(sk) \
	(FIELD_SIZE((sk)->sk_protocol) == 2 ? (sk)->sk_protocol : PEEK_BITS(sk, sk_protocol))
#define SOCKET_TYPE(sk) PEEK_BITS(sk, sk_type)
#define SOCKET_LOCKS(sk) PEEK_BITS(sk, sk_userlocks)
#define AS_TCP(sk) bpf_skc_to_tcp_sock(sk)
#define HAS_UNIX_SOCKETS HAS(struct unix_sock, addr)
#define ROOT_CSS(task, group) ((void *)PEEK((struct task_group *)(group), parent))
#define QUEUED_ON(task) ((task)->se.cfs_rq->rq->cpu)
#define LOAD_COMM(words, task)                        \
	({                                            \
		(words)[0] = ((u64 *)(task)->comm)[0]; \
		(words)[1] = ((u64 *)(task)->comm)[1]; \
	})
