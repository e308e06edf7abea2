// SPDX-License-Identifier: MIT
/*
 * Reading the shared statistics of other processes. Anyone can make a file that looks like
 * one, and we may be root, so nothing about it is trusted.
 */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/shared_stats.h"
#include "cli/cli.h"
#include "cli/stat/sources.h"

#include <linux/magic.h>

#define STATS_LINK "/memfd:" NP_STATS_NAME " (deleted)"

struct process {
	struct snapshot *snapshot;
	struct netpath_error *err;
	int directory; /* in /proc; it never comes to mean another process */
	u32 pid;
	u32 descriptor; /* the one that is being read */
	u32 inner_pid; /* in its own namespace; zero until it has been read */
	char name[16];
};

static void read_identity(struct process *process)
{
	int fd = openat(process->directory, "comm", O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, process->name, sizeof(process->name));
	size_t capacity = 0;
	char *line = NULL;
	FILE *status;

	process->name[length > 0 ? length - 1 : 0] = '\0'; /* in place of the newline */
	if (fd >= 0)
		close(fd);

	process->inner_pid = process->pid;
	fd = openat(process->directory, "status", O_RDONLY | O_CLOEXEC);
	status = fd < 0 ? NULL : fdopen(fd, "r");
	while (status && getline(&line, &capacity, status) > 0)
		if (!strncmp(line, "NSpid:\t", strlen("NSpid:\t")))
			process->inner_pid = strtoul(strrchr(line, '\t'), NULL, 10);
	free(line);
	if (status)
		fclose(status);
	else if (fd >= 0)
		close(fd);
}

/* False if the entry is free, or changed hands meanwhile. */
static bool copy_entry(const struct np_flow_stats *shared, struct np_flow_stats *copy)
{
	u64 words[sizeof(*copy) / sizeof(u64)];

	/* Acquires keep the loads in order: the cookie, the fields, the cookie again. */
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = __atomic_load_n((const u64 *)shared + i, __ATOMIC_ACQUIRE);
	memcpy(copy, words, sizeof(*copy));
	return copy->cookie && copy->cookie == __atomic_load_n(&shared->cookie, __ATOMIC_RELAXED);
}

/* A scope belongs to the flow's network namespace, which need not be ours. */
static void format_address(const union np_address *given, char text[NP_ADDRESS_TEXT])
{
	union np_address address = *given;

	np_address_set_scope(&address, 0);
	if (address.any.sa_family == AF_INET || address.any.sa_family == AF_INET6)
		np_address_format(&address, text);
}

static void add_entry(const struct process *process, const struct np_flow_stats *entry)
{
	struct flow *flow = snapshot_add_flow(process->snapshot, SOURCE_PROCESSES, entry->cookie);

	if (!flow)
		return;
	flow->pid = process->pid;
	memcpy(flow->process, process->name, sizeof(flow->process));
	memcpy(flow->peer, entry->peer, sizeof(flow->peer) - 1);
	flow->sends = entry->sends;
	flow->path = entry->path && entry->path <= INT_MAX ? netpath_path_name(entry->path) : NULL;
	format_address(&entry->local, flow->local);
	format_address(&entry->remote, flow->remote);
	flow->place = (struct place){ entry->netns, entry->ifindex,
				      min_u64(entry->queue, NP_QUEUE_UNKNOWN) };
	memcpy(flow->place.interface, entry->interface, sizeof(entry->interface) - 1);

	flow->figures[LIBRARY_BYTES] = entry->bytes;
	flow->figures[LIBRARY_DEVMEM_BYTES] = entry->devmem_bytes;
	flow->figures[LIBRARY_BOUNCED_BYTES] = entry->bounced_bytes;
	flow->figures[LIBRARY_CREDIT] = entry->credit == NP_STAT_NONE ? UNKNOWN : entry->credit;
	flow->figures[LIBRARY_STALLS] = entry->credit_stalls;
	flow->figures[LIBRARY_FRAGMENTS] = entry->fragments;
	flow->figures[LIBRARY_HELD] = entry->tokens_held;
	flow->figures[LIBRARY_UNSTEERS] = entry->unsteers;
}

static void add_context(const struct process *process, const struct np_failover_stats *stats)
{
	struct context context = {
		.pid = process->pid,
		.id = process->descriptor,
		.figures = { [CONTEXT_FAILOVERS] = stats->failovers,
			     [CONTEXT_RESENT_BYTES] = stats->resent_bytes,
			     [CONTEXT_RESUMPTIONS] = stats->resumptions,
			     [CONTEXT_LANES_DOWN] = stats->lanes_down },
	};

	memcpy(context.process, process->name, sizeof(context.process));
	snapshot_add_context(process->snapshot, &context);
}

