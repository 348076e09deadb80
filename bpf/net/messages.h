/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tells handshakes, heartbeats and goodbyes from requests, by a few bytes of what the target has just read or sent.
 * Only flags come of those bytes.
 */
#pragma once

enum {
	MOST_LOSSES = 250, /* messages in a row whose frames were not found, after which they are no longer sought */
	LONGEST_UPKEEP = 96, /* a TLS alert under a CBC cipher */
	LONGEST_INTERIM = 1024,
	WEBSOCKET_LAST = 0x80, /* this and the next two are in a frame's first byte (RFC 6455) */
	WEBSOCKET_COMPRESSED = 0x40,
	WEBSOCKET_CONTROL = 0x08, /* close, ping or pong */
	WEBSOCKET_MASKED = 0x80, /* in the second, with the length; all that a client sends is */
};

INLINE bool is_http_method(u32 word)
{
	return word == TEXT('G', 'E', 'T', ' ') || word == TEXT('P', 'O', 'S', 'T') || word == TEXT('P', 'U', 'T', ' ') ||
	       word == TEXT('H', 'E', 'A', 'D') || word == TEXT('P', 'A', 'T', 'C') || word == TEXT('D', 'E', 'L', 'E') ||
	       word == TEXT('O', 'P', 'T', 'I');
}

/* Whether the message is exactly one short frame. */
INLINE bool is_websocket_frame(struct message *message, bool is_read)
{
	u8 kind = (message->head.bytes[0] & ~WEBSOCKET_COMPRESSED) ^ WEBSOCKET_LAST;
	u8 length = message->head.bytes[1] ^ (is_read ? WEBSOCKET_MASKED : 0);

	return kind && (kind & ~WEBSOCKET_CONTROL) <= 2 && length < 126 && message->size == length + (is_read ? 6 : 2);
}

INLINE void recognise(struct conversation *talk, struct message *message, bool is_read, bool is_opening)
{
	u8 *bytes = message->head.bytes;
	u32 first = message->head.words[0], second = message->head.words[1];

	if (is_read ? is_http_method(first) : first == TEXT('H', 'T', 'T', 'P')) {
		talk->protocol = SPEAKS_HTTP;
	} else if (bytes[0] >= TLS_CHANGE_CIPHER && bytes[0] <= TLS_DATA && bytes[1] == 3 && bytes[2] <= 4) {
		talk->protocol = SPEAKS_TLS;
		talk->is_greeting = bytes[0] == TLS_HANDSHAKE && is_read;
		talk->offers = OFFERS_UNSEEN;
	} else if (is_read && !bytes[0] && !bytes[1] && (second << 8 == TEXT(0, 0, 3, 0) || second << 16 == TEXT(0, 0, 4, 210))) {
		/* A length, then version 3 or the code of a request for encryption. */
		talk->protocol = SPEAKS_POSTGRES;
		talk->is_greeting = true;
	} else if (!is_read && is_opening && first + 4 == message->size && bytes[4] == 10) {
		/* A length, packet number 0, and version 10. */
		talk->protocol = SPEAKS_MYSQL;
		talk->is_greeting = true;
	} else if (is_websocket_frame(message, is_read)) {
		talk->protocol = SPEAKS_WEBSOCKET;
	} else {
		give_up_soon(talk);
	}
}

/* The login lasts until the client's first message that is not part of one. */
INLINE u8 in_login(struct conversation *talk, struct message *message, bool is_read, bool continues)
{
	if (is_read && talk->has_replied && message->head.bytes[0] == TLS_HANDSHAKE && message->head.bytes[1] == 3)
		*talk = (struct conversation){ .protocol = SPEAKS_TLS, .is_greeting = true };
	else if (is_read && talk->has_replied)
		talk->is_greeting = continues;
	talk->has_replied = !is_read;
	return !is_read && talk->is_greeting ? MESSAGE_HANDSHAKE : 0;
}

INLINE u8 in_postgres(struct conversation *talk, struct message *message, bool is_read)
{
	u8 type = message->head.bytes[0];

	if (is_read && message->size == 5 && type == 'X')
		return MESSAGE_UPKEEP;
	return talk->is_greeting ? in_login(talk, message, is_read, !type || type == 'p') : 0;
}

INLINE u8 in_mysql(struct conversation *talk, struct message *message, bool is_read)
{
	/* COM_QUIT is a packet of the one byte 1, which may be read apart from its header. */
	bool is_quit = message->size == 1 ? message->head.bytes[0] == 1 :
					    message->head.words[0] == 1 && message->head.bytes[4] == 1;

	if (is_read && is_quit)
		return MESSAGE_UPKEEP;
	/* A command starts the packets' numbering again from 0. */
	return talk->is_greeting ? in_login(talk, message, is_read, message->head.bytes[3]) : 0;
}

