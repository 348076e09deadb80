/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Types, helpers and macros for the precompiled (libbpf, CO-RE) build. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;
typedef _Bool bool;

#define true 1
#define false 0
#define NULL ((void *)0)

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define RARE static __attribute__((noinline))
/* Verified once, not at every call, which keeps loading quick. Takes only numbers. */
#define SHARED __attribute__((noinline))

static void *(*const bpf_map_lookup_elem)(void *, const void *) = (void *)1;
static long (*const bpf_map_update_elem)(void *, const void *, const void *, u64) = (void *)2;
static long (*const bpf_map_delete_elem)(void *, const void *) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_smp_processor_id)(void) = (void *)8;
static u64 (*const bpf_get_current_pid_tgid)(void) = (void *)14;
static long (*const bpf_perf_event_output)(void *, void *, u64, void *, u64) = (void *)25;
static u64 (*const bpf_get_current_task)(void) = (void *)35;
static long (*const bpf_probe_read_user)(void *, u32, const void *) = (void *)112;
static long (*const bpf_probe_read_kernel)(void *, u32, const void *) = (void *)113;
static long (*const bpf_probe_read_kernel_str)(void *, u32, const void *) = (void *)115;
static struct tcp_sock *(*const bpf_skc_to_tcp_sock)(void *) = (void *)137;
static struct task_struct *(*const bpf_get_current_task_btf)(void) = (void *)158;
static struct pt_regs *(*const bpf_task_pt_regs)(struct task_struct *) = (void *)175;

enum { MAP_hash = 1, MAP_array = 2, MAP_percpu_array = 6, MAP_lru_hash = 9 };

#define MAP(name, map_type, key_type, value_type, size) \
	struct {                                        \
		int (*type)[MAP_##map_type];            \
		int (*max_entries)[size];               \
		int (*key_size)[sizeof(key_type)];      \
		int (*value_size)[sizeof(value_type)];  \
	} name SEC(".maps")

/* libbpf gives it one entry per CPU. */
struct {
	int (*type)[4];
	int (*key_size)[4];
	int (*value_size)[4];
} events SEC(".maps");

#define LOOKUP(map, key) bpf_map_lookup_elem(&map, key)
#define UPDATE(map, key, value) bpf_map_update_elem(&map, key, value, 0)
#define DELETE(map, key) bpf_map_delete_elem(&map, key)
#define OUTPUT(ctx, data, size) bpf_perf_event_output(ctx, &events, 0xffffffffULL, data, size)

#include "reads.h"
