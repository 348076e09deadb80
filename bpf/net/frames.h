/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Follows HTTP/2's frames (RFC 9113) through the buffer of each read and send. Only their 9-byte headers are read,
 * and a payload is stepped over.
 */
#pragma once

enum {
	FRAME_PRIORITY = 2, /* records.h has the types that are recorded */
	FRAME_SETTINGS = 4,
	FRAME_PING = 6,
	FRAME_GOAWAY = 7,
	FRAME_WINDOW_UPDATE = 8,
	LAST_FRAME_TYPE = 0x10, /* PRIORITY_UPDATE, RFC 9218 */
	END_STREAM = 0x01,
	DATA_FLAGS = 0x09,
	HEADERS_FLAGS = 0x2d,
	USUAL_LONGEST_FRAME = 16384,
	PREFACE_SIZE = 24,
	CONVINCING_FRAMES = 3,
	STEPS = 256, /* each takes a frame or a piece of the buffer */
	ROUNDS = 16, /* of those, in one message */
};

enum { STEP_DONE, STEP_ON, STEP_HAS_RECORD, STEP_LOST };

MAP(framings, lru_hash, u64, struct framing, 32768);
MAP(blank_framing, array, u32, struct framing, 1); /* the stack has no room for one */

INLINE u32 frame_length(u8 *header)
{
	return header[0] << 16 | header[1] << 8 | header[2];
}

INLINE u32 frame_stream(u8 *header)
{
	return (u32)header[5] << 24 | header[6] << 16 | header[7] << 8 | header[8];
}

INLINE bool is_preface(u8 *header)
{
	return *(u32 *)header == TEXT('P', 'R', 'I', ' ') && *(u32 *)(header + 4) == TEXT('*', ' ', 'H', 'T');
}

/* Whether the rules for its type allow this header. That of an extension counts only where one is expected. */
SHARED int is_frame_header(u32 length, u32 type, u32 flags, u32 stream, u32 is_in_step)
{
	if (stream >> 31)
		return false;
	if (type == FRAME_DATA)
		return stream && !(flags & ~DATA_FLAGS);
	if (type == FRAME_HEADERS)
		return stream && !(flags & ~HEADERS_FLAGS);
	if (type == FRAME_RESET || type == FRAME_PRIORITY)
		return stream && !flags && length == (type == FRAME_RESET ? 4 : 5);
	if (type == FRAME_SETTINGS)
		return !stream && flags <= 1 && length % 6 == 0;
	if (type == FRAME_PING)
		return !stream && flags <= 1 && length == 8;
	if (type == FRAME_WINDOW_UPDATE)
		return !flags && length == 4;
	if (type == FRAME_GOAWAY)
		return !stream && !flags && length >= 8;
	return is_in_step && type <= LAST_FRAME_TYPE;
}

INLINE bool may_begin_frame(u8 *header, bool is_in_step)
{
	return is_preface(header) ||
	       is_frame_header(frame_length(header), header[3], header[4], frame_stream(header), is_in_step);
}

INLINE void advance(struct cursor *at, u32 bytes)
{
	at->address += bytes;
	at->in_piece -= bytes;
	at->in_message -= bytes;
	at->position += bytes;
}

/* A struct iovec is an address and a length. */
INLINE bool take_next_piece(struct cursor *at)
{
	u64 piece[2] = {};

	if (bpf_probe_read_user(piece, sizeof(piece), (void *)at->vector))
		return false;
	at->vector += sizeof(piece);
	at->address = piece[0];
	at->in_piece = piece[1] < at->in_message ? piece[1] : at->in_message;
	return true;
}

/* A header may be split between pieces, or between messages. */
INLINE bool take_header(struct framing *framing)
{
	u64 held = framing->held, wanted = FRAME_HEADER_SIZE - held;
	u8 *header = framing->header;

	if (wanted > framing->at.in_piece)
		wanted = framing->at.in_piece;
	BARRIER_ON(held);
	BARRIER_ON(wanted);
	if (held >= FRAME_HEADER_SIZE || wanted > FRAME_HEADER_SIZE ||
	    bpf_probe_read_user(header + held, wanted, (void *)framing->at.address))
		return false;
	advance(&framing->at, wanted);
	framing->held = (held + wanted) % FRAME_HEADER_SIZE;
	if (framing->held)
		return true;
	bool opens = is_preface(header);

	framing->left = opens ? PREFACE_SIZE - FRAME_HEADER_SIZE : frame_length(header);
	framing->frames += opens ? CONVINCING_FRAMES : 1;
	framing->record.type = header[3];
	framing->record.is_last = header[4] & END_STREAM;
	framing->record.stream = frame_stream(header);
	framing->record.bytes = framing->left + FRAME_HEADER_SIZE;
	return may_begin_frame(header, framing->is_in_step);
}

/* A client's streams have odd numbers. The others are the server's pushes. */
INLINE bool is_recorded_frame(struct frame_record *frame)
{
	return frame->stream & 1 && (frame->type <= FRAME_HEADERS || frame->type == FRAME_RESET);
}

