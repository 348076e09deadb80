/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The target's own calls to other services, and who those are. */
#pragma once

enum { PEER_BITS = 22 }; /* its id travels in the place of a thread's */

#define PEER_NOTICE_INTERVAL 2000000000ULL /* so that any stretch of a recording names its peers */
#define LONGEST_CALL ((1ULL << 40) - 1)

/* A socket that the target bound to a name or a port may be connected to a client, so it gets no address. */
INLINE void read_peer_address(struct sock *sk, struct peer_record *record)
{
	u16 family = PEEK(sk, __sk_common.skc_family), protocol = PEEK(sk, sk_protocol);

	if (family == FAMILY_UNIX && HAS_UNIX_SOCKETS && !PEEK((struct unix_sock *)sk, addr)) {
		struct unix_address *address = PEEK((struct unix_sock *)PEEK((struct unix_sock *)sk, peer), addr);
		u64 size = PEEK(address, len) - sizeof(family);

		BARRIER_ON(size);
		if (size <= sizeof(record->address)) {
			record->family = FAMILY_UNIX;
			bpf_probe_read_kernel(record->address, size, UNIX_PATH(address));
		}
	} else if ((family == FAMILY_IPV4 || family == FAMILY_IPV6) &&
		   (protocol == PROTOCOL_TCP || (protocol == PROTOCOL_UDP && !(PEEK_SOCKET_LOCKS(sk) & BOUND_TO_PORT)))) {
		record->family = family;
		record->port = __builtin_bswap16(PEEK(sk, __sk_common.skc_dport));
		if (family == FAMILY_IPV4)
			bpf_probe_read_kernel(record->address, 4, &sk->__sk_common.skc_daddr);
		else if (HAS_IPV6)
			bpf_probe_read_kernel(record->address, 16, &sk->__sk_common.skc_v6_daddr);
	}
}

/* Leaves the peer's record in the CPU's scratch space, and returns its id: a hash of the address, or 0 for none. */
SHARED u32 prepare_peer_record(u64 address)
{
	struct peer_record *record = ONLY_ENTRY(peer_records);

	if (!record)
		return 0;
	*record = (struct peer_record){ .kind = KIND_PEER };
	read_peer_address((void *)address, record);
	u64 hash = record->port;

	for (u32 word = 0; word < sizeof(record->address) / 8; word++)
		hash = (hash ^ ((u64 *)record->address)[word] ^ hash >> 32) * 0x9e3779b97f4a7c15ULL;
	record->peer = record->family ? (hash >> (64 - PEER_BITS) ?: 1) : 0;
	return record->peer;
}

INLINE struct socket_state *begin_calling(struct sock *sk)
{
	struct shared_state *shared = ONLY_ENTRY(shared_state);

	if (shared && !shared->makes_calls)
		shared->makes_calls = true;
	return state_of(sk, 0);
}

INLINE void on_call_sent(struct sock *sk, u32 tid)
{
	struct socket_state *state = begin_calling(sk);
	u32 inode = SOCKET_INODE(LOAD, sk);

	if (!state)
		return;
	if (state->inode != inode) {
		state->inode = inode;
		state->peer = prepare_peer_record(address_of(sk));
		claim_connection(sk);
	}
	/* On a shared connection, a proxy may send the next call before it reads a reply that is waiting. */
	if (state->arrived_at) {
		state->passed_asked_at = state->asked_at;
		state->passed_arrived_at = state->arrived_at;
	}
	state->caller = tid;
	state->asked_at = bpf_ktime_get_ns();
	state->arrived_at = 0;
}

/* A peer on this host is also named by its cgroup, which is that of the thread that delivers its reply. */
INLINE void name_peer(void *ctx, struct sock *sk, struct cpu_state *cpu, u32 peer, u64 now)
{
	u64 *named_at = LOOKUP(peers, &peer);
	struct peer_record *record = ONLY_ENTRY(peer_records);

	if (!peer || !record || (named_at && now - *named_at < PEER_NOTICE_INTERVAL))
		return;
	struct cgroup_subsys_state *css = is_delivered_by_sender(cpu) ? current_css() : NULL;

	prepare_peer_record(address_of(sk));
	record->ts = now;
	record->group = css ? group_id(css) : 0;
	record->local_pid = css ? current_service() : 0;
	if (!OUTPUT(ctx, record, sizeof(*record)))
		UPDATE(peers, &peer, &now);
	describe_ancestry(ctx, css, false, now);
}

INLINE void on_reply_arrived(void *ctx, struct sock *sk, struct cpu_state *cpu)
{
	struct socket_state *state = makes_calls() ? known_socket(sk) : NULL;

	if (!state || state->transport || !state->asked_at || state->inode != SOCKET_INODE(LOAD, sk))
		return;
	cpu->delivery_peer = state->peer;
	if (state->arrived_at)
		return;
	state->replier = is_delivered_by_sender(cpu) ? cpu->running : 0;
	state->arrived_at = bpf_ktime_get_ns();
	name_peer(ctx, sk, cpu, state->peer, state->arrived_at);
}

/* Each piece of a reply is reported, with the time since the call. */
INLINE void on_reply_read(void *ctx, struct sock *sk, u32 tid)
{
	struct socket_state *state = known_socket(sk);

	if (!state || state->transport || state->inode != SOCKET_INODE(LOAD, sk))
		return;
	u64 now = bpf_ktime_get_ns(), asked_at = state->asked_at, arrived_at = state->arrived_at;

	if (!arrived_at) {
		asked_at = state->passed_asked_at;
		arrived_at = state->passed_arrived_at;
	}
	if (asked_at && arrived_at > asked_at && now >= arrived_at && now - asked_at < LONGEST_CALL) {
		struct call_record record = {
			.ts = now,
			.kind = KIND_CALL,
			.tid = tid,
			.peer = state->peer,
			.length = arrived_at - asked_at,
			.caller = state->caller,
			.unread = now - arrived_at,
			.replier = state->replier,
		};

		emit(ctx, &record);
	}
	state->arrived_at = state->passed_arrived_at = 0;
}
