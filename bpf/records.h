/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the probes and Python exchange. tracer/capture/layouts.py reads this file, so
 * keep to one field per line, let bit fields fill their word, and leave no implicit padding.
 *
 * tracer/model/records.py has the same names and values, which are part of the recording format.
 * Times are CLOCK_MONOTONIC nanoseconds, thread ids are the kernel's own, and
 * a group is the low half of a cgroup's id.
 */
#pragma once

enum {
	RECORD_SIZE = 32,
	BATCH_RECORDS = 255,
};

enum {
	KIND_SWITCH = 1,
	KIND_MIGRATE = 2,
	KIND_QUEUE = 3,
	KIND_PERIOD = 4,
	KIND_HOLDER = 5,
	KIND_NAME = 6,
	KIND_ARRIVE = 7,
	KIND_READ = 8,
	KIND_SEND = 9,
	KIND_CLOSE = 10,
	KIND_DROPS = 11,
	KIND_THREAD = 12,
	KIND_GROUP = 13,
	KIND_BATCH = 14,
	KIND_CALL = 15,
	KIND_TRAFFIC = 16,
	KIND_REMOVAL = 17,
	KIND_OUTSIDER = 18,
	KIND_PEER = 19,
	KIND_PACKET = 20,
	KIND_FRAME = 21,
};

/* What a thread does after a switch, or is doing when first seen. */
enum {
	STATE_ASLEEP = 0,
	STATE_RUNNABLE = 1,
	STATE_GONE = 2,
	STATE_RUNNING = 3,
	STATE_UNKNOWN = 4, /* only in a keyframe */
};

enum {
	ROLE_NONE = 0,
	ROLE_TARGET = 1,
	ROLE_SHARER = 2, /* not the target, but under one of its limits */
};

enum {
	QUEUE_THROTTLED = 1,
	QUEUE_RELEASED = 2, /* the throttle `stamp`, or with 0 whichever was open, has just ended */
	QUEUE_AGE_IS_LENGTH = 4,
	QUEUE_HAS_TOTAL = 8,
	QUEUE_MAY_BE_EMPTY = 16, /* this kernel counts throttles that hold no task */
	QUEUE_HAS_ROUGH_TOTAL = 32, /* on a clock that slows down with the CPU */
};

/* The kernel's own numbers. CPU limits hold no thread of the last four. */
enum {
	POLICY_NORMAL = 0,
	POLICY_FIFO = 1,
	POLICY_RR = 2,
	POLICY_DEADLINE = 6,
	POLICY_EXT = 7,
};

enum {
	SOCKET_TCP = 1,
	SOCKET_UDP = 2,
	SOCKET_UNIX = 3,
};

/* What ended a sleep, if no watched thread did. */
enum {
	CAUSE_UNKNOWN = 0,
	CAUSE_TIMER = 1,
	CAUSE_CLIENT = 2,
	CAUSE_PEER = 3,
	CAUSE_THREAD = 4,
	CAUSE_DISK = 5,
	CAUSE_MEMORY = 6,
	CAUSE_FREEZER = 7,
};

enum {
	MESSAGE_INNER = 1,
	MESSAGE_HTTP = 2,
	MESSAGE_HANDSHAKE = 4,
	MESSAGE_UPKEEP = 8,
	MESSAGE_TOO_LATE = 16,
	MESSAGE_FRAMED = 32,
	MESSAGE_FRAMES_LOST = 64,
	MESSAGE_MULTIPLEXED = 128,
	MESSAGE_SEALED = 256,
};

/* HTTP/2's own numbers. */
enum {
	FRAME_DATA = 0,
	FRAME_HEADERS = 1,
	FRAME_RESET = 3,
};

/* `prev` or `next` is 0 where that thread is not watched. With a `state` but no `prev`, that left in an earlier record. */
struct switch_record {
	u64 ts;
	u8 kind;
	u8 state; /* of prev */
	u16 cpu;
	u32 prev;
	u32 next;
	u32 waker : 24; /* the watched thread that woke next; with a cause, the outsider or the peer */
	u32 cause : 8;
	u64 waited; /* by next, since that wake-up */
};

/* A waiting thread leaves the queue of `cpu`. */
struct migrate_record {
	u64 ts;
	u8 kind;
	u8 _a;
	u16 cpu;
	u32 tid;
	u32 to_cpu;
	u32 _b;
	u64 _c;
};

/* A sighting of one limited group's run queue on one CPU. */
struct queue_record {
	u64 ts;
	u8 kind;
	u8 flags;
	u16 cpu;
	u32 group;
	u32 stamp; /* tells one throttle from the next */
	u32 age; /* since the throttle began */
	u64 total; /* throttled time so far, this throttle left out */
};

/* A group's quota is refilled. */
struct period_record {
	u64 ts;
	u8 kind;
	u8 throttled; /* in the period that ends */
	u16 cpu;
	u32 group;
	u64 _a;
	u64 _b;
};

/* An unwatched thread had the CPU, until `ts`, while the target queued. */
struct holder_record {
	u64 ts;
	u8 kind;
	u8 is_real_time;
	u16 cpu;
	u32 tid;
	u32 group;
	u32 _b;
	u64 length;
};

/* An unwatched thread ends a long sleep. */
struct outsider_record {
	u64 ts;
	u8 kind;
	u8 _a;
	u16 _b;
	u32 tid;
	u32 group;
	u32 local_pid;
	u64 _d;
};

struct name_record {
	u64 ts;
	u8 kind;
	u8 _a;
	u16 _b;
	u32 tid;
	char comm[16];
};

