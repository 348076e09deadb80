/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the current thread is in the middle of, and what a sleeper sleeps on. */
#pragma once

/* dd6e10fbd9fb ("bpf: Add bpf_task_pt_regs() helper"), 5.15. */
#define HAS_REGISTERS HAS_VALUE(enum bpf_func_id, BPF_FUNC_task_pt_regs)
#define IS_X86 HAS(struct pt_regs, orig_ax)
#define IS_ARM64 HAS(struct pt_regs___arm64, syscallno)

/* The system call's number, or -1 if it was an interrupt or a fault that entered the kernel. */
INLINE s32 call_number(struct pt_regs *registers)
{
	if (IS_X86)
		return LOAD(registers, orig_ax);
	return IS_ARM64 ? LOAD((struct pt_regs___arm64 *)registers, syscallno) : 0;
}

INLINE bool is_outside_system_call(void)
{
	return HAS_REGISTERS && call_number(bpf_task_pt_regs(bpf_get_current_task_btf())) < 0;
}

/* From arch/x86/entry/syscalls/syscall_64.tbl and include/uapi/asm-generic/unistd.h. */
#define CALL(x86, arm64) (IS_X86 ? x86 : arm64)

/* Where the read or send in progress has its bytes; BUFFER_UNKNOWN for sendfile(), io_uring and the like. */
INLINE u8 buffer_argument(u64 *argument)
{
	if (!HAS_REGISTERS || !(IS_X86 || IS_ARM64))
		return BUFFER_UNKNOWN;
	struct pt_regs *registers = bpf_task_pt_regs(bpf_get_current_task_btf());
	s32 number = call_number(registers);

	*argument = IS_X86 ? LOAD(registers, si) : ((u64 *)PLACE_OF((struct pt_regs___arm64 *)registers, regs))[1];
	if (number == CALL(0, 63) || number == CALL(1, 64) || number == CALL(44, 206) || number == CALL(45, 207))
		return BUFFER_PLAIN; /* read, write, sendto, recvfrom */
	if (number == CALL(19, 65) || number == CALL(20, 66))
		return BUFFER_VECTOR; /* readv, writev */
	if (number == CALL(46, 211) || number == CALL(47, 212))
		return BUFFER_MESSAGE; /* sendmsg, recvmsg */
	return BUFFER_UNKNOWN;
}

enum {
	FLAG_FROZEN = 0x10000, /* PF_FROZEN, which user threads have had no other use for since */
	STATE_FROZEN = 0x8000, /* TASK_FROZEN: f5d39b020809 ("freezer,sched: Rewrite core freezer logic"), 6.1 */
};

/* The first test is for cgroup v2's freezer, and the others for v1's. */
INLINE bool is_frozen(struct task_struct *task)
{
	return (HAS(struct task_struct, frozen) && LOAD(task, frozen)) || LOAD(task, flags) & FLAG_FROZEN ||
	       (HAS(struct task_struct, __state) && LOAD(task, __state) & STATE_FROZEN);
}

/* It is reclaiming, or waits for a page that was evicted while in use. Only pressure accounting marks the latter. */
INLINE bool lacks_memory(struct task_struct *task)
{
	return LOAD(task, reclaim_state) || (HAS(struct task_struct, in_memstall) && LOAD(task, in_memstall));
}

#define waits_for_disk(task) LOAD(task, in_iowait)
#define NAMES_OUTSIDERS true
