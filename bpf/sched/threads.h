/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Who is watched: the target, and whoever shares one of its limits. */
#pragma once

enum { ROLE_BITS = 3, MAX_PID_NESTING = 8, UNTIMED = 1 };

/* A task group starts with its css. An autogroup has no cgroup and counts as the root. */
INLINE struct cgroup_subsys_state *cpu_css(struct task_struct *task, void *group)
{
	struct cgroup_subsys_state *css = group;

	if (PEEK(css, cgroup))
		return css;
	return ROOT_CSS(task, group);
}

/* The number that a struct pid has in the tracer's namespace. */
SHARED u32 local_number(u64 address, u32 namespace)
{
	struct pid *pid = (void *)address;
	u32 depth = PEEK(pid, level);
	char *numbers = (char *)pid + OFFSET(struct pid, numbers);

	for (u32 level = 0; level < MAX_PID_NESTING; level++) {
		struct upid *number = (void *)(numbers + level * SIZE_OF(struct upid));

		/* Tested here because, as part of the loop's bound, it defeats the verifier of 6.1. */
		BARRIER_ON(depth);
		if (level <= depth && PEEK(PEEK(number, ns), ns.inum) == namespace)
			return PEEK(number, nr);
	}
	return 0;
}

INLINE u32 local_id(struct task_struct *task, u32 namespace)
{
	return local_number((u64)PEEK(task, thread_pid), namespace);
}

/* If the group is new or changed, takes the CPU's one record (too large for the stack) and fills it. */
SHARED int prepare_group_record(u64 address, u32 above_target, u64 now)
{
	struct cgroup_subsys_state *css = (void *)address;
	u32 id = group_id(css);
	struct known_group *before = LOOKUP(groups, &id), known = {};
	struct shared_state *shared = ONLY_ENTRY(shared_state);
	struct cpu_state *cpu = ONLY_ENTRY(cpus);
	struct limits limits = {};

	if (!shared || !cpu || cpu->group_record_busy)
		return false;
	if (before)
		known = *before;
	read_limits(css, &limits);
	u64 signature = address + ((limits.quota * 31 + limits.period) * 31 + limits.burst) * 65599 +
			limits.shares;

	if (signature == known.signature && above_target <= known.above_target)
		return false;
	known.signature = signature;
	known.cgroup = (u64)PEEK(css, cgroup);
	known.above_target |= above_target;
	if (known.above_target)
		watch_timers(css, id);
	bool is_new_limit = known.above_target && limits.quota && !known.limits_target;

	known.limits_target |= is_new_limit;
	UPDATE(groups, &id, &known);
	if (is_new_limit)
		ADD(shared->epoch, 1); /* threads passed over so far may share it */

	struct group_record *record = &cpu->group_record;

	cpu->group_record_busy = true;
	BARRIER();
	record->ts = now;
	record->kind = KIND_GROUP;
	record->group = id;
	record->parent = group_id(PEEK(css, parent));
	record->shares = limits.shares;
	record->quota = limits.quota;
	record->period = limits.period;
	record->burst = limits.burst;
	bpf_probe_read_kernel_str(record->name, sizeof(record->name), PEEK(PEEK(PEEK(css, cgroup), kn), name));
	return true;
}

RARE void describe_ancestry(void *ctx, struct cgroup_subsys_state *css, bool above_target, u64 now)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && css && cpu; depth++) {
		if (prepare_group_record((u64)css, above_target, now)) {
			if (OUTPUT(ctx, &cpu->group_record, sizeof(cpu->group_record)))
				DELETE(groups, &cpu->group_record.group); /* say it again next time */
			cpu->group_record_busy = false;
		}
		css = PEEK(css, parent);
	}
}

INLINE int on_cgroup_removed(void *ctx, struct cgroup *cgroup)
{
	struct removal_record record = { .kind = KIND_REMOVAL, .group = group_id(&cgroup->self) };
	struct known_group *known = LOOKUP(groups, &record.group);

	if (known && known->cgroup == (u64)PEEK(cgroup, self.cgroup)) {
		record.ts = bpf_ktime_get_ns();
		emit(ctx, &record);
	}
	return 0;
}

SHARED int is_under(u64 address, u32 ancestor)
{
	struct cgroup_subsys_state *css = (void *)address;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && css; depth++) {
		if (group_id(css) == ancestor)
			return true;
		css = PEEK(css, parent);
	}
	return false;
}

SHARED int shares_a_limit(u64 address)
{
	struct cgroup_subsys_state *css = (void *)address;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && css; depth++) {
		u32 id = group_id(css);
		struct known_group *known = LOOKUP(groups, &id);

		if (known && known->limits_target)
			return true;
		css = PEEK(css, parent);
	}
	return false;
}

INLINE u32 find_role(struct task_struct *task, struct cgroup_subsys_state *css, struct settings *config)
{
	u32 pid = local_id(PEEK(task, group_leader), config->pid_namespace);

	if (pid != config->own_pid) {
		struct cgroup_subsys_state *place = css;

		if (pid && LOOKUP(members, &pid))
			return ROLE_TARGET;
		/* On v2 the cpu controller may stop above the cgroup that was named. */
		if (config->target_is_unified)
			place = &PEEK(PEEK(task, cgroups), dfl_cgrp)->self;
		if (config->target_group && is_under((u64)place, config->target_group))
			return ROLE_TARGET;
	}
	return shares_a_limit((u64)css) ? ROLE_SHARER : ROLE_NONE;
}

struct sighting {
	u64 now;
	u32 group;
	u8 role;
	u8 state;
	u8 born;
};

