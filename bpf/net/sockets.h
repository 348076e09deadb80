/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The target's reads and sends on the sockets that it serves. */
#pragma once

enum {
	BOUND_BY_USER = 4 | 8, /* SOCK_BINDADDR_LOCK, SOCK_BINDPORT_LOCK */
	READ_TAKES_NOTHING = 0x2 | 0x2000, /* MSG_PEEK, MSG_ERRQUEUE */
	TRAFFIC_NOTICE_INTERVAL = 250000000, /* every chunk of a busy port gets one */
};

/* The first time the target uses a socket. */
INLINE void adopt(struct sock *sk, struct socket_state *state, u32 id, u8 transport, bool speaks_first)
{
	state->id = id;
	state->is_client = speaks_first && !(SOCKET_LOCKS(sk) & BOUND_BY_USER);
	if (as_recorded(transport) == SOCKET_TCP) {
		struct served_port port = port_of(sk);
		u64 never = 0;

		if (!LOOKUP(ports, &port))
			UPDATE(ports, &port, &never);
	}
}

/* `bytes` is 0 where only the answer shows that the client was waiting. */
INLINE void report_read(void *ctx, struct sock *sk, struct socket_state *state, u8 transport, u32 bytes,
			u64 arrived_at, u64 now)
{
	struct read_record record = {
		.ts = now,
		.kind = KIND_READ,
		.transport = as_recorded(transport),
		.port = local_port(sk, transport),
		.socket = SOCKET_ID(LOAD, sk),
		.tid = bpf_get_current_pid_tgid(),
		.bytes = bytes > 0xffff ? 0xffff : bytes,
		.left = state->later_messages,
		.unread = arrived_at && arrived_at < now ? now - arrived_at : 0,
	};

	if (state->id != record.socket)
		adopt(sk, state, record.socket, transport, false);
	if (state->is_client)
		return;
	if (transport == SOCKET_UDP) {
		u32 left = queued_packets(sk, transport);

		record.left = left > 0xffff ? 0xffff : left;
		report_drops(ctx, sk, state, transport);
	}
	state->later_messages = 0;
	emit(ctx, &record);
}

/* `taken_at`, unless it is accounted for, or something other than the last `sent` bytes has answered it. */
INLINE u64 taken_unanswered(struct sock *sk, struct socket_state *state, u8 transport, u32 sent)
{
	u64 taken_at = state->taken_at;

	BARRIER();
	if (taken_at <= state->reported_at)
		return 0;
	return as_recorded(transport) != SOCKET_TCP || state->taken_written == written_so_far(sk, transport) - sent ? taken_at : 0;
}

INLINE int on_read(void *ctx, struct sock *sk, int bytes, int flags)
{
	u32 tid = bpf_get_current_pid_tgid();

	if (bytes <= 0 || flags & READ_TAKES_NOTHING || cached_role(tid) != ROLE_TARGET)
		return 0;
	u8 transport = inbound_transport(sk);

	if (!transport) {
		on_reply_read(ctx, known_socket(sk), tid);
		return 0;
	}
	struct socket_state *state = state_of(sk, transport);

	if (!state)
		return 0;
	u64 latest = state->arrived_at;
	/* There is an earlier stamp if more arrived while this call took the first of it. */
	u64 arrived_at = (as_recorded(transport) == SOCKET_TCP ? taken_unanswered(sk, state, transport, 0) : 0) ?: latest;

	state->reported_at = latest ?: state->taken_at;
	/* What is left over arrived with it, or at least no earlier. */
	if (!queued_packets(sk, transport))
		state->arrived_at = 0;
	state->shows_reads = true;
	report_read(ctx, sk, state, transport, bytes, arrived_at, bpf_ktime_get_ns());
	return 0;
}

INLINE bool is_stamped_data_gone(struct sock *sk, struct socket_state *state, u8 transport)
{
	struct tcp_sock *tcp = transport == SOCKET_TCP ? AS_TCP(sk) : NULL;

	return tcp ? tcp_has_passed(tcp, state->sequence) : !queued_packets(sk, transport);
}

/*
 * No hook fires for splice() or a zero-copy receive, and a function hook misses a read
 * that was already waiting when it was attached. So a send looks for data that is gone
 * without a read. Returns when it arrived, or 0.
 *
 * A quick client's next request can arrive before the send returns. The stamp that
 * this send answers has then moved from `arrived_at` to `taken_at`.
 */
