/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Throttles, without a throttle tracepoint. The kernel stamps each throttle on
 * its queue, so the probes report sightings of queues: at a switch if anything
 * changed, and around the timers that end throttles. Python pairs them up.
 */
#pragma once

INLINE u32 saturate(s64 age)
{
	return age < 0 ? 0 : age > 0xffffffff ? 0xffffffff : age;
}

INLINE u64 throttle_stamp(struct cfs_rq *queue)
{
	return PEEK(queue, throttled) ? PEEK(queue, throttled_clock) : 0;
}

INLINE void add_rough_total(struct queue_record *record, struct cfs_rq *queue)
{
	if (HAS_ROUGH_TOTAL) {
		record->flags |= QUEUE_HAS_ROUGH_TOTAL;
		record->total = PEEK(queue, throttled_clock_pelt_time);
	}
}

INLINE u64 sight_queue(struct queue_record *record, struct cfs_rq *queue, u64 now, u64 clock)
{
	u64 stamp = throttle_stamp(queue);

	*record = (struct queue_record){
		.ts = now,
		.kind = KIND_QUEUE,
		.flags = HAS_TOTAL ? 0 : QUEUE_MAY_BE_EMPTY,
		.cpu = PEEK(PEEK(queue, rq), cpu),
		.group = group_id((void *)PEEK(queue, tg)),
		.stamp = stamp,
	};
	if (stamp) {
		record->flags |= QUEUE_THROTTLED;
		record->age = saturate(clock - stamp);
	}
	if (HAS_TOTAL) {
		/* This total also runs under an ancestor's throttle. */
		u64 counting_since = PEEK(queue, throttled_clock_self);

		if (!stamp == !counting_since) {
			record->flags |= QUEUE_HAS_TOTAL;
			record->total = PEEK(queue, throttled_clock_self_time) + stamp - counting_since;
		}
	}
	add_rough_total(record, queue);
	return stamp;
}

INLINE struct queue_record *next_timer_sighting(struct cpu_state *cpu)
{
	return &cpu->timer_sightings[cpu->timer_sighting_count++ % MAX_THROTTLED_CPUS];
}

INLINE void report_sightings(void *ctx, struct queue_record *sightings, u32 *count, u64 room)
{
	u64 size = (u64)*count * RECORD_SIZE;

	if (!size)
		return;
	BARRIER_ON(size); /* the verifier must see the bound on the very register that is passed */
	if (size == RECORD_SIZE)
		emit(ctx, sightings);
	else if (size <= room * RECORD_SIZE && OUTPUT(ctx, sightings, size))
		count_dropped(*count);
	*count = 0;
}

SHARED int sight_queues_above(u64 first_queue, u64 parent, u64 now, u64 clock)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);
	struct cfs_rq *queue = (void *)first_queue;
	struct sched_entity *entity = (void *)parent;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && cpu && queue; depth++) {
		/* A stamp without a limit: it was throttled until the limit was lifted. */
		if (PEEK(queue, runtime_enabled) | PEEK(queue, throttled_clock) |
		    (HAS_TOTAL ? PEEK(queue, throttled_clock_self_time) : 0))
			sight_queue(&cpu->switch_sightings[cpu->switch_sighting_count++ % MAX_CGROUP_DEPTH], queue, now, clock);
		queue = PEEK(entity, cfs_rq);
		entity = PEEK(entity, parent);
	}
	return 0;
}

INLINE void watch_queue(void *ctx, struct task_struct *task, struct cpu_state *cpu)
{
	if (!HAS(struct cfs_rq, throttle_count))
		return;
	struct cfs_rq *queue = LOAD(task, se.cfs_rq);
	u64 address = ADDRESS(queue), signature = address + LOAD(queue, throttle_count) + LOAD(queue, throttled_clock);
	u64 index = address * 0x9e3779b97f4a7c15ULL >> 56;

	if (HAS_TOTAL)
		signature += LOAD(queue, throttled_clock_self) + LOAD(queue, throttled_clock_self_time);
	BARRIER_ON(index);
	index %= QUEUE_SLOTS;
	if (cpu->queue_signatures[index] != signature) {
		u64 now = bpf_ktime_get_ns(); /* to be in order with the timers' sightings */

		cpu->queue_signatures[index] = signature;
		sight_queues_above((u64)PEEK(task, se.cfs_rq), (u64)PEEK(task, se.parent), now,
				   now - cpu->clock_offset);
		report_sightings(ctx, cpu->switch_sightings, &cpu->switch_sighting_count, MAX_CGROUP_DEPTH);
	}
}

