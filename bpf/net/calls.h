/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The target's own calls to other services. While one is out, the request that made it is blocked. */
#pragma once

enum { NOTABLE_CALL = 1000000 };

INLINE void on_call_sent(struct socket_state *state)
{
	struct shared_state *shared = ONLY_ENTRY(shared_state);

	if (!shared)
		return;
	if (!shared->makes_calls)
		shared->makes_calls = true;
	state->asked_at = bpf_ktime_get_ns();
	state->arrived_at = 0;
}

INLINE void on_reply_arrived(struct sock *sk)
{
	struct shared_state *shared = ONLY_ENTRY(shared_state);
	struct socket_state *state = shared && shared->makes_calls ? known_socket(sk) : NULL;

	if (state && state->asked_at && !state->arrived_at)
		state->arrived_at = bpf_ktime_get_ns();
}

INLINE void on_reply_read(void *ctx, struct socket_state *state, u32 tid)
{
	if (!state)
		return;
	if (state->asked_at && state->arrived_at > state->asked_at + NOTABLE_CALL) {
		struct call_record record = { .ts = bpf_ktime_get_ns(), .kind = KIND_CALL, .tid = tid };

		record.length = state->arrived_at - state->asked_at;
		record.unread = record.ts - state->arrived_at;
		emit(ctx, &record);
	}
	state->asked_at = 0;
}
