// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "base/codec.h"
#include "cli/listing.h"

#define HEAD_BYTES 13

_Static_assert((LISTING_MAX_ENTRIES + 1ULL) * (HEAD_BYTES + NAME_MAX) <= NETPATH_MAX_MESSAGE,
	       "a listing is one message");

static void count(struct listing *listing, mode_t mode, u64 size)
{
	listing->entries++;
	listing->files += S_ISREG(mode);
	listing->size += size;
}

int listing_add(struct listing *listing, u32 depth, mode_t mode, u64 size, const char *name,
		struct netpath_error *err)
{
	size_t length = strlen(name);
	u8 *at = np_grow(listing->bytes, &listing->capacity, listing->length + HEAD_BYTES + length,
			 1);

	if (!at)
		return np_fail_nomem(err);
	listing->bytes = at;
	at += listing->length;
	np_put(&at, depth, 1);
	np_put(&at, mode, 2);
	np_put(&at, size, 8);
	np_put(&at, length, 2);
	np_put_bytes(&at, name, length);
	listing->length = at - listing->bytes;
	count(listing, mode, size);
	return 0;
}

static bool is_component(const char *name, size_t length)
{
	/* The last test is for "", "." and "..". */
	return !memchr(name, '/', length) && !memchr(name, '\0', length) &&
	       (length > 2 || memcmp(name, "..", length) != 0);
}

/* Put @name at @depth in the path. Returns NULL, or what is wrong with it. */
static const char *take_name(struct listing_entry *entry, u32 depth, const char *name,
			     size_t length)
{
	size_t start;

	if (!depth || depth > entry->depth + S_ISDIR(entry->mode))
		return "is in no directory";
	if (depth > LISTING_MAX_DEPTH)
		return "lies too deep";
	start = depth > 1 ? entry->ends[depth - 1] + 1 : 0;
	if (length > NAME_MAX || start + length >= PATH_MAX)
		return "has too long a name";
	if (!is_component(name, length))
		return "is not a plain name";
	if (depth <= entry->depth) {
		size_t before = entry->ends[depth] - start;
		int order = memcmp(entry->path + start, name, min_u64(before, length));

		if (order > 0 || (!order && before >= length))
			return "comes twice, or out of order";
	}
	if (start)
		entry->path[start - 1] = '/';
	memcpy(entry->path + start, name, length);
	entry->path[start + length] = '\0';
	entry->ends[depth] = start + length;
	entry->name = entry->path + start;
	return NULL;
}

static int step(const struct listing *listing, struct listing_entry *entry,
		struct netpath_error *err)
{
	struct np_reader reader = { listing->bytes + entry->next, listing->length - entry->next };
	u32 depth = np_get(&reader, 1);
	mode_t mode = np_get(&reader, 2);
	u64 size = np_get(&reader, 8);
	size_t length = np_get(&reader, 2);
	const char *name = np_get_bytes(&reader, length), *fault = NULL;
	char text[64];

	if (reader.bad || (!entry->number && (depth || length || !S_ISDIR(mode))))
		return np_fail(err, -EPROTO, "the sender's list of files is malformed");
	if (!S_ISREG(mode) && (!S_ISDIR(mode) || size))
		fault = "is neither a file nor a directory";
	else if (entry->number)
		fault = take_name(entry, depth, name, length);
	if (fault) {
		np_copy_printable(text, sizeof(text), name, length);
		return np_fail(err, -EPROTO, "the sender's list of files is refused: '%s' %s", text,
			       fault);
	}
	entry->number++;
	entry->depth = depth;
	entry->mode = mode;
	entry->size = size;
	entry->next = listing->length - reader.left;
	return 0;
}

int listing_import(struct listing *listing, const void *bytes, size_t length,
		   struct netpath_error *err)
{
	struct listing_entry entry = {};

	*listing = (struct listing){ malloc(length ?: 1), length, length };
	if (!listing->bytes)
		return np_fail_nomem(err);
	if (length)
		memcpy(listing->bytes, bytes, length);
	do {
		int ret = step(listing, &entry, err);

		if (ret)
			return ret;
		if (listing->entries > LISTING_MAX_ENTRIES ||
		    entry.size > INT64_MAX - listing->size)
			return np_fail(err, -EPROTO, "the sender lists too many files or bytes");
		count(listing, entry.mode, entry.size);
	} while (entry.next < length);
	return 0;
}

bool listing_next(const struct listing *listing, struct listing_entry *entry)
{
	return entry->next < listing->length && !step(listing, entry, NULL);
}

void listing_free(struct listing *listing)
{
	free(listing->bytes);
	*listing = (struct listing){};
}

/* Put @piece before @at, as far as it fits after @limit. */
static bool prepend(char **at, const char *limit, const char *piece)
{
	for (size_t i = strlen(piece); i--;) {
		char code[5] = { piece[i] };
		int length = 1;

		if (piece[i] < ' ' || piece[i] > '~' || piece[i] == '\\')
			length = snprintf(code, sizeof(code), "\\x%02x", (u8)piece[i]);
		if (*at - limit < length)
			return false;
		*at -= length;
		memcpy(*at, code, length);
	}
	return true;
}

const char *listing_show(const char *root, const char *path, char text[LISTING_TEXT])
{
	bool needs_slash = *path && *root && root[strlen(root) - 1] != '/';
	char *at = text + LISTING_TEXT - 1, *limit = text + strlen("...");

	*at = '\0';
	if (!prepend(&at, limit, path) || !prepend(&at, limit, needs_slash ? "/" : "") ||
	    !prepend(&at, limit, root))
		prepend(&at, text, "...");
	return at;
}
