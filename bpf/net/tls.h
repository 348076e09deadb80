/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What shows of a conversation under TLS: the handshake, goodbyes, and whether it is HTTP/2. */
#pragma once

enum {
	TLS_HEADER = 5,
	TLS_CHANGE_CIPHER = 20,
	TLS_ALERT = 21,
	TLS_HANDSHAKE = 22,
	TLS_DATA = 23,
	TLS_13_ALERT_SIZE = 19, /* it passes for data: two bytes, their type and a tag */
	HELLO_START = 38, /* its type, length, version and random bytes */
	EXTENSION_ALPN = 16,
	MOST_EXTENSIONS = 32,
	MOST_OFFERS = 4,
	/* Sizes of records, of which 17 bytes or 24 are the cipher's. */
	SHORTEST_HTTP_REQUEST = 52,
	SHORTEST_HTTP_RESPONSE = 88,
	CONTINUE_SIZE = 25,
};

/* A big-endian number of one or two bytes; 0 past the end. */
SHARED u32 number_at(u64 address, u64 end, u32 is_wide)
{
	u8 bytes[2] = {};

	if (address + sizeof(bytes) <= end)
		bpf_probe_read_user(bytes, sizeof(bytes), (void *)address);
	return is_wide ? bytes[0] << 8 | bytes[1] : bytes[0];
}

/* The protocols that a ClientHello offers (RFC 8446 and RFC 7301). Each of its parts starts with its length. */
SHARED int offers_in_hello(u64 at, u64 end)
{
	u64 hello_end = at + 4 + number_at(at + 2, end, true);
	u32 offers = 0;

	at += HELLO_START;
	at += 1 + number_at(at, end, false); /* the session */
	at += 2 + number_at(at, end, true); /* ciphers */
	at += 1 + number_at(at, end, false) + 2; /* compression, and the length of all extensions */
	for (u32 i = 0; i < MOST_EXTENSIONS && at < end && number_at(at, end, true) != EXTENSION_ALPN; i++)
		at += 4 + number_at(at + 2, end, true);
	if (at >= hello_end)
		return 0;
	u64 list_end = at + 4 + number_at(at + 2, end, true);

	if (list_end > end || number_at(at, end, true) != EXTENSION_ALPN)
		return OFFERS_UNSEEN;
	at += 6;
	for (u32 i = 0; i < MOST_OFFERS && at < list_end; i++) {
		u32 start = number_at(at + 1, end, true);

		offers |= start == ('h' << 8 | '2') ? OFFERS_HTTP2 : start == ('h' << 8 | 't') ? OFFERS_HTTP : 0;
		at += 1 + number_at(at, end, false);
	}
	return offers;
}

INLINE void note_offers(struct conversation *talk, struct message *message)
{
	u32 skipped = message->head.bytes[0] == TLS_HANDSHAKE ? TLS_HEADER : 0;

	if (talk->offers == OFFERS_UNSEEN && message->size > HELLO_START)
		talk->offers = offers_in_hello(message->buffer + skipped, message->buffer + message->size);
	if (talk->offers == OFFERS_HTTP2)
		talk->is_multiplexed = true;
}

/* The server's choice is encrypted. But HTTP/2's settings, and its compressed requests, are too short for HTTP/1. */
INLINE bool is_too_short_for_http(struct message *message, bool is_read)
{
	u8 *bytes = message->head.bytes, size = bytes[4];

	if (bytes[0] != TLS_DATA || bytes[1] != 3 || bytes[2] != 3 || bytes[3])
		return false;
	if (is_read)
		return size < SHORTEST_HTTP_REQUEST;
	return size < SHORTEST_HTTP_RESPONSE && size != CONTINUE_SIZE + 17 && size != CONTINUE_SIZE + 24;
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
	bool begins_turn = is_read != talk->was_read;

	if (talk->is_greeting && is_read && !talk->has_replied)
		note_offers(talk, message);
	u8 flags = talk->is_greeting ? in_tls_handshake(talk, message, is_read) : 0;

	if (talk->offers & OFFERS_HTTP2 && !talk->is_greeting && begins_turn && is_too_short_for_http(message, is_read))
		talk->is_multiplexed = true;
	return flags;
}