SHARED int step_over_frame(u64 key)
{
	struct framing *framing = LOOKUP(framings, &key);

	if (!framing)
		return STEP_LOST;
	struct cursor *at = &framing->at;

	if (!at->in_message || (!framing->is_in_step && framing->frames >= CONVINCING_FRAMES))
		return STEP_DONE;
	if (!at->in_piece && !take_next_piece(at))
		return STEP_LOST;
	if (!at->in_piece)
		return STEP_ON;
	if (!framing->left && !take_header(framing))
		return STEP_LOST;
	u32 skipped = framing->left < at->in_piece ? framing->left : at->in_piece;

	advance(at, skipped);
	framing->left -= skipped;
	framing->record.position = at->position - framing->record.bytes;
	if (!framing->held && !framing->left && framing->is_in_step && is_recorded_frame(&framing->record) &&
	    !emit_if_room(&framing->record))
		return STEP_HAS_RECORD;
	return at->in_message ? STEP_ON : STEP_DONE;
}

SHARED int step_over_frames(u64 key)
{
	int result = STEP_ON;

	for (u32 step = 0; step < STEPS && result == STEP_ON; step++)
		result = step_over_frame(key);
	return result;
}

INLINE void start_afresh(struct framing *framing, struct cursor *start)
{
	framing->at = *start;
	framing->left = framing->held = framing->frames = 0;
}

/* A message is taken to begin with a frame if frames fill it exactly, or if a second header is where the first says. */
INLINE bool find_frames(struct framing *framing, u64 key, struct cursor *start)
{
	start_afresh(framing, start);
	if (step_over_frames(key) != STEP_DONE || !framing->frames)
		return false;
	/* Go reads each header by itself. */
	bool is_bare_header = start->in_message == FRAME_HEADER_SIZE && framing->left <= USUAL_LONGEST_FRAME;

	framing->is_in_step = framing->frames > 1 || (!framing->left && !framing->held) || is_bare_header;
	start_afresh(framing, start);
	return framing->is_in_step;
}

/* Bytes that no hook saw, as sendfile()'s on some kernels, do no harm inside a payload. */
INLINE bool skip_unseen(struct framing *framing, u32 unseen)
{
	if (unseen > framing->left || (unseen && unseen == framing->left && framing->record.is_last))
		return false;
	framing->left -= unseen;
	return true;
}

INLINE struct framing *framing_of(u64 key)
{
	struct framing *framing = LOOKUP(framings, &key);

	if (framing)
		return framing;
	struct framing *fresh = ONLY_ENTRY(blank_framing);

	if (fresh)
		UPDATE(framings, &key, fresh);
	return LOOKUP(framings, &key);
}

INLINE u64 framing_key(struct socket_state *state, bool is_read)
{
	return (u64)state->id << 1 | is_read;
}

/* Where the message that has just been read or sent begins. With no buffer to be found, only a payload can be crossed. */
INLINE struct cursor start_of_message(u32 size, u32 position)
{
	struct cursor start = { .in_message = size, .position = position };

	if (find_buffer(&start.address) == BUFFER_VECTOR)
		start.vector = start.address;
	else
		start.in_piece = size;
	return start;
}

SHARED int begins_with_frames(u64 key, u32 size, u32 position)
{
	struct framing *framing = framing_of(key);
	struct cursor start = start_of_message(size, position);

	return framing && find_frames(framing, key, &start);
}

/* `may_end` if the connection's end, which has a sequence number too, may have been read with it. False after a loss. */
SHARED int begin_message(u64 key, u32 size, u32 end, u32 may_end, u64 now)
{
	struct framing *framing = framing_of(key);

	if (!framing)
		return false;
	u32 unseen = end - size - framing->at.position;

	if (may_end && unseen == 1)
		end--, unseen--;
	struct cursor start = start_of_message(size, end - size);
	bool was_in_step = framing->is_in_step;

	framing->record.ts = now;
	framing->record.kind = KIND_FRAME;
	framing->record.is_read = key & 1;
	framing->record.socket = key >> 1;
	framing->record.tid = bpf_get_current_pid_tgid();
	framing->at = start;
	framing->is_in_step = was_in_step && skip_unseen(framing, unseen);
	return framing->is_in_step || (find_frames(framing, key, &start) && !was_in_step);
}

/* Records the frames that the message completes. False if some may have been missed. */
INLINE bool follow_frames(void *ctx, struct sock *sk, struct socket_state *state, u32 size, bool is_read, u64 now)
{
	struct tcp_sock *tcp = AS_TCP(sk);
	u64 key = framing_key(state, is_read);

	if (!tcp)
		return false;
	u32 end = is_read ? LOAD(tcp, copied_seq) : LOAD(tcp, write_seq);
	bool is_whole = begin_message(key, size, end, is_read && LOAD(sk, __sk_common.skc_state) != IS_CONNECTED, now);
	struct framing *framing = LOOKUP(framings, &key);

	if (!framing || !framing->is_in_step)
		return false;
	for (u32 round = 0; round < ROUNDS; round++) {
		int result = step_over_frames(key);

		if (result == STEP_DONE)
			return is_whole;
		if (result == STEP_LOST)
			break;
		if (result == STEP_HAS_RECORD)
			emit(ctx, &framing->record);
	}
	framing->is_in_step = false;
	return false;
}
