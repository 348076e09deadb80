/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a socket is, and what it holds. */
#pragma once

enum {
	FAMILY_UNIX = 1,
	FAMILY_IPV4 = 2,
	FAMILY_IPV6 = 10,
	TYPE_STREAM = 1,
	PROTOCOL_TCP = 6,
	PROTOCOL_UDP = 17,
	PROTOCOL_MPTCP = 262,
	IS_CONNECTED = 1,
	IS_CONNECTING = 2,
	IS_ACCEPTING = 3,
	IS_CLOSED = 7,
	IS_LISTENING = 10,
	BOUND_TO_ADDRESS = 4, /* SOCK_BINDADDR_LOCK */
	BOUND_TO_PORT = 8, /* SOCK_BINDPORT_LOCK */
	SOCKET_MPTCP = 16, /* recorded as SOCKET_TCP */
};

INLINE bool is_listening(struct sock *sk)
{
	return LOAD(sk, __sk_common.skc_state) == IS_LISTENING;
}

/*
 * An accepted socket inherits its listener's backlog, but that may be 0. TCP also notes the
 * interface that the connection came in on, in a multicast field that a stream cannot set.
 */
INLINE bool is_tcp_server(struct sock *sk, u16 family)
{
	if (LOAD(sk, sk_max_ack_backlog) || is_listening(sk))
		return true;
	struct tcp_sock *tcp = AS_TCP(sk);

	if (!tcp)
		return false;
	if (family == FAMILY_IPV4 || !HAS_IPV6)
		return LOAD(tcp, inet_conn.icsk_inet.mc_index);
	struct ipv6_pinfo *ipv6 = LOAD(tcp, inet_conn.icsk_inet.pinet6);

	/* IPV6_RECVPKTINFO has it noted for outbound connections too. */
	return LOAD(ipv6, mcast_oif) && !LOAD(ipv6, rxopt.all);
}

/* 0 for what a server does not answer on, such as its own outbound connections. */
INLINE u8 inbound_transport(struct sock *sk)
{
	u16 family = LOAD(sk, __sk_common.skc_family);

	if (family == FAMILY_IPV4 || family == FAMILY_IPV6) {
		u16 protocol = LOAD(sk, sk_protocol);

		if (protocol == PROTOCOL_TCP)
			return is_tcp_server(sk, family) ? SOCKET_TCP : 0;
		if (protocol == PROTOCOL_UDP)
			return LOAD(sk, __sk_common.skc_state) == IS_CONNECTED ? 0 : SOCKET_UDP;
		if (protocol == PROTOCOL_MPTCP)
			return is_mptcp_server(sk) ? SOCKET_MPTCP : 0;
	} else if (family == FAMILY_UNIX && HAS_UNIX_SOCKETS) {
		/* An accepted socket inherits its listener's address. */
		if (LOAD(sk, sk_type) == TYPE_STREAM && PEEK((struct unix_sock *)sk, addr))
			return SOCKET_UNIX;
	}
	return 0;
}

INLINE u8 as_recorded(u8 transport)
{
	return transport == SOCKET_MPTCP ? SOCKET_TCP : transport;
}

/* Unlike the address, it is not reused at once. 0 until the socket is accepted. */
#define SOCKET_INODE(read, sk) ((u32)read(read(read(read(sk, sk_socket), file), f_inode), i_ino))

INLINE u16 local_port(struct sock *sk, u8 transport)
{
	return transport == SOCKET_UNIX ? 0 : LOAD(sk, __sk_common.skc_num);
}

INLINE struct served_port port_of(struct sock *sk, u8 transport)
{
	if (transport == SOCKET_UNIX && HAS_UNIX_SOCKETS) {
		struct unix_address *name = PEEK((struct unix_sock *)sk, addr);

		return (struct served_port){ .network = (u64)name, .port = PEEK(name, len) };
	}
	return (struct served_port){
		.network = (u64)PEEK(sk, __sk_common.skc_net.net),
		.port = PEEK(sk, __sk_common.skc_num),
	};
}

/* Notes that the target serves it. True if that is news. */
INLINE bool claim_port(struct sock *sk, u8 transport)
{
	struct served_port port = port_of(sk, transport);
	u64 never = 0;

	return !LOOKUP(ports, &port) && !UPDATE(ports, &port, &never);
}

/* The sequence number that the server has written up to; 0 where there are none. */
INLINE u32 written_so_far(struct sock *sk, u8 transport)
{
	struct tcp_sock *tcp = transport == SOCKET_TCP ? AS_TCP(sk) : NULL;

	if (tcp)
		return LOAD(tcp, write_seq);
	return transport == SOCKET_MPTCP ? MPTCP_COUNT(sk, write_seq) : 0;
}

/* Datagrams, or pieces of a stream, that wait to be read. */
INLINE u32 queued_packets(struct sock *sk, u8 transport)
{
	u32 queued = LOAD(sk, sk_receive_queue.qlen);

	if (transport == SOCKET_UDP)
		return queued + PEEK((struct udp_sock *)sk, reader_queue.qlen);
	return transport == SOCKET_MPTCP ? queued + mptcp_readers_queue(sk) : queued;
}
