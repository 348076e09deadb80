/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A sched_ext scheduler that takes every normal task, and leaves each decision to the kernel's defaults. */
#define SEC(name) __attribute__((section(name), used))

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct sched_ext_ops {
	int (*init)(void);
	char name[128];
};

SEC("struct_ops/start") int start(void *ctx)
{
	return 0;
}

SEC(".struct_ops") struct sched_ext_ops plain = { .init = (void *)start, .name = "plain" };