/* Returns whether the list goes on. */
SHARED int sight_listed_queue(u64 head, u64 now, u64 clock)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (!cpu || !cpu->timer_link || cpu->timer_link == head)
		return false;
	struct cfs_rq *queue = (void *)cpu->timer_link - OFFSET(struct cfs_rq, throttled_list);
	struct throttled_queue *noted = &cpu->timer_queues[cpu->timer_queue_count++ % MAX_THROTTLED_CPUS];

	noted->queue = (u64)queue;
	noted->stamp = sight_queue(next_timer_sighting(cpu), queue, now, clock);
	cpu->timer_link = (u64)PEEK((struct list_head *)cpu->timer_link, next);
	return true;
}

/* Before a period or slack timer runs, its list holds every throttle that it could end. */
INLINE int on_timer_entry(void *ctx, u64 address)
{
	struct watched_timer *timer = LOOKUP(timers, &address);

	if (!timer)
		return 0;
	struct task_group *group = (void *)timer->group;
	struct shared_state *shared = ONLY_ENTRY(shared_state);
	struct cpu_state *cpu = ONLY_ENTRY(cpus);
	u32 id = timer->id;

	if (!shared || !cpu)
		return 0;
	if (group_id((void *)group) != id) { /* the group is gone and its memory reused */
		DELETE(timers, &address);
		return 0;
	}
	u64 now = bpf_ktime_get_ns(), clock = now - (cpu->clock_offset ?: shared->clock_offset);
	struct list_head *head = &group->cfs_bandwidth.throttled_cfs_rq, *link = PEEK(head, next);

	describe_ancestry(ctx, (void *)group, true, now);
	if (timer->is_period) {
		struct period_record record = {
			.ts = now,
			.kind = KIND_PERIOD,
			.throttled = link != head,
			.cpu = bpf_get_smp_processor_id(),
			.group = id,
		};

		emit(ctx, &record);
	}
	cpu->timer = address;
	cpu->timer_link = (u64)link;
	cpu->timer_queue_count = 0;
	for (u32 i = 0; i < MAX_THROTTLED_CPUS && sight_listed_queue((u64)head, now, clock); i++)
		;
	report_sightings(ctx, cpu->timer_sightings, &cpu->timer_sighting_count, MAX_THROTTLED_CPUS);
	return 0;
}

/* Returns whether any of the queues that the timer found are left. */
SHARED int sight_release(u64 now)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (!cpu || !cpu->timer_queue_count)
		return false;
	struct throttled_queue *noted = &cpu->timer_queues[--cpu->timer_queue_count % MAX_THROTTLED_CPUS];
	struct cfs_rq *queue = (void *)noted->queue;
	struct rq *rq = PEEK(queue, rq);
	bool is_free = throttle_stamp(queue) != noted->stamp;

	/* A throttled queue that has runtime is about to be freed by an interrupt. */
	if (!noted->stamp || (!is_free && PEEK(queue, runtime_remaining) <= 0))
		return true;
	struct queue_record *record = next_timer_sighting(cpu);

	*record = (struct queue_record){
		.ts = now,
		.kind = KIND_QUEUE,
		.flags = QUEUE_RELEASED | (is_free ? QUEUE_AGE_IS_LENGTH : 0),
		.cpu = PEEK(rq, cpu),
		.group = group_id((void *)PEEK(queue, tg)),
		.stamp = noted->stamp,
		.age = saturate(PEEK(rq, clock) - noted->stamp), /* unthrottling sets this clock */
	};
	add_rough_total(record, queue);
	return true;
}

INLINE int on_timer_exit(void *ctx, u64 address)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	/* Under PREEMPT_RT, other timers come and go while this one runs. */
	if (!cpu || !cpu->timer_queue_count || cpu->timer != address)
		return 0;
	u64 now = bpf_ktime_get_ns();

	for (u32 i = 0; i < MAX_THROTTLED_CPUS && sight_release(now); i++)
		;
	report_sightings(ctx, cpu->timer_sightings, &cpu->timer_sighting_count, MAX_THROTTLED_CPUS);
	return 0;
}
