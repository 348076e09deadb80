/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* When data arrived. A socket has no owner until it is read, so arrivals are stamped on every inbound one. */
#pragma once

enum {
	SMALL_SEGMENT = 512,
	MESSAGE_GAP = 1000000,
};

INLINE void report_drops(void *ctx, struct sock *sk, struct socket_state *state, u8 transport)
{
	u32 drops = socket_drops(sk);

	/* A listener also drops the bare ACKs that TCP_DEFER_ACCEPT waits through. */
	if ((s32)(drops - state->drops) > 0 && (transport != SOCKET_TCP || state->was_full)) {
		struct drops_record record = {
			.ts = bpf_ktime_get_ns(),
			.kind = KIND_DROPS,
			.transport = transport,
			.port = local_port(sk, transport),
			.count = drops - state->drops,
		};

		emit(ctx, &record);
	}
	state->drops = drops;
	state->was_full = LOAD(sk, sk_ack_backlog) >= LOAD(sk, sk_max_ack_backlog);
}

/* Requests share an HTTP/2 connection, so each needs the time of its own bytes. */
INLINE void report_packet(void *ctx, struct sock *sk, struct socket_state *state, u32 start, u32 end, u64 now)
{
	struct packet_record record = {
		.ts = now,
		.kind = KIND_PACKET,
		.transport = SOCKET_TCP,
		.port = local_port(sk, SOCKET_TCP),
		.socket = state->id,
		.flags = state->is_inner * MESSAGE_INNER | (state->talk.protocol == SPEAKS_HTTP2) * MESSAGE_FRAMED,
		.position = start,
		.bytes = end - start,
	};

	if (state->is_recorded && end != start)
		emit(ctx, &record);
}

/* So that one that is never read is known too. */
INLINE void report_arrival(void *ctx, struct sock *sk, struct socket_state *state, u8 transport, u64 now)
{
	if (!state->is_recorded && !state->is_port_checked && transport != SOCKET_UDP) {
		struct served_port port = port_of(sk, transport);

		state->is_recorded = LOOKUP(ports, &port) != NULL;
		state->is_port_checked = true;
	}
	if (!state->is_recorded)
		return;
	struct arrive_record record = {
		.ts = now,
		.kind = KIND_ARRIVE,
		.transport = as_recorded(transport),
		.port = local_port(sk, transport),
		.socket = state->id,
		.flags = tier_flag(sk, state, transport),
	};

	emit(ctx, &record);
}

/* The pieces of one request come full or close together. Small ones far apart are further requests. */
INLINE void note_later_arrival(struct socket_state *state, u32 bytes, u64 now)
{
	if (bytes < SMALL_SEGMENT && now - state->last_arrival > MESSAGE_GAP)
		state->later_messages++;
	state->last_arrival = now;
}

/*
 * All before it has been taken. If no read was seen to take it, its stamp is kept for `unseen_read`.
 * That may be running on another CPU, so each stamp is written after what goes with it.
 */
INLINE void note_first_unread(struct socket_state *state, u64 now, u32 written, u32 sequence)
{
	bool holds_same_request = state->taken_at > state->reported_at && state->taken_written == state->written;

	if (state->arrived_at > state->reported_at && !holds_same_request) {
		state->taken_written = state->written;
		BARRIER();
		state->taken_at = state->arrived_at;
	}
	BARRIER();
	state->written = written;
	state->sequence = sequence;
	state->later_messages = 0;
	BARRIER();
	state->arrived_at = state->last_arrival = now;
}

/* Other processes' reads clear nothing, so the socket itself says whether the stamped data is gone. */
INLINE bool tcp_has_passed(struct tcp_sock *tcp, u32 sequence)
{
	u32 consumed = LOAD(tcp, copied_seq);

	return sequence - consumed - 1 >= LOAD(tcp, rcv_nxt) - consumed;
}

INLINE void on_tcp_data(void *ctx, struct sock *sk, struct socket_state *state)
{
	struct tcp_sock *tcp = AS_TCP(sk);

	if (!tcp)
		return;
	u32 received = LOAD(tcp, rcv_nxt);
	u64 now = LOAD(tcp, tcp_clock_cache); /* TCP has just read the clock for this segment */

	if (received == LOAD(tcp, copied_seq))
		return;
	/* The end of a connection takes a sequence number, but is no data. */
	if (LOAD(sk, __sk_common.skc_state) != IS_CONNECTED && received - LOAD(tcp, copied_seq) == 1)
		return;
	bool is_first = !state->arrived_at || tcp_has_passed(tcp, state->sequence);
	u8 protocol = state->talk.protocol;

	if (is_first)
		note_first_unread(state, now, LOAD(tcp, write_seq), received);
	else
		note_later_arrival(state, received - state->last_sequence, now);
	if (protocol == SPEAKS_HTTP2 || (protocol == SPEAKS_UNKNOWN && !is_first))
		report_packet(ctx, sk, state, state->last_sequence ?: LOAD(tcp, copied_seq), received, now);
	else if (is_first)
		report_arrival(ctx, sk, state, SOCKET_TCP, now);
	state->last_sequence = received;
}

