/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Records gather in a batch per CPU: one perf sample each would cost more than runqlat. */
#pragma once

INLINE void count_dropped(u64 records)
{
	struct batch *batch = ONLY_ENTRY(batches);

	if (batch)
		batch->header.dropped += records;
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
	u64 count = batch->header.count;

	if (count < BATCH_RECORDS)
		batch->records[count] = *(struct any_record *)record;
	/* The reader copies part-filled batches, so the count follows the record. */
	BARRIER();
	batch->header.count = ++count;
	if (count >= BATCH_RECORDS) {
		batch->header.kind = KIND_BATCH;
		/* A failure shows as a jump in `first`. */
		OUTPUT(ctx, batch, sizeof(*batch));
		batch->header.count = 0;
		BARRIER();
		batch->header.first += count;
	}
	BARRIER();
	batch->header.busy = false;
}