/* Socket.IO's heartbeats are text frames of one byte. */
INLINE u8 in_websocket(struct conversation *talk, struct message *message, bool is_read)
{
	bool is_upkeep = message->head.bytes[0] & WEBSOCKET_CONTROL || (message->head.bytes[1] & ~WEBSOCKET_MASKED) == 1;

	if (is_read && talk->is_greeting) {
		/* The upgrade was to HTTP/2 instead, and its first request lies half in each protocol. */
		talk->is_multiplexed = is_preface(message->head.bytes);
		talk->is_greeting = false;
	}
	return is_upkeep && is_websocket_frame(message, is_read) ? MESSAGE_UPKEEP : 0;
}

INLINE u32 in_http(struct conversation *talk, struct message *message, bool is_read)
{
	if (is_read || message->head.words[0] != TEXT('H', 'T', 'T', 'P'))
		return 0;
	if (message->head.words[2] == TEXT(' ', '1', '0', '1'))
		*talk = (struct conversation){ .protocol = SPEAKS_WEBSOCKET, .is_greeting = true, .was_seen = true };
	else if (message->head.bytes[9] == '1')
		return MESSAGE_INTERIM;
	/* This one may be sent to a connection that asked nothing. */
	return message->head.words[2] == TEXT(' ', '4', '0', '8') ? 0 : MESSAGE_STATUS_LINE;
}

INLINE bool is_worth_a_look(struct conversation *talk, u32 size, bool is_read)
{
	if (talk->protocol == SPEAKS_UNKNOWN || talk->is_greeting)
		return true;
	if (talk->protocol == SPEAKS_HTTP)
		return !is_read && size <= LONGEST_INTERIM;
	return talk->protocol != SPEAKS_OTHER && talk->protocol != SPEAKS_HTTP2 && size <= LONGEST_UPKEEP;
}

SHARED int look_into(u64 address, u32 size, u32 is_read, u32 is_opening, u32 position)
{
	struct socket_state *state = LOOKUP(sockets, &address);
	struct message message = { .size = size };

	if (!state)
		return 0;
	struct conversation *talk = &state->talk;

	if (!look_at(&message)) {
		/* With kernel TLS or sendfile(), the rest of a handshake cannot be followed. */
		talk->is_greeting = false;
		give_up_soon(talk);
		return 0;
	}
	talk->was_seen = true;
	if (talk->protocol == SPEAKS_UNKNOWN && size >= FRAME_HEADER_SIZE && may_begin_frame(message.head.bytes, false) &&
	    begins_with_frames(framing_key(state, is_read), size, position)) {
		/* Only TCP's sequence numbers tell when each frame arrived. */
		talk->is_multiplexed = state->transport != SOCKET_TCP;
		talk->protocol = talk->is_multiplexed ? SPEAKS_OTHER : SPEAKS_HTTP2;
	}
	if (talk->protocol == SPEAKS_UNKNOWN)
		recognise(talk, &message, is_read, is_opening);
	if (talk->protocol == SPEAKS_HTTP)
		return in_http(talk, &message, is_read);
	if (talk->protocol == SPEAKS_TLS)
		return in_tls(talk, &message, is_read);
	if (talk->protocol == SPEAKS_WEBSOCKET)
		return in_websocket(talk, &message, is_read);
	if (talk->protocol == SPEAKS_POSTGRES)
		return in_postgres(talk, &message, is_read);
	return talk->protocol == SPEAKS_MYSQL ? in_mysql(talk, &message, is_read) : 0;
}

INLINE u32 in_http2(void *ctx, struct sock *sk, struct socket_state *state, u32 size, bool is_read, u64 now)
{
	struct conversation *talk = &state->talk;
	u8 *losses = &talk->losses[is_read];

	*losses = follow_frames(ctx, sk, state, size, is_read, now) ? 0 : *losses + 1;
	if (*losses >= MOST_LOSSES) {
		talk->protocol = SPEAKS_OTHER;
		talk->is_multiplexed = true;
	}
	return MESSAGE_FRAMED | (*losses ? MESSAGE_FRAMES_LOST : 0);
}

/* `is_opening` if the target has not used the connection before. */
INLINE u32 message_flags(void *ctx, struct sock *sk, struct socket_state *state, u32 size, bool is_read,
			 bool is_opening, u64 now)
{
	struct conversation *talk = &state->talk;
	u32 flags = 0;

	if (is_worth_a_look(talk, size, is_read)) {
		struct tcp_sock *tcp = state->transport == SOCKET_TCP ? AS_TCP(sk) : NULL;
		u32 end = !tcp ? 0 : is_read ? LOAD(tcp, copied_seq) : LOAD(tcp, write_seq);

		flags = look_into(address_of(sk), size, is_read, is_opening, end - size);
	}
	talk->was_read = is_read;
	if (talk->protocol == SPEAKS_HTTP)
		return flags | MESSAGE_HTTP;
	if (talk->protocol == SPEAKS_HTTP2)
		return in_http2(ctx, sk, state, size, is_read, now);
	return flags | doubt_of(state);
}