INLINE u64 unseen_read(struct sock *sk, struct socket_state *state, u8 transport, u32 sent)
{
	bool has_sequence = as_recorded(transport) == SOCKET_TCP;
	u64 latest = state->arrived_at;

	BARRIER();
	if (latest <= state->reported_at)
		return 0;
	/* Without sequence numbers, a second thread in mid-read would look the same. */
	if (!has_sequence && (state->shows_reads || (transport == SOCKET_UNIX && state->peer != UNIX_PEER(sk))))
		return 0;
	bool came_after_answer = has_sequence && (s32)(state->written + sent - written_so_far(sk, transport)) > 0;

	if (came_after_answer || !is_stamped_data_gone(sk, state, transport))
		latest = 0;
	BARRIER();
	u64 earlier = taken_unanswered(sk, state, transport, sent);

	if (latest || earlier)
		state->reported_at = latest > earlier ? latest : earlier;
	return earlier ?: latest;
}

/* A server that speaks first answers the connection itself. Returns when that was made, or 0. */
INLINE u64 greeted_connection(struct sock *sk, struct socket_state *state, u8 transport)
{
	if (state->id || (transport == SOCKET_UNIX && state->peer != UNIX_PEER(sk)))
		return 0;
	return state->connected_at;
}

/* By now the client may have replied, and a preemptible kernel may have throttled the sender. */
#define LAST_BYTE_LEFT_AT(read, tcp) \
	((tcp) && read(tcp, snd_nxt) == read(tcp, write_seq) ? read(tcp, tcp_wstamp_ns) : 0)

INLINE u64 time_since_last_byte(struct sock *sk, u8 transport, u64 now)
{
	u64 left_at = 0;

	if (transport == SOCKET_TCP) {
		struct tcp_sock *tcp = AS_TCP(sk);

		left_at = LAST_BYTE_LEFT_AT(LOAD, tcp);
	} else if (transport == SOCKET_MPTCP) {
		struct tcp_sock *subflow = only_subflow(sk);

		left_at = LAST_BYTE_LEFT_AT(PEEK, subflow);
	}
	return left_at && left_at < now ? now - left_at : 0;
}

INLINE int on_send(void *ctx, struct sock *sk, int bytes, bool is_function_hook)
{
	u32 tid = bpf_get_current_pid_tgid();

	if (bytes <= 0 || cached_role(tid) != ROLE_TARGET)
		return 0;
	u8 transport = inbound_transport(sk);
	struct socket_state *state = state_of(sk, transport);

	if (!state)
		return 0;
	if (!transport) {
		on_call_sent(state);
		return 0;
	}
	u64 now = bpf_ktime_get_ns();
	/* Datagrams cannot be spliced. */
	bool may_hide_read = transport != SOCKET_UDP || (is_function_hook && !state->id);
	u64 arrived_at = may_hide_read ? unseen_read(sk, state, transport, bytes) : 0;

	arrived_at = arrived_at ?: greeted_connection(sk, state, transport);
	if (arrived_at)
		report_read(ctx, sk, state, transport, 0, arrived_at, now);
	struct send_record record = {
		.ts = now,
		.kind = KIND_SEND,
		.transport = as_recorded(transport),
		.port = local_port(sk, transport),
		.socket = SOCKET_ID(LOAD, sk),
		.tid = tid,
		.bytes = bytes,
		.late = time_since_last_byte(sk, transport, now),
	};

	if (transport == SOCKET_UDP && state->id != record.socket)
		adopt(sk, state, record.socket, transport, true);
	if (!state->is_client)
		emit(ctx, &record);
	return 0;
}

/* Stands in where a kernel lacks some of the hooks above. It fires however TCP data is taken. */
INLINE int on_tcp_data_taken(void *ctx, struct sock *sk)
{
	if (cached_role(bpf_get_current_pid_tgid()) != ROLE_TARGET || inbound_transport(sk) != SOCKET_TCP)
		return 0;
	struct served_port port = port_of(sk);
	u64 now = bpf_ktime_get_ns(), *noticed_at = LOOKUP(ports, &port);
	struct traffic_record record = { .ts = now, .kind = KIND_TRAFFIC, .transport = SOCKET_TCP, .port = port.port };

	if (!noticed_at || now - *noticed_at > TRAFFIC_NOTICE_INTERVAL) {
		UPDATE(ports, &port, &now);
		emit(ctx, &record);
	}
	return 0;
}

INLINE int on_state_change(void *ctx, struct sock *sk, int new_state)
{
	if (new_state == IS_CONNECTED)
		on_connection(sk);
	struct socket_state *state = new_state == IS_CLOSED ? known_socket(sk) : NULL;

	if (!state)
		return 0;
	if (state->id) {
		struct close_record record = { .ts = bpf_ktime_get_ns(), .kind = KIND_CLOSE, .socket = state->id };

		emit(ctx, &record);
	}
	u64 address = (u64)sk;

	DELETE(sockets, &address);
	return 0;
}
