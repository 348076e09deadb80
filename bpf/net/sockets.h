/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The target's reads and sends on the sockets that it serves. */
#pragma once

enum {
	BROKEN_PIPE = -32, /* -EPIPE */
	LONG_AGO = 1, /* as a time of arrival */
	READ_TAKES_NOTHING = 0x2 | 0x2000, /* MSG_PEEK, MSG_ERRQUEUE */
	TRAFFIC_NOTICE_INTERVAL = 250000000, /* every chunk of a busy port gets one */
};

#define LONGEST_UNREAD ((1ULL << 48) - 1) /* three days */

/* A connection that has been reported as closed must not come back as a new one. */
INLINE struct socket_state *state_in_use(struct sock *sk, u8 transport)
{
	bool is_closed = transport == SOCKET_TCP && LOAD(sk, __sk_common.skc_state) == IS_CLOSED;

	return is_closed ? known_socket(sk) : state_of(sk, transport);
}

/* Does nothing but the first time that the target uses a socket. */
INLINE void adopt(struct sock *sk, struct socket_state *state, u8 transport, bool speaks_first)
{
	u32 inode = SOCKET_INODE(LOAD, sk);

	if (state->inode == inode)
		return;
	if (state->inode) { /* it is left from an earlier socket at this address */
		state->id = new_socket_id();
		state->talk = (struct conversation){};
		state->is_inner = state->tier_checks = state->has_hung_up = 0;
	}
	state->inode = inode;
	state->is_recorded = true;
	state->is_client = speaks_first && !(SOCKET_LOCKS(sk) & (BOUND_TO_ADDRESS | BOUND_TO_PORT));
	if (transport != SOCKET_UDP)
		claim_port(sk, transport);
}

INLINE u32 flags_of(void *ctx, struct sock *sk, struct socket_state *state, u8 transport, u32 bytes, bool is_read,
		    bool is_opening, u64 now)
{
	u32 flags = bytes && transport != SOCKET_UDP ? message_flags(ctx, sk, state, bytes, is_read, is_opening, now) : 0;

	return flags | tier_flag(sk, state, transport);
}

INLINE void report_close(void *ctx, struct socket_state *state, bool may_send, bool has_unread)
{
	struct close_record record = { .kind = KIND_CLOSE, .may_send = may_send, .has_unread = has_unread };

	if (state->is_recorded && !(may_send && state->has_hung_up)) {
		record.ts = bpf_ktime_get_ns();
		record.socket = state->id;
		emit(ctx, &record);
	}
	state->has_hung_up = true;
}

