/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Counters for `top` and `serve`, kept in the kernel. All times are on the run queues' clock. */
#include "compat/core.h"
#include "compat/kernel.h"
#include "records.h"
#include "common.h"
#include "compat/fields.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum { CLOCK_OFFSET_LIFE = 100000000, LONGEST_UNCHARGED = 10000000, NO_PREALLOCATION = 1 };
enum { SHORTEST_HOLD = 100000 }; /* less is the clocks' disagreement on when the last one ended */
#define TIMER_REFRESH 10000000000ULL

struct top_cpu {
	u64 queue;
	u64 charged_until;
	u64 earliest_stamp;
	u64 link;
	u64 moved_task; /* it changed its own cgroup, and has had this CPU since */
	u64 found_start; /* of the burst that find_later_burst has found so far */
	u64 found_end;
	u32 group;
	u32 is_fair;
};

struct top_clock {
	u64 offset; /* CLOCK_MONOTONIC minus the queues' clock */
	u64 offset_at;
	u64 last_burst_end;
};

struct booked {
	u64 delay;
	u32 tid;
	u32 is_unsound;
};

MAP(cpus, percpu_array, u32, struct top_cpu, 1);
MAP(shared_clock, array, u32, struct top_clock, 1);
MAP(threads, array, u32, struct booked, THREAD_SLOTS);

/* Python adds an entry for each cgroup to be watched, so the probes never allocate. */
struct {
	int (*type)[MAP_hash];
	int (*max_entries)[TOP_GROUPS];
	int (*key_size)[sizeof(u32)];
	int (*value_size)[sizeof(struct group_counters)];
	int (*map_flags)[NO_PREALLOCATION];
} counters SEC(".maps");

/* Cgroups with no watched ancestor, so that their threads do not search for one at every switch. */
MAP(outsiders, array, u32, u32, TOP_GROUPS);

/* TOP_STEPS buckets for each power of two; below that many units, one for each unit. */
INLINE u64 bucket_of(u64 time)
{
	u64 units = time / TOP_UNIT, shift = 0;

	for (u64 bits = 16; bits; bits /= 2)
		if (units >> (shift + bits) >= TOP_STEPS)
			shift += bits;
	u64 bucket = shift * TOP_STEPS + (units >> shift);

	BARRIER_ON(bucket);
	return bucket < TOP_BUCKETS ? bucket : TOP_BUCKETS - 1;
}

INLINE void charge(struct top_cpu *cpu, u64 clock)
{
	struct group_counters *group = cpu->group ? LOOKUP(counters, &cpu->group) : NULL;

	if (group && clock > cpu->charged_until) {
		ADD(group->cpu, clock - cpu->charged_until);
		if (!cpu->is_fair)
			ADD(group->exempt_cpu, clock - cpu->charged_until);
	}
	cpu->charged_until = clock;
}

SHARED int watch_ancestry(u64 address)
{
	struct cgroup_subsys_state *css = (void *)address;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && css; depth++) {
		watch_timers(css, group_id(css));
		css = PEEK(css, parent);
	}
	return 0;
}

/* Keeps this burst if, of those that began before `cursor`, it reaches closest to that. */
SHARED int consider_burst(u64 start, u64 end, u64 cursor)
{
	struct top_cpu *cpu = ONLY_ENTRY(cpus);

	end = end < cursor ? end : cursor;
	if (cpu && start < end && end > cpu->found_end) {
		cpu->found_start = start;
		cpu->found_end = end;
	}
	return 0;
}

SHARED int consider_bursts_of(u32 id, u64 cursor)
{
	struct group_counters *group = LOOKUP(counters, &id);

	for (u64 age = 1; age <= TOP_RECENT && group && age <= group->bursts; age++) {
		u64 index = (group->bursts - age) % TOP_RECENT;

		if (group->burst_starts[index] < cursor)
			return consider_burst(group->burst_starts[index], group->burst_ends[index], cursor);
	}
	return 0;
}

SHARED int find_later_burst(u64 address, u64 cursor)
{
	struct cgroup_subsys_state *css = (void *)address;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && css; depth++) {
		consider_bursts_of(group_id(css), cursor);
		css = PEEK(css, parent);
	}
	return 0;
}

/*
 * The time in bursts of a group or of any ancestor. It goes back from the end, so that where a pod's burst and its
 * container's overlap, the time counts once. Leaves the start of the earliest of them in `found_start`.
 */
SHARED u64 time_throttled(u64 address, u64 start, u64 end)
{
	struct top_cpu *cpu = ONLY_ENTRY(cpus);
	u64 total = 0, cursor = end;

	for (int i = 0; i < 2 * TOP_RECENT && cpu && cursor > start; i++) {
		cpu->found_end = start;
		find_later_burst(address, cursor);
		BARRIER();
		if (cpu->found_end <= start)
			break;
		cursor = cpu->found_start;
		total += cpu->found_end - (cursor > start ? cursor : start);
	}
	return total;
}