/* A datagram is queued, or data on a stream that had none. */
struct arrive_record {
	u64 ts;
	u8 kind;
	u8 transport;
	u16 port;
	u32 socket;
	u64 flags;
	u64 _a;
};

struct read_record {
	u64 ts;
	u8 kind;
	u8 transport;
	u16 port;
	u32 socket;
	u32 tid;
	u16 bytes; /* saturates; 0 for an unseen read or a greeted connection, whose `ts` is that of the answer */
	u16 left; /* datagrams still queued; on a stream, later messages read with the first */
	u64 unread : 48; /* since the data arrived; 0 if that was not seen */
	u64 flags : 16;
};

struct send_record {
	u64 ts;
	u8 kind;
	u8 transport;
	u16 port;
	u32 socket;
	u32 tid;
	u32 bytes;
	u64 late : 48; /* how long ago the last byte really left */
	u64 flags : 16;
};

/* Data arrives on a TCP connection that is, or may yet turn out to be, HTTP/2. */
struct packet_record {
	u64 ts;
	u8 kind;
	u8 transport;
	u16 port;
	u32 socket;
	u64 flags;
	u32 position;
	u32 bytes;
};

/* The read or send of the same time completes a frame of HTTP/2. */
struct frame_record {
	u64 ts;
	u8 kind;
	u8 type;
	u8 is_read;
	u8 is_last;
	u32 socket;
	u32 stream;
	u32 tid;
	u32 position;
	u32 bytes;
};

/* A thread reads another service's reply. */
struct call_record {
	u64 ts;
	u32 kind : 8;
	u32 tid : 24;
	u32 peer;
	u64 length : 40; /* from the call to the reply's arrival */
	u64 caller : 24;
	u64 unread : 40;
	u64 replier : 24;
};

struct close_record {
	u64 ts;
	u8 kind;
	u8 may_send; /* one end has hung up, and an answer may still follow */
	u16 has_unread;
	u32 socket;
	u64 _c;
	u64 _d;
};

/* A listen queue (TCP) or a receive buffer (UDP) turned clients away. */
struct drops_record {
	u64 ts;
	u8 kind;
	u8 transport;
	u16 port;
	u32 count;
	u64 _a;
	u64 _b;
};

/* The target takes data from a port, on a kernel where that may go untimed. */
struct traffic_record {
	u64 ts;
	u8 kind;
	u8 transport;
	u16 port;
	u32 _a;
	u64 _b;
	u64 _c;
};

/* A cgroup that has been described is removed. */
struct removal_record {
	u64 ts;
	u8 kind;
	u8 _a;
	u16 _b;
	u32 group;
	u64 _c;
	u64 _d;
};

/* The three records below are rare and long, and travel outside batches. */

/* A service that the target calls. */
struct peer_record {
	u64 ts;
	u8 kind;
	u8 family;
	u16 port;
	u32 peer;
	u32 group;
	u32 local_pid;
	char address[112];
};

struct thread_record {
	u64 ts;
	u8 kind;
	u8 role;
	u8 state;
	u8 born; /* just forked, so not an earlier owner of this id */
	u32 tid;
	u32 local_tid; /* in the tracer's PID namespace; 0 if outside it */
	u32 local_pid;
	u32 group;
	u16 cpu;
	u16 policy;
	char comm[16];
	char affinity[32];
};

struct group_record {
	u64 ts;
	u8 kind;
	u8 _a;
	u16 _b;
	u32 group;
	u32 parent;
	u32 shares;
	u64 quota; /* 0: unlimited */
	u64 period;
	u64 burst;
	char name[256];
};

struct batch_header {
	u64 first; /* how many records this CPU made before */
	u8 kind;
	u8 busy;
	u16 follows_loss; /* the last batch found no room in the buffer */
	u32 count;
	u64 dropped; /* records that could join neither a batch nor the buffer */
	u64 checksum; /* `first`, `follows_loss` and every word of the records, added up */
};

enum {
	MAX_CPUS = 8192,
	BACKLOG_RECORDS = 16384,
};

/* Only Python writes these. */
struct settings {
	u32 epoch; /* a change makes every thread be looked at afresh */
	u32 pid_namespace;
	u32 own_pid;
	u32 target_group;
	u32 target_is_unified;
	u32 cpus; /* one more than the highest possible number */
};

/* Only the probes write these. */
struct shared_state {
	u64 epoch; /* adds to that of the settings */
	u64 untracked; /* processes or sockets for which a table had no room */
	u64 makes_calls; /* the target has sent on a connection of its own */
	u64 clock_offset; /* for a CPU that has none of its own yet */
	u8 holders_wanted[MAX_CPUS]; /* that CPU should report its recent holders */
};

/* For `top`, whose counters are never recorded. */
enum {
	TOP_GROUPS = 16384,
	TOP_UNIT = 16, /* nanoseconds */
	TOP_STEPS = 64,
	TOP_BUCKETS = 1600,
	TOP_COARSENING = 64, /* bursts have a bucket for this many */
	TOP_RECENT = 32,
};

struct group_counters {
	u64 watched_since;
	u64 timers_watched_at;
	u64 cpu;
	u64 exempt_cpu; /* the part under policies that limits do not hold */
	u64 waited;
	u64 stalled;
	u64 bursts;
	u64 burst_time; /* of those that are over */
	u64 held; /* time in bursts that its own threads waited through, whosever limit it was */
	u64 holds;
	u64 held_until;
	u64 is_open;
	u64 burst_starts[TOP_RECENT];
	u64 burst_ends[TOP_RECENT];
	u32 burst_lengths[25];
	u32 _a;
	u32 waits[TOP_BUCKETS];
};
