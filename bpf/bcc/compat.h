/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What compat/core.h provides, for BCC and the kernel's own headers. */
#pragma once

#include <linux/sched.h>
#include <linux/sched/signal.h>
#include <linux/cgroup.h>
#include <linux/pid_namespace.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <linux/ipv6.h>
#include <net/af_unix.h>

/* BCC links no calls between functions. */
#define INLINE static inline __attribute__((always_inline))
#define RARE INLINE
#define SHARED INLINE

/* BCC takes no map operation from a macro, so the loader writes a function for each. */
#define MAP(...)
#define LOOKUP(map, key) map##_lookup(key)
#define UPDATE(map, key, value) map##_update(key, value)
#define DELETE(map, key) map##_delete(key)
#define OUTPUT(ctx, data, size) events_output(ctx, data, size)

#define PEEK(pointer, field)                                                           \
	({                                                                             \
		u64 value_ = 0;                                                        \
		bpf_probe_read_kernel(&value_, sizeof((pointer)->field), (void *)&(pointer)->field); \
		(typeof((pointer)->field))value_;                                      \
	})
#define OFFSET(type, field) __builtin_offsetof(type, field)
#define SIZE_OF(type) sizeof(type)
#define LOAD(pointer, field) PEEK(pointer, field)
#define ADDRESS(pointer) ({ u64 address_ = 0; void *copy_ = (pointer); bpf_probe_read_kernel(&address_, 8, &copy_); address_; })
#define POINTER_VALUE(pointer, field) ((u64)PEEK(pointer, field))

struct socket_call {
	u64 socket;
	u64 flags;
};

struct socket_copy {
	u64 words[sizeof(struct sock) / 8];
};

MAP(limits_of, lru_hash, u32, struct limits, 16384);
MAP(queue_cpus, hash, u64, u32, 16384);
MAP(socket_calls, lru_hash, u32, struct socket_call, 32768);
MAP(socket_copies, percpu_array, u32, struct socket_copy, 1);
