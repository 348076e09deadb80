/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * LOAD and PEEK, the only ways in which the probes read a kernel field.
 *
 * libbpf moves a plain `task->on_rq` to the field's offset in this kernel, but
 * refuses it if the field's width has changed. These read the field as the
 * kernel has it, whatever its width or sign and even if it is a bit field, and
 * give the type that kernel.h declares. The sizes are constants by the time
 * the verifier runs, and it removes the branches that are not taken.
 */
#pragma once

/* The kinds of relocation, from enum bpf_core_relo_kind. */
enum { BYTE_OFFSET, BYTE_SIZE, EXISTS, IS_SIGNED, BITS_ABOVE, BITS_UNUSED };
enum { VALUE_EXISTS = 0, TYPE_SIZE = 1, POINTER_CLASS = 5 };

#define HAS(type, field) __builtin_preserve_field_info(((type *)0)->field, EXISTS)
#define HAS_VALUE(type, value) __builtin_preserve_enum_value(*(typeof(type) *)value, VALUE_EXISTS)
#define OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, BYTE_OFFSET)
#define SIZE_OF(type) __builtin_preserve_type_info(*(type *)0, TYPE_SIZE)

#define FIELD(base, field) (((typeof(base))0)->field)
#define FIELD_INFO(base, field, kind) __builtin_preserve_field_info(FIELD(base, field), kind)
#define BY_CLASS(base, field, pointer, number) \
	__builtin_choose_expr(__builtin_classify_type(FIELD(base, field)) == POINTER_CLASS, pointer, number)

/* The barrier stops the compiler from folding the offset into a load, whose width libbpf would then check. */
#define PLACE_OF(base, field)                                                     \
	({                                                                        \
		void *place_ = (char *)(base) + FIELD_INFO(base, field, BYTE_OFFSET); \
		asm volatile("" : "+r"(place_));                                  \
		place_;                                                           \
	})

/* Shifts the field to the top of the word that holds it, and back down with or without its sign. */
#define CUT_OUT(base, field, word)                                                    \
	({                                                                            \
		u64 top_ = (word) << FIELD_INFO(base, field, BITS_ABOVE);             \
		u64 unused_ = FIELD_INFO(base, field, BITS_UNUSED);                   \
		FIELD_INFO(base, field, IS_SIGNED) ? (s64)top_ >> unused_ : top_ >> unused_; \
	})

INLINE u64 load_word(void *place, u32 size)
{
	return size == 1 ? *(u8 *)place : size == 2 ? *(u16 *)place : size == 4 ? *(u32 *)place : *(u64 *)place;
}

INLINE u64 peek_word(const void *place, u32 size)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, size, place);
	return word;
}

#define IS_AS_DECLARED(base, field)                                          \
	(FIELD_INFO(base, field, BYTE_SIZE) == sizeof(FIELD(base, field)) && \
	 FIELD_INFO(base, field, BITS_UNUSED) == 64 - 8 * sizeof(FIELD(base, field)))
#define LOAD_NUMBER(base, field)                      \
	(IS_AS_DECLARED(base, field) ? (u64)base->field : \
				       CUT_OUT(base, field, load_word(PLACE_OF(base, field), FIELD_INFO(base, field, BYTE_SIZE))))
#define PEEK_NUMBER(base, field) \
	CUT_OUT(base, field, peek_word(PLACE_OF(base, field), FIELD_INFO(base, field, BYTE_SIZE)))

/* A direct load, for pointers that the verifier can trace from a hook's arguments. */
#define LOAD(pointer, field)                                                                           \
	({                                                                                             \
		__auto_type loaded_ = (pointer);                                                       \
		(typeof(loaded_->field))BY_CLASS(loaded_, field, loaded_->field, LOAD_NUMBER(loaded_, field)); \
	})

/* A helper call, for any pointer. */
#define PEEK(pointer, field)                                                                         \
	({                                                                                           \
		__auto_type peeked_ = (pointer);                                                     \
		(typeof(peeked_->field))BY_CLASS(peeked_, field, peek_word(&peeked_->field, sizeof(void *)), \
						 PEEK_NUMBER(peeked_, field));                       \
	})

/* The first 16 bytes of a task's name, however long the kernel lets it be. */
#define LOAD_COMM(words, task)                                                       \
	({                                                                           \
		u64 *comm_ = PLACE_OF(task, comm);                                   \
		(words)[0] = comm_[0];                                               \
		(words)[1] = FIELD_INFO(task, comm, BYTE_SIZE) >= 16 ? comm_[1] : 0; \
	})

/* The verifier allows no arithmetic on a typed pointer, but a difference is a number. */
#define ADDRESS(pointer)                                                  \
	({                                                                \
		u64 address_ = (u64)(pointer), origin_ = (u64)&events;    \
		asm volatile("%0 -= %1" : "+r"(address_) : "r"(origin_)); \
		address_;                                                 \
	})
#define POINTER_VALUE(pointer, field) ADDRESS(LOAD(pointer, field))
