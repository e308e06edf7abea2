// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <iconv.h>
#include <poll.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/parse.h"
#include "base/secret_text.h"

/* Returns whether anything is left. */
static bool trim(struct np_secret_text *text)
{
	text->length = np_trim(&text->bytes, text->length);
	return text->length;
}

static bool has_utf16_mark(const struct np_secret_text *text)
{
	return text->length >= 2 &&
	       (!memcmp(text->bytes, "\xff\xfe", 2) || !memcmp(text->bytes, "\xfe\xff", 2));
}

static int decode_utf16(struct np_secret_text *text, const char *path, struct netpath_error *err)
{
	size_t left = text->length, room = sizeof(text->utf8);
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	char *from = text->file, *to = text->utf8;

	if ((intptr_t)converter == -1)
		return np_fail(
			err, -EILSEQ,
			"the secret file %.300s is in UTF-16, which this system's iconv cannot read; save it as UTF-8",
			path);
	/* Random bytes can start like UTF-16 too. Those that are none stay as they are. */
	if (iconv(converter, &from, &left, &to, &room) != (size_t)-1) {
		text->bytes = text->utf8;
		text->length = to - text->utf8;
	}
	iconv_close(converter);
	return 0;
}

/* A pipe's writer can take for ever. Until a FIFO has had one, only poll() tells it from empty. */
static int read_to_end(struct np_secret_text *text, int fd, const char *path,
		       struct netpath_error *err)
{
	struct pollfd input = { fd, POLLIN };

	while (text->length <= NP_MAX_SECRET_FILE) {
		ssize_t ret;

		if (poll(&input, 1, NP_INTERRUPT_SLICE_MS) <= 0) {
			if (np_interrupted(err))
				return -EINTR;
			continue;
		}
		ret = read(fd, text->file + text->length, sizeof(text->file) - text->length);
		if (!ret)
			return 0;
		if (ret > 0)
			text->length += ret;
		else if (errno != EAGAIN && errno != EINTR)
			return np_fail_errno(err, "cannot read the secret file %.300s", path);
	}
	return np_fail(err, -EFBIG,
		       "the secret file %.300s has over %d bytes; use a shorter secret", path,
		       NP_MAX_SECRET_FILE);
}

static int read_file(struct np_secret_text *text, const char *path, struct netpath_error *err)
{
	int fd = np_fd_own(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	int ret;

	if (fd < 0)
		return np_fail_errno(err, "cannot open the secret file %.300s", path);
	text->bytes = text->file;
	ret = read_to_end(text, fd, path, err);
	np_close(fd);

	if (!ret && has_utf16_mark(text))
		ret = decode_utf16(text, path, err);
	if (!ret && !trim(text))
		ret = np_fail(
			err, -EINVAL,
			"the secret file %.300s is empty or only white space; put a long random string in it",
			path);
	return ret;
}

static int read_string(struct np_secret_text *text, const char *string, const char *source,
		       struct netpath_error *err)
{
	text->bytes = string;
	text->length = strlen(string);
	/* Its zero bytes were dropped, or have cut it to one character. */
	if (has_utf16_mark(text))
		return np_fail(
			err, -EILSEQ,
			"%s starts with the byte-order mark of UTF-16, which a string cannot hold; name its file in NETPATH_SECRET_FILE instead",
			source);
	if (!trim(text))
		return np_fail(err, -EINVAL,
			       "%s is empty or only white space; use a long random string", source);
	return 0;
}

int np_secret_text_read(struct np_secret_text *text, const char *given, struct netpath_error *err)
{
	const char *variable = secure_getenv("NETPATH_SECRET");
	const char *path = secure_getenv("NETPATH_SECRET_FILE");

	text->bytes = "";
	text->length = 0;
	if (given)
		return read_string(text, given, "the secret", err);
	if (variable && *variable)
		return read_string(text, variable, "NETPATH_SECRET", err);
	return path && *path ? read_file(text, path, err) : 0;
}
