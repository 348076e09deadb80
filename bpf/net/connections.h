/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* TCP and MPTCP connections begin and end. */
#pragma once

INLINE void on_connected(struct sock *sk)
{
	/* An MPTCP socket does not know yet which end it is. */
	u8 transport = LOAD(sk, sk_protocol) == PROTOCOL_MPTCP ? SOCKET_MPTCP : inbound_transport(sk);
	struct socket_state *earlier = transport ? known_socket(sk) : NULL;
	u64 address = (u64)sk;

	if (earlier && earlier->has_hung_up) /* a connection that is reset leaves its state behind */
		DELETE(sockets, &address);
	struct socket_state *state = transport ? state_of(sk, transport) : makes_calls() ? known_socket(sk) : NULL;

	if (state && transport)
		state->connected_at = bpf_ktime_get_ns();
	else if (state && !state->transport)
		claim_connection(sk); /* the server's end is made only after this */
}

INLINE void on_hang_up(void *ctx, struct sock *sk, bool is_closed)
{
	struct socket_state *state = known_socket(sk);
	u64 address = (u64)sk;

	if (!state)
		return;
	if (state->inode)
		note_delivery(sk, state->transport); /* a thread may be waiting for the other end to close */
	/* The reset may be the reply to a send that has yet to be reported. */
	if (state->is_recorded && LOAD(sk, sk_err) && SOCKET_INODE(LOAD, sk))
		is_closed = false;
	if (state->is_recorded && !state->has_hung_up)
		state->written_at_hang_up = written_so_far(sk, state->transport);
	if (state->is_recorded)
		report_close(ctx, state, !is_closed, state->arrived_at && !is_stamped_data_gone(sk, state, state->transport));
	if (is_closed)
		DELETE(sockets, &address);
}

INLINE int on_state_change(void *ctx, struct sock *sk, int new_state)
{
	if (new_state == IS_CONNECTED) {
		on_connected(sk);
	} else if (new_state == IS_CLOSED || LOAD(sk, __sk_common.skc_state) == IS_CONNECTED) {
		on_hang_up(ctx, sk, new_state == IS_CLOSED);
	} else if (cached_role(bpf_get_current_pid_tgid()) == ROLE_TARGET) {
		/* Only these two changes are sure to be made by the socket's owner. */
		if (new_state == IS_CONNECTING)
			begin_calling(sk);
		else if (new_state == IS_LISTENING)
			claim_port(sk, SOCKET_TCP);
	}
	return 0;
}
