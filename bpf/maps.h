/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The tables. MAP and the operations on it come from the loader's header. */
#pragma once

enum {
	QUEUE_SLOTS = 256,
	RECENT_HOLDERS = 32,
	FRAME_HEADER_SIZE = 9,
	TID_BITS = 24,
	TID_MASK = (1 << TID_BITS) - 1,
};

/* What net/messages.h finds besides the flags that are recorded. */
enum { MESSAGE_STATUS_LINE = 1 << 16, MESSAGE_INTERIM = 1 << 17 };

/* How a system call names the bytes that it reads or sends. */
enum { BUFFER_UNKNOWN, BUFFER_PLAIN, BUFFER_VECTOR, BUFFER_MESSAGE };

struct any_record {
	u64 words[RECORD_SIZE / 8];
};

struct batch {
	struct batch_header header;
	struct any_record records[BATCH_RECORDS];
};

/* A cache, indexed by the low bits of the thread id: losing a slot costs only time. */
struct thread_slot {
	u64 identity; /* what the role was worked out from, with the role in the low bits */
	u64 woke_at; /* or was preempted; UNTIMED where schedstat has the time */
	u64 delay;
	u64 stamped_at;
	u32 waker; /* with a cause above TID_BITS */
	u32 tid;
};

struct holder {
	u64 since;
	u64 until;
	u64 group;
	u64 comm[2];
	u32 tid;
	s32 priority;
};

struct throttled_queue {
	u64 queue;
	u64 stamp;
};

struct cpu_state {
	u32 running; /* the watched thread on this CPU */
	u32 running_role;
	u64 running_stack;
	u8 in_timer;
	u8 delivery; /* a socket has just got data, so the next wake-up has this cause */
	u8 delivery_is_remote;
	u32 delivery_peer;
	u32 socket_count;
	u64 address_origin; /* what ADDRESS counts from */
	u64 switched_at; /* on the queue's clock */
	u64 stamped_at;
	u64 clock_offset; /* CLOCK_MONOTONIC minus the queue's clock */
	u64 clock_offset_at;
	u64 clock_was_late;
	u64 holder_count;
	u32 switch_sighting_count;
	u32 timer_sighting_count;
	u64 timer_queue_count;
	u64 timer; /* whose queues those are */
	u64 timer_link;
	u64 unnamed_group;
	u64 knows_own_queue; /* this and the next two serve BCC's kprobes */
	u64 visited_group;
	u64 visited_queue;
	u64 group_record_busy;
	struct group_record group_record;
	struct holder holders[RECENT_HOLDERS];
	u64 queue_signatures[QUEUE_SLOTS];
	struct throttled_queue timer_queues[MAX_THROTTLED_CPUS];
	/* Apart, because under PREEMPT_RT the timers run in a thread, which a switch can interrupt. */
	struct queue_record switch_sightings[MAX_CGROUP_DEPTH];
	struct queue_record timer_sightings[MAX_THROTTLED_CPUS];
};

struct known_group {
	u64 signature;
	u64 cgroup; /* its address, since ids repeat between hierarchies */
	u32 above_target;
	u32 limits_target;
};

/* How far a connection has got in a protocol that net/messages.h knows. */
struct conversation {
	u8 protocol;
	u8 looks; /* at messages that were of none */
	u8 is_greeting; /* still in the handshake or login */
	u8 has_replied;
	u8 was_seen; /* some message could be looked at */
	u8 was_read; /* the last one */
	u8 is_multiplexed; /* HTTP/2 whose frames cannot be followed */
	u8 losses[2]; /* HTTP/2: the sends, and the reads, in a row whose frames were not found */
	u8 has_finished; /* this and the rest are for TLS */
	u8 may_hold_request;
	u8 alert_follows;
	u8 offers;
};

/* A place in the buffer of a read or a send, which may be in several pieces. */
struct cursor {
	u64 address;
	u64 vector; /* the next struct iovec */
	u32 in_piece; /* bytes from here on */
	u32 in_message;
	u32 position; /* TCP's sequence number */
};

/* One direction of an HTTP/2 connection. */
struct framing {
	struct cursor at;
	struct frame_record record; /* of the frame that `at` is in */
	u8 header[2 * FRAME_HEADER_SIZE]; /* the verifier allows for the longest read at the last place */
	u8 held; /* bytes of a header that is not yet whole */
	u8 is_in_step;
	u32 left; /* of the payload */
	u32 frames; /* since they were last sought */
};

struct socket_state {
	u64 arrived_at; /* of the oldest unread data */
	u64 taken_at; /* when data arrived that is gone without a read being seen */
	u64 reported_at; /* stamps up to this one are accounted for */
	u64 connected_at; /* when it joined the accept queue */
	u64 asked_at; /* outbound: when the call was sent */
	u64 passed_asked_at; /* the same two for a reply that was still unread when another call was sent */
	u64 passed_arrived_at;
	u64 last_arrival;
	u32 last_sequence;
	u32 later_messages;
	u32 sequence; /* TCP: where that data ends. MPTCP: where it starts */
	u32 written; /* TCP: how far the server had written when that data arrived */
	u32 taken_written; /* the same for `taken_at` */
	u32 written_at_hang_up;
	u32 peer; /* Unix: the inode of the other end. Outbound: the peer's id */
	u32 id; /* in records. It has one before it is accepted, and unlike its address that is no secret */
	u32 inode; /* set once the target has used it */
	u32 caller; /* outbound: the thread that sent the call */
	u32 replier; /* and the watched one that delivered the reply */
	u32 drops;
	u8 transport; /* 0 for an outbound socket */
	u8 is_client;
	u8 shows_reads; /* a read hook has fired for it */
	u8 is_recorded; /* the target has used it, or listens on its port */
	u8 is_port_checked;
	u8 has_hung_up;
	u8 is_inner; /* the other end is the target's too */
	u8 tier_checks;
	u8 was_full; /* a TCP listener: its queue was, when the last connection joined it */
	struct conversation talk;
};

/* For a Unix listener: where the kernel keeps its name, and that name's length. */
struct served_port {
	u64 network;
	u64 port;
};

struct backlog {
	u64 count;
	u64 link;
	struct arrive_record records[BACKLOG_RECORDS];
};

MAP(settings, array, u32, struct settings, 1);
MAP(shared_state, array, u32, struct shared_state, 1);
MAP(batches, percpu_array, u32, struct batch, 1);
MAP(cpus, percpu_array, u32, struct cpu_state, 1);
MAP(threads, array, u32, struct thread_slot, THREAD_SLOTS);
MAP(members, hash, u32, u32, 32768);
MAP(groups, lru_hash, u32, struct known_group, 16384);
MAP(sockets, lru_hash, u64, struct socket_state, 131072);
MAP(ports, lru_hash, struct served_port, u64, 4096); /* when its traffic was last reported */
MAP(own_connections, lru_hash, u64, u32, 65536);
MAP(peers, lru_hash, u32, u64, 4096); /* when it was last named */
MAP(peer_records, percpu_array, u32, struct peer_record, 1);
MAP(backlog, array, u32, struct backlog, 1);
