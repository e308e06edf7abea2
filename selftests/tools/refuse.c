// SPDX-License-Identifier: MIT
/* refuse fsync|syncfs|close|tmpfile COMMAND...: run it with that failing, as it can on NFS. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/filter.h>
#include <linux/seccomp.h>

#define LOADER_FD 3

/* Each call fails if its argument passes the test. */
static const struct refusal {
	const char *name;
	unsigned int call, argument, test, operand, error;
} refusals[] = {
	{ "fsync", SYS_fsync, 0, BPF_JGE, 0, ENOSPC },
	{ "syncfs", SYS_syncfs, 0, BPF_JGE, 0, ENOSPC },
	{ "close", SYS_close, 0, BPF_JGT, LOADER_FD, EDQUOT },
	{ "tmpfile", SYS_openat, 2, BPF_JSET, O_TMPFILE & ~O_DIRECTORY, EOPNOTSUPP },
};

static int run(const struct refusal *refusal, char **command)
{
	unsigned int low_half = offsetof(struct seccomp_data, args) + 8 * refusal->argument +
				(BYTE_ORDER == BIG_ENDIAN ? 4 : 0);
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, refusal->call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, low_half),
		BPF_JUMP(BPF_JMP | refusal->test | BPF_K, refusal->operand, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | refusal->error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

	/* The dynamic loader gives up if it cannot close a library. */
	close(LOADER_FD);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
		perror("refuse: cannot install the filter");
		return 1;
	}
	execvp(command[0], command);
	perror(command[0]);
	return 127;
}

int main(int argc, char **argv)
{
	for (size_t i = 0; argc > 2 && i < sizeof(refusals) / sizeof(refusals[0]); i++)
		if (!strcmp(argv[1], refusals[i].name))
			return run(&refusals[i], argv + 2);
	fputs("usage: refuse fsync|syncfs|close|tmpfile COMMAND [ARG...]\n", stderr);
	return 2;
}
