/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads and sends from kprobes. A return probe cannot see the arguments, so they are kept for it. */
#pragma once

INLINE int on_socket_call(u64 socket, u64 flags)
{
	u32 tid = bpf_get_current_pid_tgid();
	struct socket_call call = { .socket = socket, .flags = flags };

	if (cached_role(tid) == ROLE_TARGET)
		UPDATE(socket_calls, &tid, &call);
	return 0;
}

INLINE int on_socket_return(void *ctx, int result, bool is_read)
{
	u32 tid = bpf_get_current_pid_tgid();
	struct socket_call *call = LOOKUP(socket_calls, &tid);

	if (!call || !call->socket)
		return 0;
	struct sock *sk = PEEK((struct socket *)call->socket, sk);

	call->socket = 0;
	return is_read ? on_read(ctx, sk, result, call->flags) : on_send(ctx, sk, result, true);
}
