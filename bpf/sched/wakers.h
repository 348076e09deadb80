/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Who or what ends a sleep. */
#pragma once

enum {
	LARGEST_KERNEL_STACK = 65536,
	NOTABLE_SLEEP = 1000000, /* the outsider who ends a shorter one is not named */
	KERNEL_THREAD = 0x200000, /* PF_KTHREAD */
};

INLINE bool is_on_interrupt_stack(void *ctx, struct cpu_state *cpu, u64 own_stack)
{
	if (!cpu->address_origin) {
		void *copy = ctx;
		u64 frame = 0;

		/* Passing through memory turns the pointer into a number, but takes a helper call. */
		bpf_probe_read_kernel(&frame, sizeof(frame), &copy);
		cpu->address_origin = frame - ADDRESS(ctx);
	}
	return ADDRESS(ctx) + cpu->address_origin - own_stack >= LARGEST_KERNEL_STACK;
}

/*
 * The thread that an interrupt borrows woke nobody. An interrupt of kernel code has a stack of its own.
 * On x86 one of user code does not, but the thread is then in no system call.
 */
INLINE bool is_interrupt(void *ctx, struct cpu_state *cpu, u64 own_stack)
{
	return cpu->in_timer || is_on_interrupt_stack(ctx, cpu, own_stack) || is_outside_system_call();
}

/* Loopback and veth deliver inside the sender's own system call, though on the interrupt stack. */
INLINE bool is_delivered_by_sender(struct cpu_state *cpu)
{
	return cpu->delivery && !cpu->delivery_is_remote && !cpu->in_timer && !is_outside_system_call();
}

/* The cpu cgroup of the current thread, or NULL if that is the kernel's own. */
INLINE struct cgroup_subsys_state *current_css(void)
{
	struct task_struct *task = (void *)bpf_get_current_task();

	return !NAMES_OUTSIDERS || PEEK(task, flags) & KERNEL_THREAD ? NULL : cpu_css(task, PEEK(task, sched_task_group));
}

/* What to give --pid to trace the current thread: its process or, for a worker, the parent of the same name. */
INLINE u32 current_service(void)
{
	struct task_struct *task = PEEK((struct task_struct *)bpf_get_current_task(), group_leader);
	struct task_struct *parent = PEEK(PEEK(task, real_parent), group_leader);
	struct settings *config = ONLY_ENTRY(settings);
	u64 name = 0, parents_name = 0;

	bpf_probe_read_kernel(&name, sizeof(name), &task->comm);
	bpf_probe_read_kernel(&parents_name, sizeof(parents_name), &parent->comm);
	if (name == parents_name && PEEK(task, sched_task_group) == PEEK(parent, sched_task_group))
		task = parent;
	return config ? local_id(task, config->pid_namespace) : 0;
}

RARE u32 outside_waker(void *ctx, struct cpu_state *cpu, struct thread_slot *sleeper)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct cgroup_subsys_state *css = current_css();

	if (!css || is_interrupt(ctx, cpu, (u64)PEEK(task, stack)))
		return 0;
	struct outsider_record record = { .ts = bpf_ktime_get_ns(), .kind = KIND_OUTSIDER };

	record.tid = bpf_get_current_pid_tgid();
	if (record.ts > sleeper->stamped_at + NOTABLE_SLEEP) {
		record.group = group_id(css);
		record.local_pid = current_service();
		emit(ctx, &record);
		if (!LOOKUP(groups, &record.group))
			describe_ancestry(ctx, css, false, record.ts);
	}
	return CAUSE_THREAD << TID_BITS | record.tid;
}

/* A watched thread's id, or a cause above TID_BITS. */
INLINE u32 waker_of(void *ctx, struct cpu_state *cpu, struct task_struct *task, struct thread_slot *slot)
{
	if (cpu->running && (!is_interrupt(ctx, cpu, cpu->running_stack) || is_delivered_by_sender(cpu)))
		return cpu->running;
	if (is_frozen(task))
		return CAUSE_FREEZER << TID_BITS;
	if (lacks_memory(task))
		return CAUSE_MEMORY << TID_BITS;
	if (cpu->in_timer)
		return CAUSE_TIMER << TID_BITS;
	/* Before the disk, since a thread that waits on io_uring counts as waiting for I/O. */
	if (cpu->delivery)
		return cpu->delivery << TID_BITS | cpu->delivery_peer;
	if (waits_for_disk(task))
		return CAUSE_DISK << TID_BITS;
	return cpu->running ? 0 : outside_waker(ctx, cpu, slot);
}

INLINE int on_waking(void *ctx, struct task_struct *task)
{
	u32 tid = LOAD(task, pid);
	struct thread_slot *slot = slot_of(tid);

	if (!slot || !role_of(ctx, task, tid, slot, current_epoch(), STATE_ASLEEP))
		return 0;
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (!cpu || cpu->running == tid)
		return 0;
	/* Reading the clock is the dearest thing here, and schedstat usually makes it needless. */
	slot->woke_at = will_time_next_wait(task) ? UNTIMED : bpf_ktime_get_ns();
	slot->delay = BOOKED_DELAY(LOAD, task);
	slot->waker = waker_of(ctx, cpu, task, slot);
	if (!cpu->in_timer)
		cpu->delivery = 0;
	return 0;
}

INLINE void mark_timer(bool is_running)
{
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (cpu)
		cpu->in_timer = is_running;
}