/* Follows time_throttled. All of a group's threads wait through a burst together, and it counts once. */
INLINE void count_hold(struct task_struct *task, struct group_counters *group, u64 clock)
{
	struct top_cpu *cpu = ONLY_ENTRY(cpus);
	u64 since = group->held_until;

	group->held_until = clock;
	BARRIER(); /* at once, since other CPUs are released at the same moment */
	if (!cpu)
		return;
	since = since > cpu->found_start ? since : cpu->found_start;
	u64 held = time_throttled((u64)PEEK(task, sched_task_group), since, clock);

	ADD(group->held, held);
	if (held > SHORTEST_HOLD)
		ADD(group->holds, 1);
}

INLINE void count_wait(struct task_struct *task, struct group_counters *group, struct top_clock *clocks, u64 clock,
		       bool has_unseen_limit)
{
	u32 tid = LOAD(task, pid), index = tid % THREAD_SLOTS;
	struct booked *slot = LOOKUP(threads, &index);
	u64 total = total_delay(task, clock);

	if (!slot || !total)
		return;
	/* The growth of schedstat's total also has the part of the wait spent on other CPUs. */
	bool is_known = slot->tid == tid && !slot->is_unsound && total >= slot->delay;
	u64 waited = total - (is_known ? slot->delay : BOOKED_DELAY(LOAD, task));
	bool is_sound = !slot->is_unsound && !has_unseen_limit && clock - waited >= group->watched_since;

	*slot = (struct booked){ .delay = total, .tid = tid };
	if (!is_sound)
		return;
	if (clock - waited < clocks->last_burst_end && IS_FAIR(LOAD, task)) {
		u64 throttled = time_throttled((u64)PEEK(task, sched_task_group), clock - waited, clock);

		waited -= throttled < waited ? throttled : waited;
		if (throttled)
			count_hold(task, group, clock);
	}
	ADD(group->waited, waited);
	ADD(group->waits[bucket_of(waited)], 1);
}

#define UNSEEN_LIMIT (1ULL << 32)

SHARED u64 limit_mark(u64 address)
{
	struct limits limits = {};

	read_limits((void *)address, &limits);
	return limits.quota ? UNSEEN_LIMIT : 0;
}

/* The id of the group itself or else of an ancestor, with UNSEEN_LIMIT if one on the way has a quota. 0 if none is. */
SHARED u64 nearest_watched(u64 address)
{
	struct cgroup_subsys_state *css = (void *)address;
	u64 unseen_limit = 0;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && css; depth++) {
		u32 id = group_id(css);

		if (LOOKUP(counters, &id))
			return id | unseen_limit;
		unseen_limit |= limit_mark((u64)css);
		css = PEEK(css, parent);
	}
	return 0;
}

/* A cgroup may come and go before Python has seen it. Until then, its nearest watched ancestor stands for it. */
INLINE u64 stand_in_for(struct task_struct *task, u32 id)
{
	u32 index = id % TOP_GROUPS, *outsider = LOOKUP(outsiders, &index);

	if (!outsider || *outsider == id)
		return 0;
	u64 found = nearest_watched((u64)PEEK(task, sched_task_group));

	if (!found)
		*outsider = id;
	return found;
}

/* Charges the CPU's time so far, if this task's goes elsewhere. Returns where it goes. */
INLINE struct group_counters *start_charging(struct top_cpu *cpu, struct task_struct *task, u64 clock,
					     bool *has_unseen_limit)
{
	u32 id = LOAD(task, pid) ? running_group_id(task) : 0, is_fair = IS_FAIR(LOAD, task);
	struct group_counters *group = id ? LOOKUP(counters, &id) : NULL;

	if (id && !group) {
		u64 found = stand_in_for(task, id);

		id = found;
		*has_unseen_limit = found & UNSEEN_LIMIT;
		group = id ? LOOKUP(counters, &id) : NULL;
	}
	if (id != cpu->group || is_fair != cpu->is_fair)
		charge(cpu, clock);
	cpu->is_fair = is_fair;
	cpu->group = id;
	if (!group)
		return NULL;
	if (!group->watched_since)
		group->watched_since = clock;
	if ((s64)(clock - group->timers_watched_at) > (s64)TIMER_REFRESH || !group->timers_watched_at) {
		group->timers_watched_at = clock;
		watch_ancestry((u64)PEEK(task, sched_task_group));
	}
	return group;
}

/* At the next tick or switch, since on Linux 7.3 the task still has its old group when the move is reported. */
SHARED int follow_move(void)
{
	struct top_cpu *cpu = ONLY_ENTRY(cpus);

	if (!cpu)
		return 0;
	u64 place = (u64)PEEK((struct task_struct *)cpu->moved_task, sched_task_group);

	cpu->moved_task = 0;
	cpu->group = nearest_watched(place);
	if (cpu->group)
		watch_ancestry(place);
	return 0;
}

