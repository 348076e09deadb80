/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The bytes that the target has just read or sent, in its own memory. None of them is ever recorded. */
#pragma once

struct message {
	u64 buffer;
	u32 size;
	union {
		u8 bytes[12];
		u32 words[3];
	} head; /* zeros past its end */
};

#define TEXT(a, b, c, d) ((u32)(a) | (b) << 8 | (c) << 16 | (u32)(d) << 24)

/* Gives the address of the bytes or of an array of struct iovec, or 0, and returns which. */
INLINE u8 find_buffer(u64 *address)
{
	u8 form = buffer_argument(address);

	if (form == BUFFER_UNKNOWN)
		*address = 0;
	if (form != BUFFER_MESSAGE)
		return form;
	/* msg_iov is the third word of a struct msghdr. */
	bpf_probe_read_user(address, sizeof(*address), (void *)(*address + 16));
	return BUFFER_VECTOR;
}

INLINE bool look_at(struct message *message)
{
	u8 form = find_buffer(&message->buffer);

	if (form == BUFFER_VECTOR)
		bpf_probe_read_user(&message->buffer, sizeof(message->buffer), (void *)message->buffer);
	u64 size = message->size;

	BARRIER_ON(size);
	if (size > sizeof(message->head))
		size = sizeof(message->head);
	return form != BUFFER_UNKNOWN && !bpf_probe_read_user(&message->head, size, (void *)message->buffer);
}