static void add_entries(struct process *process, const struct np_shared_stats_layout *shared_stats)
{
	u64 count =
		min_u64(__atomic_load_n(&shared_stats->nr_used, __ATOMIC_RELAXED), NP_STATS_FLOWS);
	struct np_flow_stats entry;

	if (!process->inner_pid)
		read_identity(process);
	if (shared_stats->pid != process->inner_pid)
		return;
	add_context(process, &shared_stats->failover);
	for (u64 i = 0; i < count; i++)
		if (copy_entry(&shared_stats->flows[i], &entry))
			add_entry(process, &entry);
	if (__atomic_load_n(&shared_stats->nr_unlisted, __ATOMIC_RELAXED))
		np_error_set(process->err, -ENOSPC,
			     "process %u shows only %d lanes of a context; use fewer lanes",
			     process->pid, NP_STATS_FLOWS);
}

static void read_stats_file(struct process *process, int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct np_shared_stats_layout *shared_stats;
	struct stat status;
	u32 version;

	/* Sealed, it cannot shrink under the mapping and raise SIGBUS. */
	if (seals < 0 || ~seals & NP_STATS_SEALS || fstat(fd, &status) ||
	    pread(fd, &version, sizeof(version), 0) != sizeof(version))
		return;
	if (version != NP_STATS_VERSION || status.st_size != sizeof(*shared_stats)) {
		np_error_set(
			process->err, -EPROTO,
			"process %u uses another release of libnetpath; run the netpath command of that release",
			process->pid);
		return;
	}
	/* Private, which no seal forbids. Since it is only read, it still follows the file. */
	shared_stats = mmap(NULL, sizeof(*shared_stats), PROT_READ, MAP_PRIVATE, fd, 0);
	if (shared_stats == MAP_FAILED)
		return;
	add_entries(process, shared_stats);
	munmap(shared_stats, sizeof(*shared_stats));
}

/* The descriptor may by now be a device or a FIFO, which must not even be opened. */
static int open_memory_file(int directory, const char *name)
{
	int handle = openat(directory, name, O_PATH | O_CLOEXEC), fd = -1;
	struct statfs filesystem;
	struct stat status;
	char path[32];

	if (handle < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	if (!fstatfs(handle, &filesystem) && filesystem.f_type == TMPFS_MAGIC &&
	    !fstat(handle, &status) && S_ISREG(status.st_mode))
		fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	close(handle);
	return fd;
}

static int read_descriptor(struct process *process, int directory, const char *name)
{
	char link[sizeof(STATS_LINK) + 1] = "";
	int fd;

	if (readlinkat(directory, name, link, sizeof(link) - 1) < 0)
		return errno == EACCES ? -EACCES : 0;
	fd = strcmp(link, STATS_LINK) ? -1 : open_memory_file(directory, name);
	if (fd >= 0) {
		process->descriptor = strtoul(name, NULL, 10);
		read_stats_file(process, fd);
		close(fd);
	}
	return 0;
}

static int read_process(struct process *process)
{
	int fd = openat(process->directory, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC), ret = 0;
	DIR *descriptors = fd < 0 ? NULL : fdopendir(fd);
	struct dirent *entry;

	if (!descriptors) {
		ret = np_errno();
		if (fd >= 0)
			close(fd);
		return ret;
	}
	while (!ret && (entry = readdir(descriptors)))
		ret = read_descriptor(process, fd, entry->d_name);
	closedir(descriptors);
	return ret;
}

int read_shared_stats(struct snapshot *snapshot, struct netpath_error *err)
{
	DIR *processes = access("/proc/self", F_OK) ? NULL : opendir("/proc");
	struct dirent *entry;
	u64 pid, closed = 0;

	if (!processes)
		return np_fail(err, -ENOENT, "/proc does not list this process; mount it");
	err->code = 0;
	while ((entry = readdir(processes))) {
		struct process process = { .snapshot = snapshot, .err = err };

		if (!cli_parse_number(entry->d_name, 1, INT_MAX, &pid))
			continue;
		process.pid = pid;
		process.directory = openat(dirfd(processes), entry->d_name, O_PATH | O_CLOEXEC);
		if (process.directory < 0)
			continue;
		closed += read_process(&process) == -EACCES;
		close(process.directory);
	}
	closedir(processes);
	if (closed && !err->code)
		np_error_set(
			err, -EACCES,
			"%llu %s closed to this one; run as their user, or as root with CAP_SYS_PTRACE",
			closed, closed == 1 ? "process is" : "processes are");
	return err->code;
}
