/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Throttles from kprobes. Throttling visits the limited group and then its
 * descendants; unthrottling visits them in the opposite order.
 */
#pragma once

/* A CPU's root queue lies within a page after its struct rq, and CPUs' areas are farther apart than a zone. */
enum { ZONE_BITS = 13, ROOT_QUEUE_WITHIN = 4096 };

INLINE void watch_queue(void *ctx, struct task_struct *task, struct cpu_state *cpu)
{
	if (cpu->knows_own_queue)
		return;
	struct sched_entity *top = &task->se;
	u32 number = bpf_get_smp_processor_id();

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && PEEK(top, parent); depth++)
		top = PEEK(top, parent);
	u64 queue = (u64)PEEK(top, cfs_rq), zone = queue >> ZONE_BITS;

	UPDATE(queue_cpus, &zone, &number);
	zone = (queue - ROOT_QUEUE_WITHIN) >> ZONE_BITS;
	UPDATE(queue_cpus, &zone, &number);
	cpu->knows_own_queue = true;
}

INLINE void report_throttle(void *ctx, struct cpu_state *cpu, bool is_start)
{
	u64 zone = cpu->visited_queue >> ZONE_BITS, now = bpf_ktime_get_ns();
	u32 id = group_id((void *)cpu->visited_group), *number = LOOKUP(queue_cpus, &zone);
	struct known_group *known = LOOKUP(groups, &id);
	struct queue_record record = {
		.ts = now,
		.kind = KIND_QUEUE,
		.flags = QUEUE_MAY_BE_EMPTY | (is_start ? QUEUE_THROTTLED : QUEUE_RELEASED),
		.cpu = number ? *number : bpf_get_smp_processor_id(),
		.group = id,
		.stamp = is_start ? now | 1 : 0,
	};
	struct period_record refill = { .ts = now, .kind = KIND_PERIOD, .throttled = true, .group = id };

	if (!known || !known->above_target)
		return;
	emit(ctx, &record);
	if (!is_start)
		emit(ctx, &refill);
}

INLINE int on_walk_start(void)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (cpu)
		cpu->visited_group = 0;
	return 0;
}

INLINE int on_visit(void *ctx, u64 group, u64 queue, bool is_throttling)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (!cpu)
		return 0;
	bool is_first = !cpu->visited_group;

	cpu->visited_group = group;
	cpu->visited_queue = queue;
	if (is_throttling && is_first)
		report_throttle(ctx, cpu, true);
	return 0;
}

INLINE int on_unthrottled(void *ctx)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (cpu && cpu->visited_group)
		report_throttle(ctx, cpu, false);
	return 0;
}
