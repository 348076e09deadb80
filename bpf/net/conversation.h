/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What is known of a connection's protocol, even where none of its bytes can be seen. */
#pragma once

enum {
	SPEAKS_UNKNOWN,
	SPEAKS_OTHER, /* nothing more is looked at */
	SPEAKS_HTTP,
	SPEAKS_HTTP2,
	SPEAKS_TLS,
	SPEAKS_POSTGRES,
	SPEAKS_MYSQL,
	SPEAKS_WEBSOCKET,
};

enum {
	LOOKS = 8, /* messages, after which a connection is taken for no protocol known here */
	OFFERS_HTTP = 1, /* this and the next two are in a TLS client's hello */
	OFFERS_HTTP2 = 2,
	OFFERS_UNSEEN = 4,
};

INLINE void give_up_soon(struct conversation *talk)
{
	if (talk->protocol == SPEAKS_UNKNOWN && ++talk->looks >= LOOKS)
		talk->protocol = SPEAKS_OTHER;
}

/* Whether it is, or may be, HTTP/2 with frames that cannot be read. A handshake that cannot be told is let pass first. */
INLINE u32 doubt_of(struct socket_state *state)
{
	struct conversation *talk = &state->talk;
	bool is_older = state->transport == SOCKET_TCP && !state->connected_at;

	if (talk->is_multiplexed)
		return MESSAGE_MULTIPLEXED;
	if (talk->was_seen)
		return talk->offers == OFFERS_UNSEEN && !talk->is_greeting ? MESSAGE_SEALED : 0;
	return is_older || talk->protocol == SPEAKS_OTHER ? MESSAGE_SEALED : 0;
}
