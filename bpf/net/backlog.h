/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the target has open when the trace starts: its listeners, and data that is already waiting for it. */
#pragma once

enum {
	FILE_TYPE = 0170000,
	FILE_SOCKET = 0140000,
	LONGEST_ACCEPT_QUEUE = 4096, /* net.core.somaxconn, unless it is raised */
};

/* Stamps it as of now, which is before time 0. Python collects these records itself. */
SHARED int note_older_data(u64 address, u32 transport)
{
	struct sock *sk = (void *)address;
	struct tcp_sock *tcp = (void *)address;
	struct backlog *found = ONLY_ENTRY(backlog);
	struct socket_state fresh = { .transport = transport, .arrived_at = bpf_ktime_get_ns() };

	if (!found || !PEEK(sk, sk_receive_queue.qlen) || LOOKUP(sockets, &address))
		return 0;
	if (transport == SOCKET_TCP && PEEK(sk, __sk_common.skc_state) != IS_CONNECTED)
		return 0;
	fresh.id = new_socket_id();
	fresh.is_recorded = true;
	fresh.last_arrival = fresh.arrived_at;
	if (transport == SOCKET_TCP) {
		fresh.sequence = fresh.last_sequence = PEEK(tcp, rcv_nxt);
		fresh.written = PEEK(tcp, write_seq);
	} else {
		fresh.peer = UNIX_PEER(sk);
	}
	UPDATE(sockets, &address, &fresh);
	u64 count = found->count;

	if (count >= BACKLOG_RECORDS)
		return 0;
	found->records[count] = (struct arrive_record){
		.ts = fresh.arrived_at,
		.kind = KIND_ARRIVE,
		.transport = transport,
		.port = transport == SOCKET_TCP ? PEEK(sk, __sk_common.skc_num) : 0,
		.socket = fresh.id,
	};
	found->count = count + 1;
	return 0;
}

/* Takes a link of an accept queue, and returns the next in `backlog`. False at the end. */
SHARED int note_queued_connection(u64 listener, u32 transport)
{
	struct backlog *found = ONLY_ENTRY(backlog);

	if (!found || !found->link || found->link == (u64)&((struct sock *)listener)->sk_receive_queue)
		return false;
	struct request_sock *request = (void *)found->link;
	struct sk_buff *packet = (void *)found->link;

	note_older_data((u64)(transport == SOCKET_TCP ? PEEK(request, sk) : PEEK(packet, sk)), transport);
	found->link = transport == SOCKET_TCP ? (u64)PEEK(request, dl_next) : (u64)PEEK(packet, next);
	return true;
}

INLINE int on_open_file(struct task_struct *task, struct file *file)
{
	struct backlog *found = ONLY_ENTRY(backlog);

	if (!found || cached_role(LOAD(task, pid)) != ROLE_TARGET)
		return 0;
	if ((PEEK(PEEK(file, f_inode), i_mode) & FILE_TYPE) != FILE_SOCKET)
		return 0;
	struct sock *sk = PEEK((struct socket *)PEEK(file, private_data), sk);
	u16 family = PEEK(sk, __sk_common.skc_family);
	bool is_tcp = (family == FAMILY_IPV4 || family == FAMILY_IPV6) && PEEK(sk, sk_protocol) == PROTOCOL_TCP;
	bool is_unix = family == FAMILY_UNIX && HAS_UNIX_SOCKETS && PEEK((struct unix_sock *)sk, addr);
	u32 transport = is_tcp ? SOCKET_TCP : SOCKET_UNIX;

	if (PEEK(sk, sk_type) != TYPE_STREAM || !(is_tcp || is_unix))
		return 0;
	if (PEEK(sk, __sk_common.skc_state) != IS_LISTENING) {
		if (is_unix || PEEK(sk, sk_max_ack_backlog))
			note_older_data((u64)sk, transport);
		return 0;
	}
	if (!claim_port(sk, transport))
		return 0;
	found->link = is_tcp ? (u64)PEEK((struct inet_connection_sock *)sk, icsk_accept_queue.rskq_accept_head) :
			       (u64)PEEK(sk, sk_receive_queue.next);
	for (u32 i = 0; i < LONGEST_ACCEPT_QUEUE && note_queued_connection((u64)sk, transport); i++)
		;
	return 0;
}