/* `bytes` is 0 where only the answer shows that the client was waiting. */
INLINE void report_read(void *ctx, struct sock *sk, struct socket_state *state, u8 transport, u32 bytes,
			u64 arrived_at, u64 now)
{
	adopt(sk, state, transport, false);
	if (state->is_client)
		return;
	u32 flags = flags_of(ctx, sk, state, transport, bytes, true, false, now);
	u64 unread = arrived_at && arrived_at < now ? now - arrived_at : 0;
	struct read_record record = {
		.ts = now,
		.kind = KIND_READ,
		.transport = as_recorded(transport),
		.port = local_port(sk, transport),
		.socket = state->id,
		.tid = bpf_get_current_pid_tgid(),
		.bytes = bytes > 0xffff ? 0xffff : bytes,
		.left = state->later_messages,
		.unread = unread < LONGEST_UNREAD ? unread : LONGEST_UNREAD,
		.flags = flags,
	};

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

/* Every arrival on TCP is stamped before it can be read, except for data that comes with the SYN. */
INLINE bool is_older_than_hooks(struct sock *sk, struct socket_state *state)
{
	return !state->last_arrival && !state->connected_at && !state->inode &&
	       LOAD(sk, __sk_common.skc_state) != IS_ACCEPTING;
}

INLINE int on_read(void *ctx, struct sock *sk, int bytes, int flags)
{
	u32 tid = bpf_get_current_pid_tgid();

	if (bytes < 0 || flags & READ_TAKES_NOTHING || cached_role(tid) != ROLE_TARGET)
		return 0;
	u8 transport = inbound_transport(sk);

	if (!transport) {
		if (bytes)
			on_reply_read(ctx, sk, tid);
		return 0;
	}
	if (!bytes && transport != SOCKET_UNIX)
		return 0;
	struct socket_state *state = state_in_use(sk, transport);

	if (!state)
		return 0;
	if (!bytes) { /* no other hook tells that a Unix client has gone */
		if (state->inode == SOCKET_INODE(LOAD, sk))
			report_close(ctx, state, true, false);
		return 0;
	}
	u64 latest = state->arrived_at;
	/* There is an earlier stamp if more arrived while this call took the first of it. */
	u64 arrived_at = (as_recorded(transport) == SOCKET_TCP ? taken_unanswered(sk, state, transport, 0) : 0) ?: latest;

	if (transport == SOCKET_TCP && is_older_than_hooks(sk, state))
		arrived_at = LONG_AGO;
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
	if (state->inode || (transport == SOCKET_UNIX && state->peer != UNIX_PEER(sk)))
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

INLINE bool is_after_hang_up(struct sock *sk, struct socket_state *state, u8 transport)
{
	return state->has_hung_up && transport == SOCKET_TCP && written_so_far(sk, transport) != state->written_at_hang_up;
}

INLINE int on_send(void *ctx, struct sock *sk, int result, bool is_function_hook)
{
	u32 tid = bpf_get_current_pid_tgid(), bytes = result > 0 ? result : 0;

	if ((!bytes && result != BROKEN_PIPE) || cached_role(tid) != ROLE_TARGET)
		return 0;
	u8 transport = inbound_transport(sk);

	if (!bytes && transport != SOCKET_UNIX)
		return 0;
	if (!transport) {
		on_call_sent(sk, tid);
		return 0;
	}
	struct socket_state *state = state_in_use(sk, transport);

	if (!state || (!bytes && state->inode != SOCKET_INODE(LOAD, sk)))
		return 0;
	if (!bytes)
		report_close(ctx, state, true, false);
	u64 now = bpf_ktime_get_ns();
	bool is_opening = !state->inode;
	/* Neither datagrams nor frames are spliced. */
	bool may_hide_read = transport == SOCKET_UDP ? is_function_hook && is_opening : state->talk.protocol != SPEAKS_HTTP2;
	u64 arrived_at = may_hide_read ? unseen_read(sk, state, transport, bytes) : 0;

	arrived_at = arrived_at ?: greeted_connection(sk, state, transport);
	adopt(sk, state, transport, transport == SOCKET_UDP && !arrived_at);
	u32 flags = flags_of(ctx, sk, state, transport, bytes, false, is_opening, now);

	if (!arrived_at && is_opening && flags & MESSAGE_STATUS_LINE)
		arrived_at = LONG_AGO; /* it answers a request that was read before the trace */
	if (arrived_at && !(flags & MESSAGE_FRAMED))
		report_read(ctx, sk, state, transport, 0, arrived_at, now);
	struct send_record record = {
		.ts = now,
		.kind = KIND_SEND,
		.transport = as_recorded(transport),
		.port = local_port(sk, transport),
		.socket = state->id,
		.tid = tid,
		.bytes = bytes,
		.late = time_since_last_byte(sk, transport, now),
		.flags = flags | (!bytes || is_after_hang_up(sk, state, transport) ? MESSAGE_TOO_LATE : 0),
	};

	if (!state->is_client && !(flags & (MESSAGE_INTERIM | MESSAGE_UPKEEP)))
		emit(ctx, &record);
	return 0;
}

/* Stands in where a kernel lacks some of the hooks above. It fires however TCP data is taken. */
INLINE int on_tcp_data_taken(void *ctx, struct sock *sk)
{
	if (cached_role(bpf_get_current_pid_tgid()) != ROLE_TARGET || inbound_transport(sk) != SOCKET_TCP)
		return 0;
	struct served_port port = port_of(sk, SOCKET_TCP);
	u64 now = bpf_ktime_get_ns(), *noticed_at = LOOKUP(ports, &port);
	struct traffic_record record = { .ts = now, .kind = KIND_TRAFFIC, .transport = SOCKET_TCP, .port = port.port };

	if (!noticed_at || now - *noticed_at > TRAFFIC_NOTICE_INTERVAL) {
		UPDATE(ports, &port, &now);
		emit(ctx, &record);
	}
	return 0;
}
