/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Each throttle as the kernel's own function ends it. Shares no logic with the product. */
#include "../../bpf/compat/core.h"
#include "../../bpf/compat/kernel.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct ended {
	u64 group, cpu, time, length;
};

MAP(stamps, percpu_array, u32, u64, 1);
MAP(ended, hash, u64, struct ended, 4096);

SEC("fentry/unthrottle_cfs_rq") int entering(u64 *ctx)
{
	u32 zero = 0;
	u64 stamp = ((struct cfs_rq *)ctx[0])->throttled_clock;

	UPDATE(stamps, &zero, &stamp);
	return 0;
}

SEC("fexit/unthrottle_cfs_rq") int leaving(u64 *ctx)
{
	struct cfs_rq *queue = (void *)ctx[0];
	u32 zero = 0;
	u64 *stamp = LOOKUP(stamps, &zero);

	if (!stamp || !*stamp)
		return 0;
	struct ended throttle = {
		.group = queue->tg->css.cgroup->kn->id,
		.cpu = queue->rq->cpu,
		.time = bpf_ktime_get_ns(),
		.length = queue->rq->clock - *stamp,
	};
	/* From 6.18 the function can return with the queue still throttled. A later call then replaces this entry. */
	u64 key = *stamp << 8 | throttle.cpu;

	UPDATE(ended, &key, &throttle);
	return 0;
}
