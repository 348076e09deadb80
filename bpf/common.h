/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the tracer and `top` both use. */
#pragma once

#define ONLY_ENTRY(map) ({ u32 zero_ = 0; LOOKUP(map, &zero_); })
/* Any stricter order compiles to an instruction of 5ca419f2864a ("bpf: Add BPF_FETCH field / ..."), 5.12. */
#define ADD(counter, amount) ((void)__atomic_fetch_add(&(counter), amount, __ATOMIC_RELAXED))
#define BARRIER() asm volatile("" ::: "memory")
#define BARRIER_ON(value) asm volatile("" : "+r"(value))

enum {
	THREAD_SLOTS = 65536,
	MAX_THROTTLED_CPUS = 512,
	MAX_CGROUP_DEPTH = 16,
	FIRST_NORMAL_PRIORITY = 100, /* MAX_RT_PRIO */
};

struct limits {
	u64 quota;
	u64 period;
	u64 burst;
	u64 shares;
};

struct watched_timer {
	u64 group;
	u32 id;
	u32 is_period;
};

MAP(timers, lru_hash, u64, struct watched_timer, 16384);
