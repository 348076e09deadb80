/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Switches, wake-ups and migrations of watched threads. */
#pragma once

enum {
	/* Shorter waits are not worth naming a culprit for. */
	NOTABLE_WAIT = 100000,
	LONG_WAIT = 10000000,
	HOLDER_MEMORY = 2000000000,
	CLOCK_SAMPLING = 1000000,
	DRIFT_BITS = 14, /* 61 parts in a million */
	USUAL_LAG = 500000,
	LONGEST_LAG = 20000000,
	NEVER_SLEPT = 1 << 30, /* in place of a waker */
};

/*
 * Switches are timed by the queue's clock, as schedstat and the quota are, and
 * moved onto CLOCK_MONOTONIC. That clock can lag but not lead, so the least
 * offset seen is the true one, give or take drift.
 */
INLINE u64 monotonic_time(struct cpu_state *cpu, struct shared_state *shared, u64 clock)
{
	u64 elapsed = clock - cpu->clock_offset_at;

	if (elapsed > CLOCK_SAMPLING || cpu->clock_was_late) {
		s64 lag = bpf_ktime_get_ns() - clock - cpu->clock_offset, drift = elapsed >> DRIFT_BITS;
		/* A virtual CPU that wakes late lags once. A clock that was moved goes on lagging. */
		bool has_moved = lag > (cpu->clock_was_late ? USUAL_LAG : LONGEST_LAG) || !cpu->clock_offset_at;

		cpu->clock_offset += lag < drift || has_moved ? lag : drift;
		cpu->clock_was_late = lag > USUAL_LAG && !has_moved;
		cpu->clock_offset_at = clock;
		if (!shared->clock_offset)
			shared->clock_offset = cpu->clock_offset | 1;
	}
	return clock + cpu->clock_offset;
}

INLINE u64 later_than(u64 time, u64 earlier)
{
	return time > earlier ? time : earlier + 1;
}

/* Nobody can tell yet whether the target is waiting, so the last few are kept in case. */
INLINE void remember_holder(struct cpu_state *cpu, struct task_struct *task, u32 tid, u64 clock)
{
	struct holder *holder = &cpu->holders[(cpu->holder_count - 2) % RECENT_HOLDERS];

	/* Brief interruptions would soon push the start of a long wait out of the list. */
	if (holder->tid == tid && cpu->switched_at - holder->until < NOTABLE_WAIT) {
		holder->until = clock;
		cpu->holder_count--;
		return;
	}
	holder = &cpu->holders[cpu->holder_count++ % RECENT_HOLDERS];
	holder->tid = tid;
	holder->since = cpu->switched_at;
	holder->until = clock;
	holder->group = (u64)LOAD(task, sched_task_group);
	holder->priority = LOAD(task, prio);
	LOAD_COMM(holder->comm, task);
}

RARE void report_holder(void *ctx, struct task_struct *target, struct cpu_state *cpu, struct holder *holder,
			u64 ts)
{
	struct cgroup_subsys_state *css = cpu_css(target, (void *)holder->group);
	struct holder_record record = {
		.ts = ts,
		.kind = KIND_HOLDER,
		.is_real_time = holder->priority < FIRST_NORMAL_PRIORITY,
		.cpu = bpf_get_smp_processor_id(),
		.tid = holder->tid,
		.group = group_id(css),
		.length = holder->until - holder->since, /* the first on each CPU seems to date from boot */
	};
	struct name_record name = { .ts = ts, .kind = KIND_NAME, .tid = holder->tid };

	__builtin_memcpy(name.comm, holder->comm, sizeof(name.comm));
	emit(ctx, &name);
	emit(ctx, &record);
	if (!LOOKUP(groups, &record.group))
		cpu->unnamed_group = (u64)css;
}

