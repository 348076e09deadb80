/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What is remembered of each socket, by its address. */
#pragma once

INLINE struct socket_state *known_socket(struct sock *sk)
{
	u64 address = (u64)sk;

	return LOOKUP(sockets, &address);
}

/* Only TCP tells of a close, so the entry may be left from another kind of socket at this address. */
INLINE struct socket_state *state_of(struct sock *sk, u8 transport)
{
	struct socket_state *state = known_socket(sk);

	if (state && state->transport == transport)
		return state;
	struct socket_state fresh = { .drops = socket_drops(sk), .transport = transport };
	u64 address = (u64)sk;

	/* A full table drops its idlest socket, which holds nothing unread, so this hardly ever fails. */
	if (UPDATE(sockets, &address, &fresh))
		count_untracked();
	return LOOKUP(sockets, &address);
}
