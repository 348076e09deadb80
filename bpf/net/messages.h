/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Tells handshakes, heartbeats and goodbyes from requests, by a few bytes of what the target has just read or sent.
 * Those bytes go no further than this file: only flags leave it.
 */
#pragma once

enum {
	SPEAKS_UNKNOWN,
	SPEAKS_OTHER, /* nothing more is looked at */
	SPEAKS_HTTP,
	SPEAKS_TLS,
	SPEAKS_POSTGRES,
	SPEAKS_MYSQL,
	SPEAKS_WEBSOCKET,
};

enum {
	LOOKS = 3, /* messages, after which a connection is taken for no protocol known here */
	LONGEST_UPKEEP = 96, /* a TLS alert under a CBC cipher */
	LONGEST_INTERIM = 1024,
	TLS_HEADER = 5,
	TLS_CHANGE_CIPHER = 20,
	TLS_ALERT = 21,
	TLS_HANDSHAKE = 22,
	TLS_DATA = 23,
	TLS_13_ALERT_SIZE = 19, /* it passes for data: two bytes, their type and a tag */
	WEBSOCKET_LAST = 0x80, /* this and the next two are in a frame's first byte (RFC 6455) */
	WEBSOCKET_COMPRESSED = 0x40,
	WEBSOCKET_CONTROL = 0x08, /* close, ping or pong */
	WEBSOCKET_MASKED = 0x80, /* in the second, with the length; all that a client sends is */
};

struct message {
	u64 buffer;
	u32 size;
	union {
		u8 bytes[12];
		u32 words[3];
	} head; /* zeros past its end */
};

#define TEXT(a, b, c, d) ((u32)(a) | (b) << 8 | (c) << 16 | (u32)(d) << 24)

INLINE bool look_at(struct message *message)
{
	u64 argument = 0;
	u8 form = buffer_argument(&argument);

	/* msg_iov is the third word of a struct msghdr, and the address is the first of a struct iovec. */
	if (form == BUFFER_MESSAGE)
		bpf_probe_read_user(&argument, sizeof(argument), (void *)(argument + 16));
	if (form == BUFFER_MESSAGE || form == BUFFER_VECTOR)
		bpf_probe_read_user(&argument, sizeof(argument), (void *)argument);
	u64 size = message->size;

	message->buffer = argument;
	BARRIER_ON(size);
	if (size > sizeof(message->head))
		size = sizeof(message->head);
	return form != BUFFER_UNKNOWN && !bpf_probe_read_user(&message->head, size, (void *)argument);
}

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
	} else if (++talk->looks >= LOOKS) {
		talk->protocol = SPEAKS_OTHER;
	}
}

/* OpenSSL reads a record's header and its body apart. */
INLINE bool ends_with_record(struct message *message, u8 type, u8 size)
{
	u8 header[TLS_HEADER] = {};

	if (message->size < size + TLS_HEADER)
		return message->size == size;
	bpf_probe_read_user(header, sizeof(header), (void *)(message->buffer + message->size - size - TLS_HEADER));
	return header[0] == type && header[1] == 3 && !header[3] && header[4] == size;
}

/* Finished is encrypted, but its size follows from the hash in TLS 1.3 (RFC 8446) and from the cipher in 1.2. */
INLINE bool ends_with_finished(struct message *message)
{
	return ends_with_record(message, TLS_DATA, 53) || ends_with_record(message, TLS_DATA, 69) ||
	       ends_with_record(message, TLS_HANDSHAKE, 40) || ends_with_record(message, TLS_HANDSHAKE, 32);
}

