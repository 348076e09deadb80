/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Counters for `top` and `serve`, kept in the kernel. All times are on the run queues' clock. */
#include "compat/core.h"
#include "compat/kernel.h"
#include "records.h"
#include "common.h"
#include "compat/fields.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum { CLOCK_OFFSET_LIFE = 100000000, LONGEST_UNCHARGED = 10000000, NO_PREALLOCATION = 1 };
#define TIMER_REFRESH 10000000000ULL

struct top_cpu {
	u64 queue;
	u64 charged_until;
	u64 earliest_stamp;
	u64 link;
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

SHARED u64 overlap(u64 start, u64 end, u64 other_start, u64 other_end)
{
	start = start > other_start ? start : other_start;
	end = end < other_end ? end : other_end;
	return end > start ? end - start : 0;
}

SHARED u64 time_in_bursts(u32 id, u64 start, u64 end)
{
	struct group_counters *group = LOOKUP(counters, &id);
	u64 total = 0;

	for (int i = 0; i < TOP_RECENT && group && group->bursts; i++)
		total += overlap(start, end, group->burst_starts[i], group->burst_ends[i]);
	return total;
}

SHARED u64 time_throttled(u64 address, u64 start, u64 end)
{
	struct cgroup_subsys_state *css = (void *)address;
	u64 total = 0;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && css; depth++) {
		total += time_in_bursts(group_id(css), start, end);
		css = PEEK(css, parent);
	}
	return total;
}

INLINE void count_wait(struct task_struct *task, struct group_counters *group, struct top_clock *clocks, u64 clock)
{
	u32 tid = LOAD(task, pid), index = tid % THREAD_SLOTS;
	struct booked *slot = LOOKUP(threads, &index);
	u64 total = total_delay(task, clock);

	if (!slot || !total)
		return;
	/* The growth of schedstat's total also has the part of the wait spent on other CPUs. */
	bool is_known = slot->tid == tid && !slot->is_unsound && total >= slot->delay;
	u64 waited = total - (is_known ? slot->delay : BOOKED_DELAY(LOAD, task));
	bool is_sound = !slot->is_unsound && clock - waited >= group->watched_since;

	*slot = (struct booked){ .delay = total, .tid = tid };
	if (!is_sound)
		return;
	if (clock - waited < clocks->last_burst_end && IS_FAIR(LOAD, task)) {
		u64 throttled = time_throttled((u64)PEEK(task, sched_task_group), clock - waited, clock);

		waited -= throttled < waited ? throttled : waited;
	}
	ADD(group->waited, waited);
	ADD(group->waits[bucket_of(waited)], 1);
}

SEC("tp_btf/sched_switch") int sched_switch(u64 *ctx)
{
	struct task_struct *next = (void *)ctx[2];
	struct top_clock *clocks = ONLY_ENTRY(shared_clock);
	struct top_cpu *cpu = ONLY_ENTRY(cpus);
	u64 clock = queue_clock(next);
	u32 id = LOAD(next, pid) ? running_group_id(next) : 0, is_fair = IS_FAIR(LOAD, next);

	if (!cpu || !clocks)
		return 0;
	if (!cpu->queue)
		cpu->queue = (u64)PEEK(PEEK(next, se.cfs_rq), rq);
	if ((s64)(clock - clocks->offset_at) > CLOCK_OFFSET_LIFE) {
		clocks->offset = bpf_ktime_get_ns() - clock;
		clocks->offset_at = clock;
	}
	if (id != cpu->group || is_fair != cpu->is_fair)
		charge(cpu, clock);
	cpu->is_fair = is_fair;
	struct group_counters *group = id ? LOOKUP(counters, &id) : NULL;

	cpu->group = group ? id : 0;
	if (!group)
		return 0;
	if (!group->watched_since)
		group->watched_since = clock;
	if ((s64)(clock - group->timers_watched_at) > (s64)TIMER_REFRESH || !group->timers_watched_at) {
		group->timers_watched_at = clock;
		watch_ancestry((u64)PEEK(next, sched_task_group));
	}
	count_wait(next, group, clocks, clock);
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
		u32 id = running_group_id(task);

		if (LOOKUP(counters, &id))
			watch_ancestry((u64)PEEK(task, sched_task_group));
	}
	return 0;
}
