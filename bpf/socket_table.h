/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What is remembered of each socket, by its address. */
#pragma once

INLINE struct socket_state *known_socket(struct sock *sk)
{
	u64 address = (u64)sk;

	return LOOKUP(sockets, &address);
}

INLINE struct socket_state *add_socket(struct sock *sk)
{
	struct socket_state fresh = { .drops = socket_drops(sk) };
	u64 address = (u64)sk;

	UPDATE(sockets, &address, &fresh);
	return LOOKUP(sockets, &address);
}
