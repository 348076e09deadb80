/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tells the connections that have the target at both ends. Addresses and ports cannot, since NAT rewrites them and
 * they are reused. The two initial sequence numbers are the same from either end.
 */
#pragma once

/* An older connection is known only once the client's first send has returned, which may be after the read. */
enum { TIER_CHECKS = 8 };

/* The kernel counts a client's SYN among its acknowledged bytes. */
INLINE u64 connection_key(struct tcp_sock *tcp, bool is_client)
{
	u32 own = LOAD(tcp, snd_una) - LOAD(tcp, bytes_acked) + is_client;
	u32 other = LOAD(tcp, rcv_nxt) - LOAD(tcp, bytes_received);

	return is_client ? (u64)own << 32 | other : (u64)other << 32 | own;
}

INLINE bool makes_calls(void)
{
	struct shared_state *shared = ONLY_ENTRY(shared_state);

	return shared && shared->makes_calls;
}

INLINE void claim_connection(struct sock *sk)
{
	struct tcp_sock *tcp = LOAD(sk, sk_protocol) == PROTOCOL_TCP ? AS_TCP(sk) : NULL;

	if (tcp) {
		u64 key = connection_key(tcp, true);
		u32 nothing = 0;

		UPDATE(own_connections, &key, &nothing);
	}
}

INLINE bool is_from_target(struct sock *sk, u8 transport)
{
	if (transport == SOCKET_UNIX)
		return cached_role(PEEK(PEEK(sk, sk_peer_pid), numbers[0].nr)) == ROLE_TARGET;
	struct tcp_sock *tcp = transport == SOCKET_TCP && makes_calls() ? AS_TCP(sk) : NULL;

	if (!tcp)
		return false;
	u64 key = connection_key(tcp, false);

	return LOOKUP(own_connections, &key) != NULL;
}

INLINE u8 tier_flag(struct sock *sk, struct socket_state *state, u8 transport)
{
	if (!state->is_inner && state->tier_checks < TIER_CHECKS) {
		state->is_inner = is_from_target(sk, transport);
		state->tier_checks = transport == SOCKET_TCP && !state->connected_at ? state->tier_checks + 1 : TIER_CHECKS;
	}
	return state->is_inner ? MESSAGE_INNER : 0;
}