INLINE void report_holders(void *ctx, struct task_struct *target, struct cpu_state *cpu, u64 now,
			   u64 clock, u64 waited)
{
	for (u32 back = 1; back <= RECENT_HOLDERS; back++) {
		struct holder *holder = &cpu->holders[(cpu->holder_count - back) % RECENT_HOLDERS];
		u64 ago = clock - holder->until;

		if (!holder->tid || ago >= waited)
			break;
		report_holder(ctx, target, cpu, holder, now - ago);
		holder->tid = 0; /* once is enough, however many threads it delayed */
	}
	/* Outside the loop, or the verifier would walk one loop inside the other. */
	describe_ancestry(ctx, (void *)cpu->unnamed_group, false, now);
	cpu->unnamed_group = 0;
}

/* The wait that ends now, as schedstat counts it. */
INLINE u64 end_wait(struct task_struct *task, struct thread_slot *slot, u64 now, u64 clock)
{
	u64 total = total_delay(task, clock), waited = total - slot->delay;
	u64 since_waking = slot->woke_at > UNTIMED ? later_than(now, slot->woke_at) - slot->woke_at : 0;

	if (!total)
		return since_waking;
	slot->delay = total;
	/* With delayed dequeue, schedstat can count a migrated sleeper's sleep as waiting. */
	return since_waking && since_waking < waited ? since_waking : waited;
}

/* A switch can go by without the tracepoint firing. schedstat still knows when the thread got the CPU. */
INLINE void recover_switch_in(void *ctx, struct task_struct *task, struct thread_slot *slot,
			      struct cpu_state *cpu, u64 arrived_at)
{
	u64 delay = BOOKED_DELAY(LOAD, task);
	struct switch_record record = {
		.ts = later_than(later_than(arrived_at, slot->stamped_at), cpu->stamped_at),
		.kind = KIND_SWITCH,
		.cpu = bpf_get_smp_processor_id(),
		.next = slot->tid,
	};

	if (slot->waker != NEVER_SLEPT) {
		record.waited = delay - slot->delay;
		record.waker = slot->waker & TID_MASK;
		record.cause = slot->waker >> TID_BITS;
	}
	slot->delay = delay;
	slot->woke_at = slot->waker = 0;
	cpu->stamped_at = record.ts;
	emit(ctx, &record);
}

/* Reports the leaving half of a switch by itself, as of the moment when the thread stopped being charged. */
INLINE void leave_early(void *ctx, struct switch_record *record, u64 uncharged, u64 earliest)
{
	struct switch_record leaving = *record;

	if (!uncharged)
		return;
	leaving.ts = uncharged < record->ts - earliest ? record->ts - uncharged : earliest + 1;
	emit(ctx, &leaving);
	record->prev = 0;
}

