/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Records gather in a batch per CPU: one perf sample each would cost more than runqlat. */
#pragma once

INLINE void count_dropped(u64 records)
{
	struct batch *batch = ONLY_ENTRY(batches);

	if (batch)
		batch->header.dropped += records;
}

/*
 * The reader copies part-filled batches while they are written. On arm64 it can see these stores in any
 * order, and BPF there has no barrier before 5.18. So it takes a copy only if the checksum fits.
 */
INLINE u64 append(struct batch *batch, void *record)
{
	struct any_record copy = *(struct any_record *)record;
	u64 count = batch->header.count;

	if (count < BATCH_RECORDS)
		batch->records[count] = copy;
	batch->header.checksum += copy.words[0] + copy.words[1] + copy.words[2] + copy.words[3];
	return batch->header.count = count + 1;
}

INLINE void emit(void *ctx, void *record)
{
	struct batch *batch = ONLY_ENTRY(batches);

	if (!batch)
		return;
	if (batch->header.busy) { /* we interrupted another writer */
		if (OUTPUT(ctx, record, RECORD_SIZE))
			batch->header.dropped++;
		return;
	}
	batch->header.busy = true;
	BARRIER();
	u64 count = append(batch, record);

	if (count >= BATCH_RECORDS) {
		batch->header.kind = KIND_BATCH;
		batch->header.follows_loss = OUTPUT(ctx, batch, sizeof(*batch)) != 0;
		batch->header.count = 0;
		batch->header.first += count;
		batch->header.checksum = batch->header.first + batch->header.follows_loss;
	}
	BARRIER();
	batch->header.busy = false;
}

/* For SHARED functions, which have no context to send a full batch with. */
INLINE bool emit_if_room(void *record)
{
	struct batch *batch = ONLY_ENTRY(batches);

	if (!batch || batch->header.busy)
		return false;
	batch->header.busy = true;
	BARRIER();
	bool has_room = batch->header.count < BATCH_RECORDS - 1;

	if (has_room)
		append(batch, record);
	BARRIER();
	batch->header.busy = false;
	return has_room;
}

INLINE void count_untracked(void)
{
	struct shared_state *shared = ONLY_ENTRY(shared_state);

	if (shared)
		ADD(shared->untracked, 1);
}
