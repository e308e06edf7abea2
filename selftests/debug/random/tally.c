// SPDX-License-Identifier: MIT
#include <linux/dma-buf.h>
#include <stdio.h>
#include <sys/mman.h>

#include "debug/dice.h"
#include "debug/machine.h"
#include "tally.h"

#define IOCTL(id, ...) \
	[CALL_##id] = { #id, ERRORS(EINVAL, EFAULT, ##__VA_ARGS__), DMAPLANE_IOC_##id }
#define OP(id, ...) [DMAPLANE_OP_##id] = { "OP_" #id, ERRORS(EINVAL, ##__VA_ARGS__) }

#define MAP_ERRORS   EINVAL, EPERM, ENOMEM, EOVERFLOW
#define RANGE_ERRORS ENOENT, ERANGE, ENODEV, EACCES
/* Why a connection can end, which is then the result of its commands. */
#define END_ERRORS                                                                          \
	ECANCELED, ECONNREFUSED, ECONNABORTED, ECONNRESET, EHOSTUNREACH, ETIMEDOUT, ENODEV, \
		EACCES, EREMOTEIO, EMSGSIZE, EPROTO, EIO
/* With DMAPLANE_RDMA_NO_GAPS, so is any command's refusal. */
#define RDMA_ERRORS END_ERRORS, ENOENT, ENOTCONN, ERANGE, EOPNOTSUPP, E2BIG, EDQUOT, EMFILE

struct kind {
	const char *name;
	const int *errors;
	unsigned long request;
	u64 succeeded, failed;
};

static struct kind calls[CALL_KINDS] = {
	IOCTL(INFO),
	IOCTL(PROVIDER_NEXT, ENOENT),
	IOCTL(BUF_CREATE, EDQUOT, ENODEV, ENOMEM),
	IOCTL(BUF_DESTROY, ENOENT),
	IOCTL(BUF_EXPORT, ENOENT, EOPNOTSUPP),
	IOCTL(BUF_IMPORT, EBADF, EOPNOTSUPP, EACCES, EDQUOT),
	IOCTL(COPY, RANGE_ERRORS, E2BIG),
	[CALL_SYNC] = { "dma-buf sync", ERRORS(EINVAL, EFAULT), DMA_BUF_IOCTL_SYNC },
	[CALL_MAP_BUFFER] = { "mmap of a buffer", ERRORS(MAP_ERRORS) },
	[CALL_MAP_DMABUF] = { "mmap of a dma-buf", ERRORS(MAP_ERRORS) },
	[CALL_MAP_CHANNEL] = { "mmap of a channel", ERRORS(MAP_ERRORS) },
	IOCTL(CHANNEL_CREATE, EDQUOT),
	IOCTL(CHANNEL_WAKE),
	IOCTL(RDMA_OPEN, ENOENT, ENODEV, EADDRNOTAVAIL, EADDRINUSE, EAFNOSUPPORT, EDQUOT),
	IOCTL(RDMA_CLOSE, ENOENT),
	IOCTL(RDMA_QUERY, ENOENT),
	[CALL_NETLINK] = { "netlink", ERRORS(EINVAL, ERANGE, ENOENT) },
};

static struct kind commands[] = {
	OP(NOP),
	OP(COPY, RANGE_ERRORS),
	OP(FILL, RANGE_ERRORS),
	OP(CHECKSUM, RANGE_ERRORS),
	OP(RDMA_WAIT, RDMA_ERRORS),
	OP(RDMA_REGISTER, RDMA_ERRORS),
	OP(RDMA_DEREGISTER, RDMA_ERRORS),
	OP(RDMA_SEND, RDMA_ERRORS),
	OP(RDMA_RECV, RDMA_ERRORS),
	OP(RDMA_WRITE, RDMA_ERRORS),
	OP(RDMA_WRITE_IMM, RDMA_ERRORS),
	OP(RDMA_READ, RDMA_ERRORS),
};

static u64 strays;

static int count(struct kind *kind, int result)
{
	if (result < 0 && !is_one_of(result, kind->errors))
		FAIL("%s failed with %d (%s)", kind->name, result, strerror(-result));
	if (result < 0)
		kind->failed++;
	else
		kind->succeeded++;
	return result;
}

int tally_call(enum call_kind kind, int result)
{
	return count(&calls[kind], result);
}

void tally_command(u8 opcode, int result)
{
	CHECK(result <= 0);
	if (opcode < ARRAY_SIZE(commands))
		count(&commands[opcode], result);
	else
		CHECK_EQ(result, -EINVAL);
}

void tally_stray(int result)
{
	bool known = !result;

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		known |= is_one_of(result, commands[i].errors);
	if (!known)
		FAIL("a rewritten command failed with %d (%s)", result, strerror(-result));
	strays++;
}

/* The second page is a hole, so an argument that reaches into it cannot be read. */
static int call_awkwardly(int fd, unsigned long request, void *args)
{
	char *pages = mmap(NULL, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t size = _IOC_SIZE(request);
	size_t kept = one_in(2) ? size : roll(size);
	bool read_only = kept == size;
	int result;

	CHECK(pages != MAP_FAILED && !mprotect(pages, PAGE, PROT_READ | PROT_WRITE));
	memcpy(pages + PAGE - kept, args, kept);
	if (read_only)
		CHECK(!mprotect(pages, PAGE, PROT_READ));
	result = call(fd, request, pages + PAGE - kept);
	if (!read_only)
		CHECK_EQ(result, -EFAULT);
	else if (_IOC_DIR(request) & _IOC_READ)
		CHECK(result < 0);
	munmap(pages, 2 * PAGE);
	return result;
}

int tally_ioctl(enum call_kind kind, int fd, void *args)
{
	unsigned long request = calls[kind].request;
	bool awkward = _IOC_SIZE(request) && one_in(40);

	return tally_call(kind, (awkward ? call_awkwardly : call)(fd, request, args));
}

static const char *first_missing(const struct kind *kinds, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (!kinds[i].succeeded || !kinds[i].failed)
			return kinds[i].name;
	return NULL;
}

const char *tally_missing(void)
{
	if (!strays)
		return "a rewritten command";
	return first_missing(calls, CALL_KINDS) ?: first_missing(commands, ARRAY_SIZE(commands));
}

static void print_kinds(const struct kind *kinds, size_t length)
{
	for (size_t i = 0; i < length; i++)
		printf("# %-20s %9llu %9llu\n", kinds[i].name, kinds[i].succeeded, kinds[i].failed);
}

void tally_print(void)
{
	printf("# %-20s %9s %9s\n", "", "succeeded", "failed");
	print_kinds(calls, CALL_KINDS);
	print_kinds(commands, ARRAY_SIZE(commands));
	printf("# %llu completions on rings that were being rewritten\n", strays);
	fflush(stdout);
}