RARE long describe_thread(void *ctx, struct task_struct *task, struct sighting *seen, u32 namespace)
{
	struct thread_record record = {
		.ts = seen->now,
		.kind = KIND_THREAD,
		.role = seen->role,
		.state = seen->state,
		.born = seen->born,
		.tid = PEEK(task, pid),
		.local_tid = local_id(task, namespace),
		.local_pid = local_id(PEEK(task, group_leader), namespace),
		.group = seen->group,
		.cpu = PEEK(task, wake_cpu),
		.policy = policy_of(task),
	};

	bpf_probe_read_kernel_str(record.comm, sizeof(record.comm), &task->comm);
	bpf_probe_read_kernel(record.affinity, sizeof(record.affinity), PEEK(task, cpus_ptr));
	return OUTPUT(ctx, &record, sizeof(record));
}

RARE u32 classify(void *ctx, struct task_struct *task, struct thread_slot *slot, u64 identity,
		  struct sighting *seen)
{
	struct settings *config = ONLY_ENTRY(settings);
	struct cgroup_subsys_state *css = cpu_css(task, PEEK(task, sched_task_group));
	u32 tid = PEEK(task, pid);
	bool was_watched = slot->tid == tid && slot->identity & ROLE_BITS;

	if (!config)
		return ROLE_NONE;
	if (slot->tid != tid || seen->born || !was_watched)
		*slot = (struct thread_slot){ .tid = tid, .delay = BOOKED_DELAY(PEEK, task) };
	seen->role = find_role(task, css, config);
	if (seen->role || was_watched) {
		slot->stamped_at = seen->now = bpf_ktime_get_ns();
		seen->group = group_id(css);
		describe_ancestry(ctx, css, seen->role == ROLE_TARGET, seen->now);
		if (describe_thread(ctx, task, seen, config->pid_namespace))
			identity = 0; /* say it again next time */
	}
	slot->identity = identity | seen->role;
	return seen->role;
}

INLINE struct thread_slot *slot_of(u32 tid)
{
	u32 index = tid % THREAD_SLOTS;

	return LOOKUP(threads, &index);
}

INLINE u32 current_epoch(void)
{
	struct settings *config = ONLY_ENTRY(settings);
	struct shared_state *shared = ONLY_ENTRY(shared_state);

	return config && shared ? config->epoch + shared->epoch : 0;
}

/* A hash of all that a thread's description depends on. */
INLINE u64 identity_of(struct task_struct *task, u32 tid, u32 epoch)
{
	u64 place = POINTER_VALUE(task, sched_task_group) + (POINTER_VALUE(task, cgroups) << 7) +
		    (POINTER_VALUE(task, sched_class) << 29);
	u64 rest = (u64)epoch << 42 ^ (u64)tid << 20 ^ LOAD(task, nr_cpus_allowed);

	return (place ^ rest * 0x9e3779b97f4a7c15ULL) << 2;
}

/* `state` is reported only if this turns out to be the first sight of the thread. */
INLINE u32 role_of(void *ctx, struct task_struct *task, u32 tid, struct thread_slot *slot, u32 epoch, u8 state)
{
	u64 identity = identity_of(task, tid, epoch), cached = slot->identity;

	if ((cached & ~(u64)ROLE_BITS) == identity)
		return cached & ROLE_BITS;
	struct sighting seen = { .state = state };

	return classify(ctx, task, slot, identity, &seen);
}

/* A running thread was classified when it got the CPU. */
INLINE u32 cached_role(u32 tid)
{
	struct thread_slot *slot = slot_of(tid);

	if (slot && slot->tid == tid)
		return slot->identity & ROLE_BITS;
	/* Another thread has taken the slot since. */
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	return cpu && tid && cpu->running == tid ? cpu->running_role : ROLE_NONE;
}

INLINE int on_fork(void *ctx, struct task_struct *parent, struct task_struct *child)
{
	struct settings *config = ONLY_ENTRY(settings);
	u32 tid = LOAD(child, pid);
	struct thread_slot *slot = slot_of(tid);

	if (!config || !slot)
		return 0;
	if (tid == (u32)LOAD(child, tgid)) {
		u32 parent_pid = local_id(PEEK(parent, group_leader), config->pid_namespace);
		u32 pid = local_id(child, config->pid_namespace);

		if (!LOOKUP(members, &parent_pid))
			DELETE(members, &pid);
		else if (UPDATE(members, &pid, &pid))
			count_untracked();
	}
	struct sighting seen = { .state = STATE_ASLEEP, .born = true };

	classify(ctx, child, slot, identity_of(child, tid, current_epoch()), &seen);
	slot->woke_at = seen.now; /* its first wake-up fires no sched_waking */
	if (cached_role(LOAD(parent, pid)))
		slot->waker = LOAD(parent, pid);
	return 0;
}

INLINE int on_exit(void *ctx, struct task_struct *task)
{
	struct settings *config = ONLY_ENTRY(settings);

	if (config && !PEEK(PEEK(task, signal), live.counter)) {
		u32 pid = local_id(PEEK(task, group_leader), config->pid_namespace);

		DELETE(members, &pid);
	}
	return 0;
}

INLINE int on_rename(void *ctx, struct task_struct *task, const char *comm)
{
	struct name_record record = { .kind = KIND_NAME, .tid = LOAD(task, pid) };

	if (!cached_role(record.tid))
		return 0;
	record.ts = bpf_ktime_get_ns();
	bpf_probe_read_kernel_str(record.comm, sizeof(record.comm), comm);
	emit(ctx, &record);
	return 0;
}
