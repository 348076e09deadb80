/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Throttles, without a throttle tracepoint. The kernel stamps each throttle on
 * its queue, so the probes report sightings of queues: at a switch if anything
 * changed, and around the timers that end throttles. Python pairs them up.
 */
#pragma once

/* Since 6.6. Those kernels also start a throttle's clock only once it holds a task. */
#define HAS_TOTAL HAS(struct cfs_rq, throttled_clock_self_time)

enum { CLOCK_OFFSET_LIFE = 100000000 };

INLINE u32 saturate(s64 age)
{
	return age < 0 ? 0 : age > 0xffffffff ? 0xffffffff : age;
}

INLINE u64 throttle_stamp(struct cfs_rq *queue)
{
	return PEEK_BITS(queue, throttled) ? PEEK(queue, throttled_clock) : 0;
}

/* Timers see other CPUs' stamps without a fresh queue clock to compare them with. */
INLINE void note_clock_offset(struct settings *config, u64 now, u64 clock)
{
	/* A queue's clock can lag but not lead, so the least offset is the true one. */
	if ((s64)(now - clock - config->clock_offset) < 0 ||
	    (s64)(now - config->clock_offset_at) > CLOCK_OFFSET_LIFE) {
		config->clock_offset = now - clock;
		config->clock_offset_at = now;
	}
}

RARE u64 report_queue(void *ctx, struct cfs_rq *queue, u32 group, u64 now, u64 clock)
{
	u64 stamp = throttle_stamp(queue);
	struct queue_record record = {
		.ts = now,
		.kind = KIND_QUEUE,
		.flags = HAS_TOTAL ? 0 : QUEUE_MAY_BE_EMPTY,
		.cpu = PEEK(PEEK(queue, rq), cpu),
		.group = group,
		.stamp = stamp,
	};

	if (stamp) {
		record.flags |= QUEUE_THROTTLED;
		record.age = saturate(clock - stamp);
	}
	if (HAS_TOTAL) {
		/* This total also runs under an ancestor's throttle. */
		u64 counting_since = PEEK(queue, throttled_clock_self);

		if (!stamp == !counting_since) {
			record.flags |= QUEUE_HAS_TOTAL;
			record.total = PEEK(queue, throttled_clock_self_time) + stamp - counting_since;
		}
	}
	emit(ctx, &record);
	return stamp;
}

RARE void report_queues_above(void *ctx, struct task_struct *task, u64 now, u64 clock)
{
	struct sched_entity *entity = &task->se;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && entity; depth++) {
		struct cfs_rq *queue = PEEK(entity, cfs_rq);

		/* A stamp without a limit: it was throttled until the limit was lifted. */
		if (PEEK(queue, runtime_enabled) || PEEK(queue, throttled_clock) ||
		    (HAS_TOTAL && PEEK(queue, throttled_clock_self_time)))
			report_queue(ctx, queue, group_id((void *)PEEK(queue, tg)), now, clock);
		entity = PEEK(entity, parent);
	}
}

INLINE void watch_queue(void *ctx, struct task_struct *task, struct cpu_state *cpu, u64 now, u64 clock)
{
	if (!HAS(struct cfs_rq, throttle_count))
		return;
	struct cfs_rq *queue = task->se.cfs_rq;
	u64 address = ADDRESS(queue), signature = address + queue->throttle_count + queue->throttled_clock;
	u64 index = address * 0x9e3779b97f4a7c15ULL >> 54;

	if (HAS_TOTAL)
		signature += queue->throttled_clock_self + queue->throttled_clock_self_time;
	BARRIER_ON(index);
	index %= QUEUE_SLOTS;
	if (cpu->queue_signatures[index] != signature) {
		cpu->queue_signatures[index] = signature;
		report_queues_above(ctx, task, now, clock);
	}
}

/* Before a period or slack timer runs, its list holds every throttle that it could end. */
INLINE int on_timer_entry(void *ctx, u64 address)
{
	struct watched_timer *timer = LOOKUP(timers, &address);

	if (!timer)
		return 0;
	struct task_group *group = (void *)timer->group;
	struct settings *config = ONLY_ENTRY(settings);
	struct cpu_state *cpu = ONLY_ENTRY(cpus);
	u32 id = timer->id;

	if (!config || !cpu)
		return 0;
	if (group_id((void *)group) != id) { /* the group is gone and its memory reused */
		DELETE(timers, &address);
		return 0;
	}
	u64 now = bpf_ktime_get_ns(), clock = now - config->clock_offset;
	struct list_head *head = &group->cfs_bandwidth.throttled_cfs_rq, *link = PEEK(head, next);

	describe_group(ctx, (void *)group, true, now);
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
	cpu->timer_group = id;
	cpu->timer_queue_count = 0;
	for (u32 i = 0; i < MAX_THROTTLED_CPUS && link && link != head; i++) {
		struct cfs_rq *queue = (void *)link - OFFSET(struct cfs_rq, throttled_list);

		cpu->timer_queues[i].queue = (u64)queue;
		cpu->timer_queues[i].stamp = report_queue(ctx, queue, id, now, clock);
		cpu->timer_queue_count = i + 1;
		link = PEEK(link, next);
	}
	return 0;
}

RARE void report_if_released(void *ctx, struct cfs_rq *queue, u64 stamp, u32 group, u64 now)
{
	struct rq *rq = PEEK(queue, rq);
	struct queue_record record = {
		.ts = now,
		.kind = KIND_QUEUE,
		.flags = QUEUE_RELEASED,
		.cpu = PEEK(rq, cpu),
		.group = group,
		.stamp = stamp,
	};

	if (throttle_stamp(queue) != stamp) {
		/* Unthrottling has just set this clock. */
		record.flags |= QUEUE_AGE_IS_LENGTH;
		record.age = saturate(PEEK(rq, clock) - stamp);
	} else if (PEEK(queue, runtime_remaining) <= 0) {
		return; /* still in debt; with runtime, an interrupt is on its way to free it */
	}
	emit(ctx, &record);
}

INLINE int on_timer_exit(void *ctx)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (!cpu || !cpu->timer_queue_count)
		return 0;
	u64 now = bpf_ktime_get_ns();

	for (u32 i = 0; i < MAX_THROTTLED_CPUS && i < cpu->timer_queue_count; i++)
		if (cpu->timer_queues[i].stamp)
			report_if_released(ctx, (void *)cpu->timer_queues[i].queue,
					   cpu->timer_queues[i].stamp, cpu->timer_group, now);
	cpu->timer_queue_count = 0;
	return 0;
}
