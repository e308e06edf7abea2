// SPDX-License-Identifier: MIT
/* The agent's main thread, from taking the host's lock to leaving the NICs as found. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/agent.h"
#include "agent/namespace.h"
#include "base/kernel_abi.h"
#include "base/socket.h"

#define LOCK_FILE NP_JOURNAL_DIR "/agent.lock"

enum {
	SIGNALS,
	WORKERS,
	ADMINS,
	NR_SOURCES,
};

static int check_privileges(struct netpath_error *err)
{
	if (np_probe_kernel(true) == -EPERM)
		return np_fail(err, -EPERM, "the agent needs CAP_NET_ADMIN; run it as root");
	return 0;
}

/* Returns the descriptor that holds the lock. */
static int lock_host(struct netpath_error *err)
{
	int fd;

	mkdir(NP_JOURNAL_DIR, 0755);
	fd = open(LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (fd < 0)
		return np_fail(err, np_errno(),
			       "cannot open " LOCK_FILE ": %s; run the agent as root",
			       np_strerror(errno));
	if (!flock(fd, LOCK_EX | LOCK_NB))
		return fd;
	close(fd);
	return np_fail(err, -EALREADY,
		       "another agent runs on this host; use that one, or stop it first");
}

/* The path can be anything, so remove only a socket at which nobody listens. */
static void remove_stale_socket(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct stat file;

	if (fd < 0)
		return;
	if (!lstat(address->sun_path, &file) && S_ISSOCK(file.st_mode) &&
	    connect(fd, (const struct sockaddr *)address, sizeof(*address)) &&
	    errno == ECONNREFUSED)
		unlink(address->sun_path);
	close(fd);
}

/* Sets the umask for a moment, so it must come before the threads. */
static int listen_at(const char *path, mode_t mode, struct netpath_error *err)
{
	struct sockaddr_un address;
	int fd, ret = np_agent_address(&address, path, err);
	mode_t mask;

	if (ret)
		return ret;
	remove_stale_socket(&address);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return np_fail_errno(err, "cannot open a socket");
	/* Or else a stranger could queue a file whose closing makes this thread wait. */
	np_socket_set(fd, SOL_SOCKET, NP_SO_PASSRIGHTS, 0);
	mask = umask(~mode & 0777);
	ret = bind(fd, (struct sockaddr *)&address, sizeof(address)) || listen(fd, SOMAXCONN) ?
		      np_errno() :
		      0;
	umask(mask);
	if (!ret)
		return fd;
	close(fd);
	return np_fail(
		err, ret,
		"cannot listen on %s: %s; name a free path, in a directory that exists, in NETPATH_AGENT",
		path, np_strerror(ret));
}

/* Threads inherit the mask. */
static int catch_signals(struct netpath_error *err)
{
	sigset_t signals;
	int fd;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	if (signal(SIGHUP, SIG_DFL) == SIG_IGN)
		signal(SIGHUP, SIG_IGN);
	else
		sigaddset(&signals, SIGHUP);
	signal(SIGPIPE, SIG_IGN);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? np_fail_errno(err, "cannot catch signals") : fd;
}

/* Each client with a NIC takes a dozen descriptors. */
static void allow_more_files(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

static void accept_client(struct agent *agent, int listener, bool is_admin)
{
	int fd = np_socket_accept(listener);

	if (fd >= 0)
		client_admit(agent, fd, is_admin);
	else if (fd != -EAGAIN)
		np_retry_until(UINT64_MAX); /* out of files: pause, since it stays readable */
}

static void tend_clients(struct agent *agent)
{
	struct client *client, *next;

	list_for_each_entry_safe(client, next, &agent->clients, node)
		client_tend(client);
}

static void serve_until_signal(struct agent *agent, struct pollfd *sources)
{
	u64 next_reaping = 0;

	while (!sources[SIGNALS].revents) {
		poll(sources, NR_SOURCES, AGENT_SWEEP_MS);
		tend_clients(agent);
		for (int i = WORKERS; i <= ADMINS; i++)
			if (sources[i].revents)
				accept_client(agent, sources[i].fd, i == ADMINS);
		if (np_now() >= next_reaping) {
			containers_reap(&agent->containers);
			next_reaping = np_now() + NSEC_PER_SEC;
		}
	}
}

/* A thread that its client keeps waiting holds nothing by then, and ends with the process. */
static void stop(struct agent *agent)
{
	u64 deadline = np_now() + NSEC_PER_SEC;
	struct client *client;

	list_for_each_entry(client, &agent->clients, node)
		client_dismiss(client);
	containers_free(&agent->containers);
	do {
		tend_clients(agent);
	} while (agent->nr_clients && np_retry_until(deadline));
}

/* Workers that come while it starts wait for it, rather than find no agent. */
static int listen_and_serve(struct agent *agent, const char *path, int signals,
			    struct netpath_error *err)
{
	struct pollfd sources[NR_SOURCES] = { { signals, POLLIN }, { -1, POLLIN }, { -1, POLLIN } };
	int ret;

	mkdir(NP_AGENT_DIR, 0755);
	ret = sources[WORKERS].fd = listen_at(path, 0666, err);
	if (ret < 0)
		return ret;
	ret = sources[ADMINS].fd = listen_at(NP_AGENT_ADMIN, 0600, err);
	if (ret >= 0) {
		agent_recover(agent);
		np_bpf_state_trace_all(&agent->bpf_state);
		fprintf(stderr, "netpath: listening on %s\n", path);
		serve_until_signal(agent, sources);
		unlink(NP_AGENT_ADMIN);
		close(sources[ADMINS].fd);
	}
	unlink(path);
	close(sources[WORKERS].fd);
	stop(agent);
	return ret < 0 ? ret : 0;
}

int agent_serve(struct agent *agent, const char *path, struct netpath_error *err)
{
	int lock, signals, ret;

	ret = check_privileges(err) ?: np_bpf_state_init(&agent->bpf_state, &agent->log, err);
	if (ret)
		return ret;
	/* Workers must be able to reach the socket. */
	umask(022);
	lock = lock_host(err);
	if (lock < 0)
		return lock;
	allow_more_files();
	agent->netns = namespace_cookie();
	containers_init(&agent->containers, &agent->log);
	list_init(&agent->clients);

	ret = signals = catch_signals(err);
	if (signals >= 0) {
		ret = listen_and_serve(agent, path, signals, err);
		close(signals);
	}
	np_bpf_state_free(&agent->bpf_state);
	close(lock);
	return ret;
}
