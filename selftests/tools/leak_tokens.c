// SPDX-License-Identifier: MIT
/*
 * A devmem receiver that uses nothing of the library, and leaks on purpose:
 *
 *   leak_tokens PORT
 *
 * It reads one connection in tiny pieces, so as to get many tokens, and gives
 * some back. Then it prints how many it got and kept, forks, and waits to be killed.
 */
#include <err.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/kernel_abi.h"

#define PIECE 64

static int accept_one(int port)
{
	struct sockaddr_in address = { AF_INET, htons(port) };
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;

	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, 1))
		err(1, "listen");
	fprintf(stderr, "listening on %d\n", port);
	return accept(fd, NULL, NULL);
}

static u32 take_tokens(int fd)
{
	_Alignas(struct cmsghdr) char control[256];
	char host[PIECE];

	for (u32 count = 0;;) {
		struct msghdr msg = { .msg_iov = &(struct iovec){ host, sizeof(host) },
				      .msg_iovlen = 1,
				      .msg_control = control,
				      .msg_controllen = sizeof(control) };
		ssize_t length = recvmsg(fd, &msg, NP_MSG_SOCK_DEVMEM);

		if (length < 0)
			err(1, "recvmsg");
		if (!length)
			return count;
		for (struct cmsghdr *at = CMSG_FIRSTHDR(&msg); at; at = CMSG_NXTHDR(&msg, at))
			count += at->cmsg_type == NP_SCM_DEVMEM_DMABUF;
	}
}

static u32 give_back(int fd, u32 first, u32 count)
{
	struct np_token_range range = { first, count };
	int freed = setsockopt(fd, SOL_SOCKET, NP_SO_DEVMEM_DONTNEED, &range, sizeof(range));

	if (freed < 0)
		err(1, "SO_DEVMEM_DONTNEED");
	return freed;
}

int main(int argc, char **argv)
{
	int fd = accept_one(argc == 2 ? atoi(argv[1]) : 0);
	u32 got = take_tokens(fd), kept = got;

	/* Leave wide gaps and narrow ones in the kernel's tree of tokens. */
	kept -= give_back(fd, 100, 500);
	for (u32 token = 1; token <= got; token += 37)
		kept -= give_back(fd, token, 3);

	if (dup(fd) < 0)
		err(1, "dup");
	if (fork())
		printf("%u %u\n", got, kept);
	else
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	fflush(stdout);
	pause();
	return 0;
}
