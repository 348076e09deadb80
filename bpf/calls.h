/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The target's own calls to other services. Whatever its threads do while one
 * is out, the request that made it is blocked. A call belongs to the next
 * response sent by the thread that read the reply.
 */
#pragma once

enum { NOTABLE_CALL = 1000000 };

INLINE struct call *pending_call(u32 tid)
{
	u32 index = tid % THREAD_SLOTS;

	return LOOKUP(calls, &index);
}

INLINE void on_call_sent(struct socket_state *state)
{
	struct settings *config = ONLY_ENTRY(settings);

	if (!state || !config)
		return;
	if (!config->makes_calls)
		config->makes_calls = true;
	state->asked_at = bpf_ktime_get_ns();
	state->arrived_at = 0;
}

INLINE void on_reply_arrived(struct sock *sk)
{
	struct settings *config = ONLY_ENTRY(settings);
	struct socket_state *state = config && config->makes_calls ? known_socket(sk) : NULL;

	if (state && state->asked_at && !state->arrived_at)
		state->arrived_at = bpf_ktime_get_ns();
}

INLINE void on_reply_read(struct socket_state *state, u32 tid)
{
	struct call *call = pending_call(tid);

	if (!state || !call)
		return;
	if (state->asked_at && state->arrived_at > state->asked_at + NOTABLE_CALL)
		*call = (struct call){ .asked_at = state->asked_at, .answered_at = state->arrived_at };
	state->asked_at = 0;
}

INLINE void report_call(void *ctx, struct send_record *response)
{
	struct call *call = pending_call(response->tid);

	if (!call || !call->asked_at)
		return;
	struct call_record record = {
		.ts = response->ts,
		.kind = KIND_CALL,
		.socket = response->socket,
		.length = call->answered_at - call->asked_at,
		.ended_ago = response->ts - call->answered_at,
	};

	call->asked_at = 0;
	emit(ctx, &record);
}