INLINE void on_udp_data(void *ctx, struct sock *sk, struct socket_state *state, struct cpu_state *cpu)
{
	if (state->inode && state->inode == SOCKET_INODE(LOAD, sk) && !state->is_client) {
		/* With no connection to go by, the socket's latest sender speaks for its next read. */
		state->is_inner = cpu->running && cpu->running_role == ROLE_TARGET && is_delivered_by_sender(cpu);
		report_arrival(ctx, sk, state, SOCKET_UDP, bpf_ktime_get_ns());
	} else if (queued_packets(sk, SOCKET_UDP) == 1) {
		state->arrived_at = bpf_ktime_get_ns();
	}
}

/* MPTCP merges packets, so the length of its queue does not tell whether earlier data is still there. */
INLINE void on_mptcp_data(struct sock *sk, struct socket_state *state)
{
	u32 consumed = MPTCP_COUNT(sk, bytes_consumed);

	if (!state->arrived_at || consumed != state->sequence)
		note_first_unread(state, bpf_ktime_get_ns(), written_so_far(sk, SOCKET_MPTCP), consumed);
}

#define UNIX_PEER(sk) (HAS_UNIX_SOCKETS ? SOCKET_INODE(PEEK, PEEK((struct unix_sock *)(sk), peer)) : 0)

/* Nothing tells of a Unix socket's close, so the sender's id tells this one from the last at its address. */
INLINE void on_unix_data(void *ctx, struct sock *sk, struct socket_state *state)
{
	u64 now = bpf_ktime_get_ns(); /* first, so that a read of what is found queued comes later */
	u32 queued = queued_packets(sk, SOCKET_UNIX);

	if (queued > 1)
		return;
	/* The packet names its sender at less cost, unless a quick reader has taken it already. */
	u32 peer = SOCKET_INODE(LOAD, LOAD(LOAD(sk, sk_receive_queue.next), sk));

	if (!queued || !queued_packets(sk, SOCKET_UNIX) || !peer)
		peer = UNIX_PEER(sk);
	if (state->peer != peer)
		*state = (struct socket_state){ .transport = SOCKET_UNIX, .peer = peer, .id = new_socket_id() };
	if (queued || !state->shows_reads)
		note_first_unread(state, now, 0, 0);
	if (queued)
		report_arrival(ctx, sk, state, SOCKET_UNIX, now);
}

/* A listener's queue holds a packet for each connection, which names the socket that will be accepted. */
INLINE void on_unix_connection(struct sock *listener)
{
	struct sock *sk = LOAD(LOAD(listener, sk_receive_queue.prev), sk);
	struct socket_state fresh = { .connected_at = bpf_ktime_get_ns(), .transport = SOCKET_UNIX };
	u64 address = (u64)sk;

	if (!queued_packets(listener, SOCKET_UNIX))
		return;
	fresh.id = new_socket_id();
	fresh.peer = UNIX_PEER(sk);
	UPDATE(sockets, &address, &fresh);
}

/* The next wake-up on this CPU is the doing of whoever is at the socket's other end. */
INLINE struct cpu_state *note_delivery(struct sock *sk, bool is_from_client)
{
	struct settings *config = ONLY_ENTRY(settings);
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	if (!config || !cpu)
		return NULL;
	cpu->delivery = is_from_client ? CAUSE_CLIENT : CAUSE_PEER;
	cpu->delivery_peer = 0;
	cpu->delivery_is_remote = network_card_of(sk) > config->cpus;
	return cpu;
}

INLINE int on_data_ready(void *ctx, struct sock *sk)
{
	u8 transport = inbound_transport(sk);
	struct cpu_state *cpu = note_delivery(sk, transport);

	if (!cpu)
		return 0;
	if (!transport) {
		on_reply_arrived(ctx, sk, cpu);
		return 0;
	}
	struct socket_state *state = state_of(sk, transport);

	if (!state)
		return 0;
	if (is_listening(sk)) {
		struct served_port port = port_of(sk, SOCKET_TCP);

		if (transport == SOCKET_TCP && LOOKUP(ports, &port))
			report_drops(ctx, sk, state, transport);
		if (transport == SOCKET_UNIX)
			on_unix_connection(sk);
	} else if (transport == SOCKET_TCP) {
		on_tcp_data(ctx, sk, state);
	} else if (transport == SOCKET_UDP) {
		on_udp_data(ctx, sk, state, cpu);
	} else if (transport == SOCKET_UNIX) {
		on_unix_data(ctx, sk, state);
	} else {
		on_mptcp_data(sk, state);
	}
	return 0;
}
