/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What is remembered of each socket, by its address. */
#pragma once

/* As a number, which is all that a SHARED function takes. */
INLINE u64 address_of(struct sock *sk)
{
	u64 address = 0;

	bpf_probe_read_kernel(&address, sizeof(address), &sk);
	return address;
}

/* Each CPU counts by itself: of two, one gives out 2, 4, 6 and the other 3, 5, 7. */
INLINE u32 new_socket_id(void)
{
	struct settings *config = ONLY_ENTRY(settings);
	struct cpu_state *cpu = ONLY_ENTRY(cpus);

	return config && cpu ? ++cpu->socket_count * config->cpus + bpf_get_smp_processor_id() : 0;
}

INLINE struct socket_state *known_socket(struct sock *sk)
{
	u64 address = (u64)sk;

	return LOOKUP(sockets, &address);
}

/* A function of its own, since a program and all that it calls at once share 512 bytes of stack. */
SHARED int add_socket(u64 address, u32 transport, u32 drops)
{
	struct socket_state fresh = { .id = new_socket_id(), .drops = drops, .transport = transport };

	/* A full table drops its idlest socket, which holds nothing unread, so this hardly ever fails. */
	if (UPDATE(sockets, &address, &fresh))
		count_untracked();
	return 0;
}

/* Only TCP tells of a close, so the entry may be left from another kind of socket at this address. */
INLINE struct socket_state *state_of(struct sock *sk, u8 transport)
{
	struct socket_state *state = known_socket(sk);

	if (state && state->transport == transport)
		return state;
	add_socket(address_of(sk), transport, socket_drops(sk));
	return known_socket(sk);
}