/* Session tickets pass for data too, so all that is sent before a request has been read is handshake. */
INLINE u8 in_tls_handshake(struct conversation *talk, struct message *message, bool is_read)
{
	u8 type = message->head.bytes[0];

	if (is_read) {
		bool is_finished = talk->has_replied && !talk->has_finished && ends_with_finished(message);

		talk->has_finished |= is_finished;
		talk->may_hold_request = talk->has_replied && !is_finished;
		return is_finished ? MESSAGE_HANDSHAKE : 0;
	}
	talk->has_replied = true;
	talk->is_greeting = !talk->may_hold_request || type == TLS_HANDSHAKE || type == TLS_CHANGE_CIPHER;
	if (talk->is_greeting)
		talk->may_hold_request = false;
	return talk->is_greeting ? MESSAGE_HANDSHAKE : 0;
}

INLINE bool is_tls_alert(struct message *message)
{
	u8 *bytes = message->head.bytes;

	return bytes[1] == 3 && bytes[2] <= 4 && !bytes[3] &&
	       (message->size == TLS_HEADER || message->size == TLS_HEADER + bytes[4]) &&
	       (bytes[0] == TLS_ALERT || (bytes[0] == TLS_DATA && bytes[4] == TLS_13_ALERT_SIZE));
}

INLINE u8 in_tls(struct conversation *talk, struct message *message, bool is_read)
{
	bool is_alert = is_tls_alert(message), is_its_body = is_read && talk->alert_follows;

	talk->alert_follows = is_read && is_alert && message->size == TLS_HEADER;
	if (is_alert || is_its_body)
		return MESSAGE_UPKEEP;
	return talk->is_greeting ? in_tls_handshake(talk, message, is_read) : 0;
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
INLINE u8 in_websocket(struct message *message, bool is_read)
{
	bool is_upkeep = message->head.bytes[0] & WEBSOCKET_CONTROL || (message->head.bytes[1] & ~WEBSOCKET_MASKED) == 1;

	return is_upkeep && is_websocket_frame(message, is_read) ? MESSAGE_UPKEEP : 0;
}

INLINE u8 in_http(struct conversation *talk, struct message *message, bool is_read)
{
	if (is_read || message->head.words[0] != TEXT('H', 'T', 'T', 'P'))
		return 0;
	if (message->head.words[2] == TEXT(' ', '1', '0', '1'))
		talk->protocol = SPEAKS_WEBSOCKET;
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
	return talk->protocol != SPEAKS_OTHER && size <= LONGEST_UPKEEP;
}

SHARED int look_into(u64 address, u32 size, u32 is_read, u32 is_opening)
{
	struct socket_state *state = LOOKUP(sockets, &address);
	struct message message = { .size = size };

	if (!state)
		return 0;
	struct conversation *talk = &state->talk;

	if (!look_at(&message)) {
		/* With kernel TLS or sendfile(), the rest of a handshake cannot be followed. */
		talk->is_greeting = false;
		if (talk->protocol == SPEAKS_UNKNOWN && ++talk->looks >= LOOKS)
			talk->protocol = SPEAKS_OTHER;
		return 0;
	}
	if (talk->protocol == SPEAKS_UNKNOWN)
		recognise(talk, &message, is_read, is_opening);
	if (talk->protocol == SPEAKS_HTTP)
		return in_http(talk, &message, is_read);
	if (talk->protocol == SPEAKS_TLS)
		return in_tls(talk, &message, is_read);
	if (talk->protocol == SPEAKS_WEBSOCKET)
		return in_websocket(&message, is_read);
	if (talk->protocol == SPEAKS_POSTGRES)
		return in_postgres(talk, &message, is_read);
	return talk->protocol == SPEAKS_MYSQL ? in_mysql(talk, &message, is_read) : 0;
}

/* `is_opening` if the target has not used the connection before. */
INLINE u8 message_flags(struct sock *sk, struct socket_state *state, u32 size, bool is_read, bool is_opening)
{
	u8 flags = is_worth_a_look(&state->talk, size, is_read) ? look_into(address_of(sk), size, is_read, is_opening) : 0;

	return flags | (state->talk.protocol == SPEAKS_HTTP ? MESSAGE_HTTP : 0);
}