SEC("tp_btf/sched_switch") int sched_switch(u64 *ctx)
{
	struct task_struct *next = (void *)ctx[2];
	struct top_clock *clocks = ONLY_ENTRY(shared_clock);
	struct top_cpu *cpu = ONLY_ENTRY(cpus);
	u64 clock = queue_clock(next);
	bool has_unseen_limit = false;

	if (!cpu || !clocks)
		return 0;
	if (!cpu->queue)
		cpu->queue = (u64)PEEK(PEEK(next, se.cfs_rq), rq);
	if ((s64)(clock - clocks->offset_at) > CLOCK_OFFSET_LIFE) {
		clocks->offset = bpf_ktime_get_ns() - clock;
		clocks->offset_at = clock;
	}
	if (cpu->moved_task)
		follow_move();
	struct group_counters *group = start_charging(cpu, next, clock, &has_unseen_limit);

	if (group)
		count_wait(next, group, clocks, clock, has_unseen_limit);
	return 0;
}

/* A thread that moves itself keeps its CPU, so no switch tells of it. */
SEC("tp_btf/cgroup_attach_task") int cgroup_attach_task(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[2];
	struct top_cpu *cpu = ONLY_ENTRY(cpus);

	if (cpu && (u32)LOAD(task, pid) == (u32)bpf_get_current_pid_tgid()) {
		charge(cpu, queue_clock(task));
		cpu->moved_task = bpf_get_current_task();
	}
	return 0;
}

/* With delayed dequeue, schedstat can count a migrated sleeper's sleep as waiting. */
SEC("tp_btf/sched_migrate_task") int sched_migrate_task(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	u32 index = (u32)LOAD(task, pid) % THREAD_SLOTS;
	struct booked *slot = LOOKUP(threads, &index);

	if (slot && is_delayed(task))
		slot->is_unsound = true;
	return 0;
}

/* Returns whether the list of throttled queues goes on. */
SHARED int note_listed_queue(u64 head)
{
	struct top_cpu *cpu = ONLY_ENTRY(cpus);

	if (!cpu || !cpu->link || cpu->link == head)
		return false;
	struct cfs_rq *queue = (void *)cpu->link - OFFSET(struct cfs_rq, throttled_list);
	u64 stamp = PEEK(queue, throttled_clock);
	bool holds_a_task = HAS_TOTAL || !HAS(struct cfs_rq, nr_running) || PEEK(queue, nr_running);

	if (stamp && holds_a_task && stamp < cpu->earliest_stamp)
		cpu->earliest_stamp = stamp;
	cpu->link = (u64)PEEK((struct list_head *)cpu->link, next);
	return true;
}

/* A burst lasts until the timer that may end it. It is known to be over when the next timer finds it gone. */
INLINE void note_burst(struct group_counters *group, u64 start, u64 clock)
{
	u64 last = (group->bursts - 1) % TOP_RECENT;

	if (group->is_open && start >= group->burst_ends[last]) {
		u64 length = group->burst_ends[last] - group->burst_starts[last];

		group->burst_lengths[bucket_of(length) / TOP_COARSENING]++;
		group->burst_time += length;
		group->is_open = false;
	}
	if (start >= clock)
		return;
	if (!group->is_open) {
		last = group->bursts++ % TOP_RECENT;
		group->burst_starts[last] = group->burst_ends[last] = start;
		group->is_open = true;
	}
	group->stalled += clock - group->burst_ends[last];
	group->burst_ends[last] = clock;
}

SEC("tp_btf/hrtimer_expire_entry") int hrtimer_expire_entry(u64 *ctx)
{
	struct top_clock *clocks = ONLY_ENTRY(shared_clock);
	struct top_cpu *cpu = ONLY_ENTRY(cpus);
	u64 address = ctx[0];

	if (!cpu || !clocks)
		return 0;
	if (cpu->moved_task)
		follow_move();
	if (cpu->group) { /* for a thread that never switches, the tick keeps CPU use up to date */
		u64 clock = PEEK((struct rq *)cpu->queue, clock);

		if (clock - cpu->charged_until > LONGEST_UNCHARGED)
			charge(cpu, clock);
	}
	struct watched_timer *timer = LOOKUP(timers, &address);
	struct group_counters *group = timer ? LOOKUP(counters, &timer->id) : NULL;

	if (!group || group_id((void *)timer->group) != timer->id)
		return 0;
	struct list_head *head = &((struct task_group *)timer->group)->cfs_bandwidth.throttled_cfs_rq;
	u64 clock = bpf_ktime_get_ns() - clocks->offset;

	cpu->link = (u64)PEEK(head, next);
	cpu->earliest_stamp = ~0ULL;
	for (u32 i = 0; i < MAX_THROTTLED_CPUS && note_listed_queue((u64)head); i++)
		;
	note_burst(group, cpu->earliest_stamp, clock);
	if (group->is_open)
		clocks->last_burst_end = clock;
	return 0;
}

/* Finds the threads that hold a CPU, or are throttled, from before the start. */
SEC("iter/task") int census(struct bpf_iter__task *ctx)
{
	struct task_struct *task = LOAD(ctx, task);

	if (task && is_runnable(task)) {
		u64 place = (u64)PEEK(task, sched_task_group);

		if (nearest_watched(place))
			watch_ancestry(place);
	}
	return 0;
}
