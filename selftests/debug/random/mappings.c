// SPDX-License-Identifier: MIT
/* Moves on mappings, which outlive what they were made from. */
#include <sys/mman.h>

#include "world.h"

struct mapping {
	char *start;
	size_t size;
	bool writable;
};

static struct mapping mappings[6];

static void unmap(struct mapping *mapping)
{
	if (mapping->size)
		CHECK(!munmap(mapping->start, mapping->size));
	mapping->size = 0;
}

void mappings_close(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(mappings); i++)
		unmap(&mappings[i]);
}

void map_something(enum call_kind kind, int fd, u64 size, u64 offset)
{
	u64 skip = one_in(2) ? 0 : roll(size / PAGE + 1) * PAGE;
	u64 range[] = { size - skip, offset + skip };
	int flags = (one_in(10) ? MAP_PRIVATE : MAP_SHARED) | (one_in(4) ? MAP_POPULATE : 0);
	struct mapping *slot = &PICK(mappings);
	char *start;

	maybe_mutate(range, sizeof(range));
	start = mmap(NULL, range[0], PROT_READ | PROT_WRITE, flags, fd, (off_t)range[1]);
	if (tally_call(kind, start == MAP_FAILED ? -errno : 0))
		return;
	CHECK(flags & MAP_SHARED);
	unmap(slot);
	/* Writing to rings is the rewriter's job: it knows which may be spoiled. */
	*slot = (struct mapping){ start, round_up_u64(range[0], PAGE), kind != CALL_MAP_CHANNEL };
}

void move_use_mapping(void)
{
	struct mapping *mapping = &PICK(mappings);
	size_t offset;

	if (!mapping->size)
		return;
	offset = roll(mapping->size / PAGE) * PAGE;
	CHECK(!read_faults(mapping->start + offset));
	if (mapping->writable)
		memset(mapping->start + offset, (int)roll(256), PAGE);

	switch (roll(6)) {
	case 0:
		/* Growing would reach past what mmap() checked. */
		CHECK(mremap(mapping->start, mapping->size, mapping->size + PAGE, MREMAP_MAYMOVE) ==
		      MAP_FAILED);
		break;
	case 1:
		CHECK(!munmap(mapping->start + offset, mapping->size - offset));
		mapping->size = offset;
		break;
	case 2:
		CHECK(!mprotect(mapping->start + offset, PAGE, PROT_NONE));
		CHECK(!mprotect(mapping->start + offset, PAGE, PROT_READ | PROT_WRITE));
		break;
	default:
		break;
	}
}