INLINE int on_switch(void *ctx, struct task_struct *prev, struct task_struct *next)
{
	struct shared_state *shared = ONLY_ENTRY(shared_state);
	struct cpu_state *cpu = ONLY_ENTRY(cpus);
	u32 prev_tid = LOAD(prev, pid), next_tid = LOAD(next, pid), epoch = current_epoch();
	struct thread_slot *prev_slot = slot_of(prev_tid), *next_slot = slot_of(next_tid);

	if (!shared || !cpu || !prev_slot || !next_slot)
		return 0;
	u32 prev_role = prev_tid ? role_of(ctx, prev, prev_tid, prev_slot, epoch, STATE_RUNNING) : 0;
	u32 next_role = next_tid ? role_of(ctx, next, next_tid, next_slot, epoch, STATE_RUNNABLE) : 0;
	u64 clock = queue_clock(next);

	if (prev_tid && !prev_role)
		remember_holder(cpu, prev, prev_tid, clock);
	cpu->switched_at = clock;
	cpu->in_timer = cpu->delivery = 0;
	u32 number = bpf_get_smp_processor_id();
	bool flush = shared->holders_wanted[number % MAX_CPUS];

	if (!prev_role && !next_role && !cpu->running && shared->clock_offset && !flush)
		return 0;

	u64 now = monotonic_time(cpu, shared, clock), waited = 0;

	if (prev_role && !cpu->running && running_since(prev))
		recover_switch_in(ctx, prev, prev_slot, cpu, now - (clock - running_since(prev)));
	/* However the offsets err, a thread's records must stay in order. */
	u64 prev_stamped_at = cpu->stamped_at > prev_slot->stamped_at ? cpu->stamped_at : prev_slot->stamped_at;

	now = later_than(later_than(now, prev_stamped_at), next_slot->stamped_at);
	cpu->stamped_at = now;
	struct switch_record record = { .ts = now, .kind = KIND_SWITCH, .cpu = number };

	if (prev_role || cpu->running) {
		record.prev = cpu->running ?: prev_tid;
		prev_slot->stamped_at = now;
		/* A thread that execs takes its leader's id. */
		if (!prev_role || record.prev != prev_tid || LOAD(prev, exit_state)) {
			record.state = STATE_GONE;
		} else if (is_runnable(prev)) {
			record.state = STATE_RUNNABLE;
			prev_slot->woke_at = now;
			prev_slot->waker = NEVER_SLEPT;
			leave_early(ctx, &record, uncharged_time(prev), prev_stamped_at);
		}
		watch_queue(ctx, prev, cpu);
	}
	if (next_role) {
		record.next = next_tid;
		waited = end_wait(next, next_slot, now, clock);
		if (next_slot->waker != NEVER_SLEPT) { /* else Python knows when it began */
			record.waited = waited;
			record.waker = next_slot->waker & TID_MASK;
			record.cause = next_slot->waker >> TID_BITS;
		}
		next_slot->woke_at = next_slot->waker = 0;
		cpu->running_stack = (u64)LOAD(next, stack);
		watch_queue(ctx, next, cpu);
	}
	cpu->running = record.next;
	cpu->running_role = next_role;
	if (record.prev || record.next)
		emit(ctx, &record);
	if (flush)
		shared->holders_wanted[bpf_get_smp_processor_id() % MAX_CPUS] = false;
	if (flush || (next_role == ROLE_TARGET && waited >= NOTABLE_WAIT))
		report_holders(ctx, next, cpu, now, clock, flush ? HOLDER_MEMORY : waited);
	return 0;
}

INLINE int on_migrate(void *ctx, struct task_struct *task, u32 to_cpu)
{
	struct migrate_record record = { .kind = KIND_MIGRATE, .tid = LOAD(task, pid), .to_cpu = to_cpu };

	if (!is_runnable(task) || !cached_role(record.tid))
		return 0;
	record.cpu = QUEUED_ON(task);
	record.ts = bpf_ktime_get_ns();
	emit(ctx, &record);

	struct shared_state *shared = ONLY_ENTRY(shared_state);
	struct thread_slot *slot = slot_of(record.tid);

	/* Only the CPU that it leaves knows whom it waited for there. */
	if (shared && slot && record.ts > slot->stamped_at + LONG_WAIT)
		shared->holders_wanted[record.cpu % MAX_CPUS] = true;
	return 0;
}

/* Finds threads that never switch: those asleep, spinning or throttled when the trace starts. */
INLINE int on_census(void *ctx, struct task_struct *task)
{
	u32 tid = LOAD(task, pid);
	struct thread_slot *slot = slot_of(tid);

	if (!slot || LOAD(task, exit_state))
		return 0;
	u8 state = PEEK(task, on_cpu) ? STATE_RUNNING : is_runnable(task) ? STATE_RUNNABLE : STATE_ASLEEP;

	/* Limits and weights change with no event. */
	if (role_of(ctx, task, tid, slot, current_epoch(), state) == ROLE_TARGET && tid == (u32)LOAD(task, tgid))
		describe_ancestry(ctx, cpu_css(task, PEEK(task, sched_task_group)), true, bpf_ktime_get_ns());
	return 0;
}
