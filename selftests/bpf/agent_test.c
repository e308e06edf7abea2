// SPDX-License-Identifier: MIT
/* What the agent refuses a client that speaks to it directly, and a context that outlives it. */
#include <fcntl.h>
#include <grp.h>
#include <linux/udmabuf.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/listener.h"
#include "engine/pair.h"
#include "peek.h"
#include "nic/agent.h"
#include "base/socket.h"

#define WORKER	  1000
#define NEIGHBOUR 1001
#define STRANGER  1002
#define GROUP	  2000

#define POOL_SIZE (16 * MiB)

#define REQUEST(name, ...)          \
	((struct np_agent_request){ \
		.version = NP_AGENT_VERSION, .op = NP_AGENT_##name, __VA_ARGS__ })

#define CHECK_REFUSED(call, code, words)                 \
	do {                                             \
		CHECK_EQ(call, code);                    \
		CHECK(strstr(rig_error.message, words)); \
	} while (0)

struct worker {
	struct np_agent agent;
	u32 queue;
};

/* Both ends of a TCP connection. */
struct flow {
	int near;
	int far;
};

static const u8 server_ip[] = { 192, 0, 2, 2 };
static struct np_agent_reply reply;
static struct np_ethtool nic;
static pid_t agent_pid;

/* Sockets and connections that are made from now on are this user's. */
static void become(uid_t uid)
{
	CHECK_EQ(seteuid(0), 0);
	CHECK_EQ(seteuid(uid), 0);
}

static void enter_as(enum side side, uid_t uid)
{
	become(0);
	rig_enter(side);
	become(uid);
}

static bool await(int fd, short event)
{
	return poll(&(struct pollfd){ .fd = fd, .events = event }, 1, WAIT_MS) == 1;
}

static void start_agent(void)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	struct np_agent agent;
	struct np_link link;

	enter_as(SERVER, 0);
	CHECK_OK(np_link_by_name(&link, "sim0", &rig_error));
	CHECK_OK(np_ethtool_open(&nic, &link, &rig_error));
	agent_pid = fork();
	if (!agent_pid) {
		/* A case that fails is killed with its group, but the agent has to clean up. */
		setpgid(0, 0);
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
		execlp("netpath", "netpath", "agent", "--allow-user=1000", "--allow-user=1001",
		       "--allow-group=2000", "--max-connections=3", "--max-queues=1",
		       "--max-rules=2", NULL);
		_exit(127);
	}
	while (np_agent_connect(&agent, NP_AGENT_SOCKET, &rig_error))
		CHECK(np_retry_until(deadline));
	np_agent_disconnect(&agent);
}

static u32 count_rules(void)
{
	u32 used, size;

	CHECK_EQ(np_rules_count(&nic, &used, &size), 0);
	return used;
}

static void stop_agent(void)
{
	int status;

	become(0);
	CHECK_EQ(kill(agent_pid, SIGTERM), 0);
	CHECK_EQ(waitpid(agent_pid, &status, 0), agent_pid);
	CHECK_EQ(status, 0);
	CHECK_EQ(count_rules(), 0);
}

static int greet(struct worker *worker)
{
	return np_agent_connect(&worker->agent, NP_AGENT_SOCKET, &rig_error);
}

static int ask(struct worker *worker, struct np_agent_request request, int fd)
{
	return np_agent_call(&worker->agent, request, fd, &reply, NULL, &rig_error);
}

/* On most drivers, no queue can be bound without interrupting the others. */
static int ask_to_open(struct worker *worker, u32 ifindex)
{
	return ask(worker, REQUEST(OPEN, .ifindex = ifindex, .flags = NP_AGENT_MAY_RESTART), -1);
}

static void open_port(struct worker *worker, const char *interface)
{
	CHECK_OK(greet(worker));
	CHECK_OK(ask_to_open(worker, if_nametoindex(interface)));
	CHECK_OK(ask(worker, REQUEST(CLAIM), -1));
	worker->queue = reply.id;
}

/* The first bind is what sets the NIC up, so a lane can be steered only after it. */
static void bind_pool(struct worker *worker)
{
	struct udmabuf_create create = { memfd_create("pool", MFD_ALLOW_SEALING),
					 .size = POOL_SIZE };
	uid_t user = geteuid();
	int dmabuf;

	CHECK_EQ(ftruncate(create.memfd, POOL_SIZE), 0);
	CHECK_EQ(fcntl(create.memfd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	become(0);
	dmabuf = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &create);
	become(user);
	CHECK_OK(ask(worker, REQUEST(BIND, .queue = worker->queue), dmabuf));
}

static int add_lane(struct worker *worker, int fd)
{
	return ask(worker, REQUEST(ADD_LANE, .queue = worker->queue), fd);
}

static int listen_at_server_ip(union np_address *address)
{
	int listener;

	np_address_init(address, AF_INET, server_ip, 0);
	CHECK_OK(listener = np_socket_listen(address, &rig_error));
	np_address_local(listener, address);
	return listener;
}

static int accept_and_close(int listener)
{
	int fd;

	CHECK(await(listener, POLLIN));
	fd = np_socket_accept(listener);
	CHECK(fd >= 0);
	close(listener);
	return fd;
}

static struct flow flow_over_the_wire(uid_t uid)
{
	union np_address address;
	struct flow flow;
	int listener = listen_at_server_ip(&address);

	enter_as(CLIENT, uid);
	flow.far = np_socket_connect(&address, 0);
	enter_as(SERVER, uid);
	flow.near = accept_and_close(listener);
	return flow;
}

static struct flow flow_over_loopback(void)
{
	union np_address address;
	int listener = listen_at_server_ip(&address);
	int far = np_socket_connect(&address, 0);

	return (struct flow){ .near = accept_and_close(listener), .far = far };
}

static void admits_by_user_and_group(void)
{
	struct worker worker;

	start_agent();
	become(STRANGER);
	CHECK_REFUSED(greet(&worker), -EACCES, "--allow-user 1002");
	CHECK_EQ(np_agent_connect(&worker.agent, NP_AGENT_ADMIN, &rig_error), -EACCES);
	become(0);
	CHECK_EQ(setgroups(2, (gid_t[]){ GROUP - 1, GROUP }), 0);
	become(STRANGER);
	CHECK_OK(greet(&worker));

	/* Not even root manages through the workers' socket. */
	become(0);
	CHECK_OK(greet(&worker));
	CHECK_REFUSED(ask(&worker, REQUEST(DETACH), open("/proc/self/ns/net", O_RDONLY)), -EACCES,
		      NP_AGENT_ADMIN);
	stop_agent();
}

/* The agent says why, and hangs up. */
static void check_malformed(const void *bytes, size_t size, int nr_fds, int code)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(2 * sizeof(int))];
	} rights = { .header = { CMSG_LEN(nr_fds * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr msg = { .msg_iov = &(struct iovec){ (void *)bytes, size },
			      .msg_iovlen = 1,
			      .msg_control = &rights,
			      .msg_controllen = CMSG_SPACE(nr_fds * sizeof(int)) };
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	struct worker worker;
	int ends[2], passed;

	CHECK_EQ(pipe(ends), 0);
	memcpy(CMSG_DATA(&rights.header), (int[]){ ends[1], ends[1] }, 2 * sizeof(int));
	/* The connections before this one may still count. */
	while (greet(&worker))
		CHECK(np_retry_until(deadline));
	CHECK_EQ(sendmsg(worker.agent.fd, &msg, 0), size);
	close(ends[1]);
	CHECK(await(worker.agent.fd, POLLRDHUP));
	CHECK_EQ(np_agent_receive(worker.agent.fd, &reply, sizeof(reply), &passed), 0);
	CHECK_EQ(reply.code, code);
	/* It has kept none of the descriptors. */
	CHECK(await(ends[0], POLLHUP));
}

static void refuses_malformed_requests(void)
{
	struct np_agent_request two[2] = { REQUEST(PROBE) };
	struct worker worker;

	start_agent();
	become(WORKER);
	CHECK_OK(greet(&worker));
	CHECK_REFUSED(ask(&worker, (struct np_agent_request){}, -1), -EOPNOTSUPP, "request 0");
	CHECK_EQ(ask(&worker, REQUEST(NR_OPS), -1), -EOPNOTSUPP);
	CHECK_EQ(ask(&worker, REQUEST(OPEN, .flags = 2), -1), -EOPNOTSUPP);
	CHECK_REFUSED(ask(&worker, REQUEST(CLAIM), -1), -EINVAL, "open NIC");
	CHECK_REFUSED(ask(&worker, REQUEST(BIND), -1), -EBADF, "a descriptor");
	CHECK_REFUSED(ask(&worker, REQUEST(PROBE), nic.fd), -EBADF, "no descriptor");
	CHECK_EQ(ask(&worker, REQUEST(OPEN, .ifindex = 9999), -1), -ENODEV);
	CHECK_EQ(ask(&worker, REQUEST(DROP_UNRESOLVED, .ifindex = 9999), -1), -ENODEV);
	CHECK_OK(ask(&worker, REQUEST(PROBE, .ifindex = nic.link.ifindex), -1));

	check_malformed(two, 1, 0, -EBADMSG);
	check_malformed(two, sizeof(*two) - 1, 1, -EBADMSG);
	check_malformed(two, sizeof(two), 0, -EBADMSG);
	check_malformed(two, sizeof(*two), 2, -EBADMSG);
	two->version++;
	check_malformed(two, sizeof(*two), 1, -EPROTONOSUPPORT);
	stop_agent();
}

static void serves_others_past_silent_and_deaf_clients(void)
{
	struct np_agent_request probe = REQUEST(CLAIM);
	struct worker silent, deaf, worker;

	start_agent();
	become(NEIGHBOUR);
	open_port(&silent, "sim0");
	CHECK_OK(greet(&deaf));
	/* It never reads, until the agent has no room for another reply and hangs up. */
	while (send(deaf.agent.fd, &probe, sizeof(probe), MSG_NOSIGNAL) > 0)
		;
	CHECK(errno == EPIPE || errno == ECONNRESET);
	become(WORKER);
	open_port(&worker, "sim0");
	CHECK(worker.queue != silent.queue);
	stop_agent();
}

static void steers_only_own_sockets_to_own_queues(void)
{
	struct worker worker, neighbour;
	struct flow own, theirs;
	union np_address address;
	u32 their_lane;

	start_agent();
	become(NEIGHBOUR);
	open_port(&neighbour, "sim0");
	theirs = flow_over_the_wire(NEIGHBOUR);
	CHECK_OK(add_lane(&neighbour, theirs.near));
	their_lane = reply.id;
	become(WORKER);
	open_port(&worker, "sim0");
	own = flow_over_the_wire(WORKER);

	CHECK_EQ(add_lane(&worker, open("/dev/null", O_RDONLY)), -EPROTOTYPE);
	CHECK_EQ(add_lane(&worker, socket(AF_INET, SOCK_DGRAM, 0)), -EPROTOTYPE);
	CHECK_EQ(add_lane(&worker, listen_at_server_ip(&address)), -ENOTCONN);
	CHECK_REFUSED(add_lane(&worker, theirs.near), -EACCES, "user 1001's");
	CHECK_REFUSED(add_lane(&worker, own.far), -EACCES, "network namespace");
	CHECK_EQ(add_lane(&worker, flow_over_loopback().near), -EADDRNOTAVAIL);

	CHECK_REFUSED(ask(&worker, REQUEST(ADD_LANE, .queue = neighbour.queue), own.near), -EACCES,
		      "not this worker's");
	CHECK_EQ(ask(&worker, REQUEST(ADD_LANE, .queue = 0), own.near), -EACCES);
	CHECK_EQ(ask(&worker, REQUEST(BIND, .queue = neighbour.queue), own.near), -EACCES);
	CHECK_EQ(ask(&worker, REQUEST(UNBIND, .queue = neighbour.queue), -1), -EACCES);
	CHECK_EQ(ask(&worker, REQUEST(STEER, .lane = their_lane), -1), -EACCES);
	CHECK_REFUSED(ask(&worker, REQUEST(BIND, .queue = worker.queue), own.near), -EINVAL,
		      "cannot bind");
	CHECK_EQ(count_rules(), 0);

	bind_pool(&worker);
	CHECK_OK(add_lane(&worker, own.near));
	CHECK_OK(ask(&worker, REQUEST(STEER, .lane = reply.id), -1));
	CHECK_EQ(count_rules(), 1);
	stop_agent();
}

/* Repair mode tells the test the number, and would not survive the agent's use of it. */
static void finds_the_first_byte_and_leaves_the_socket_alone(void)
{
	socklen_t size = sizeof(u32);
	struct np_guard_lane lane;
	struct worker worker;
	char greeting[4];
	struct flow flow;
	u32 expected;

	peek_start();
	start_agent();
	open_port(&worker, "sim0");
	flow = flow_over_the_wire(0);
	CHECK_EQ(np_socket_set(flow.near, SOL_SOCKET, SO_BINDTOIFINDEX, nic.link.ifindex), 0);
	CHECK(await(flow.far, POLLOUT));
	CHECK_EQ(send(flow.far, "readunread", 10, 0), 10);
	CHECK(await(flow.near, POLLIN));
	CHECK_EQ(recv(flow.near, greeting, sizeof(greeting), 0), sizeof(greeting));
	CHECK_EQ(np_socket_set(flow.near, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON), 0);
	CHECK_EQ(np_socket_set(flow.near, IPPROTO_TCP, TCP_REPAIR_QUEUE, TCP_RECV_QUEUE), 0);

	CHECK_OK(add_lane(&worker, flow.near));
	CHECK_EQ(np_socket_get(flow.near, IPPROTO_TCP, TCP_REPAIR), TCP_REPAIR_ON);
	CHECK_EQ(getsockopt(flow.near, IPPROTO_TCP, TCP_QUEUE_SEQ, &expected, &size), 0);
	CHECK(peek_guarded_lane(flow.near, &lane));
	CHECK_EQ(lane.first_seq, (u32)(expected - strlen("unread")));
	stop_agent();
}

static void refuses_addresses_forged_in_a_namespace(void)
{
	struct worker worker;
	char command[256];

	start_agent();
	CHECK_EQ(unshare(CLONE_NEWNET), 0);
	CHECK_OK(greet(&worker));
	CHECK_REFUSED(ask_to_open(&worker, nic.link.ifindex), NP_AGENT_FOREIGN,
		      "netpath agent attach");

	snprintf(
		command, sizeof(command),
		"ip link set lo up && ip address add 192.0.2.2 dev lo && nsenter --net=/run/netns/b "
		"netpath agent attach --dev sim0 --address 203.0.113.5 /proc/%d/ns/net",
		getpid());
	CHECK_EQ(system(command), 0);
	open_port(&worker, "np0");
	CHECK_REFUSED(add_lane(&worker, flow_over_loopback().near), -EADDRNOTAVAIL, "192.0.2.2");
	stop_agent();
}

static void ends_a_rule_with_its_socket(void)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	struct worker worker;
	struct flow flow;
	u32 lane;

	start_agent();
	become(WORKER);
	open_port(&worker, "sim0");
	bind_pool(&worker);
	flow = flow_over_the_wire(WORKER);
	CHECK_OK(add_lane(&worker, flow.near));
	lane = reply.id;
	CHECK_OK(ask(&worker, REQUEST(STEER, .lane = lane), -1));
	CHECK_EQ(count_rules(), 1);

	/* The far end would see nothing if the agent had kept the socket. */
	close(flow.near);
	CHECK(await(flow.far, POLLRDHUP));
	close(flow.far);
	while (count_rules())
		CHECK(np_retry_until(deadline));
	CHECK_EQ(ask(&worker, REQUEST(STEER, .lane = lane), -1), -ENOTCONN);
	CHECK_OK(ask(&worker, REQUEST(REMOVE_LANE, .lane = lane), -1));
	stop_agent();
}

static void limits_each_user(void)
{
	struct worker first, second, third, other;
	u32 lane;

	start_agent();
	become(WORKER);
	open_port(&first, "sim0");
	CHECK_OK(greet(&second));
	CHECK_OK(greet(&third));
	CHECK_REFUSED(greet(&other), -EDQUOT, "--max-connections");
	CHECK_OK(ask_to_open(&second, nic.link.ifindex));
	CHECK_REFUSED(ask(&second, REQUEST(CLAIM), -1), -EDQUOT, "--max-queues");

	CHECK_OK(add_lane(&first, flow_over_the_wire(WORKER).near));
	CHECK_OK(add_lane(&first, flow_over_the_wire(WORKER).near));
	lane = reply.id;
	CHECK_REFUSED(add_lane(&first, flow_over_the_wire(WORKER).near), -EDQUOT, "--max-rules");
	CHECK_OK(ask(&first, REQUEST(REMOVE_LANE, .lane = lane), -1));
	CHECK_OK(add_lane(&first, flow_over_the_wire(WORKER).near));
	CHECK_OK(ask(&first, REQUEST(CLOSE), -1));
	CHECK_OK(ask(&second, REQUEST(CLAIM), -1));

	become(NEIGHBOUR);
	open_port(&other, "sim0");
	stop_agent();
}

static void cleans_up_though_a_child_has_the_connection(void)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	struct worker worker;
	int status;

	start_agent();
	become(WORKER);
	if (!fork()) {
		open_port(&worker, "sim0");
		/* The runner ends it, with the case's process group. */
		if (!fork())
			pause();
		_exit(0);
	}
	CHECK(wait(&status) != agent_pid);
	CHECK_EQ(status, 0);
	CHECK_OK(greet(&worker));
	CHECK_OK(ask_to_open(&worker, nic.link.ifindex));
	while (ask(&worker, REQUEST(CLAIM), -1))
		CHECK(np_retry_until(deadline));
	stop_agent();
}

static int add_listener(struct worker *worker, int fd)
{
	return ask(worker, REQUEST(ADD_LISTENER), fd);
}

static void selects_only_among_own_listeners(void)
{
	union np_address address;
	struct worker worker;
	int theirs, own;

	start_agent();
	become(NEIGHBOUR);
	theirs = listen_at_server_ip(&address);
	become(WORKER);
	own = listen_at_server_ip(&address);
	CHECK_OK(greet(&worker));
	CHECK_EQ(add_listener(&worker, theirs), -EACCES);
	CHECK_EQ(add_listener(&worker, flow_over_the_wire(WORKER).near), -EACCES);
	CHECK_EQ(ask(&worker, REQUEST(SELECT, .workers = 1), -1), -EINVAL);
	CHECK_OK(add_listener(&worker, own));
	CHECK_REFUSED(ask(&worker, REQUEST(SELECT, .workers = 2), -1), -EINVAL, "1 sockets");

	/* It has let go of the socket, or the port would still be taken. */
	close(own);
	CHECK_OK(np_socket_listen(&address, &rig_error));
	stop_agent();
}

static void loads_the_selector_for_a_worker(void)
{
	const struct np_selection *selection;

	start_agent();
	rig_init(&rig);
	server->opts.path = client->opts.path = NETPATH_PATH_TCP;
	server->opts.memory = client->opts.memory = "host";
	server->opts.workers = 2;
	rig_open_client(&rig);
	enter_as(SERVER, WORKER);
	CHECK_OK(netpath_ctx_create(&server->opts, &server->ctx, &rig_error));
	CHECK_OK(rig.port = netpath_listen(server->ctx, "192.0.2.2:0", &rig_error));
	snprintf(rig.address, sizeof(rig.address), "192.0.2.2:%d", rig.port);
	selection = server->ctx->listener->selection;
	CHECK(selection);
	pair_start(MiB);
	pair_check_alive();
	CHECK(selection->workers[0].chosen + selection->workers[1].chosen >= 2);
	pair_stop();
	stop_agent();
}

static void context_goes_on_with_the_next_agent(void)
{
	struct worker root;

	start_agent();
	rig_init(&rig);
	server->opts.path = client->opts.path = NETPATH_PATH_DEVMEM;
	server->opts.memory = client->opts.memory = "udmabuf";
	rig_open_server(&rig);
	stop_agent();
	start_agent();
	pair_start(MiB);
	pair_check_alive();
	CHECK_EQ(stats_of(server).devmem_bytes, MiB);
	CHECK_EQ(stats_of(server).bounced_bytes, 0);

	/* Root could have done without, but its one queue is in use. */
	rig_enter(SERVER);
	CHECK_OK(greet(&root));
	CHECK_OK(ask_to_open(&root, nic.link.ifindex));
	CHECK_EQ(ask(&root, REQUEST(CLAIM), -1), -EDQUOT);
	pair_stop();
	stop_agent();
}

static const struct test_case cases[] = {
	{ "admits by user and group", admits_by_user_and_group, true },
	{ "refuses malformed requests", refuses_malformed_requests, true },
	{ "serves others past silent and deaf clients", serves_others_past_silent_and_deaf_clients,
	  true },
	{ "steers only own sockets to own queues", steers_only_own_sockets_to_own_queues, true },
	{ "finds a lane's first byte, and leaves its socket alone",
	  finds_the_first_byte_and_leaves_the_socket_alone, true },
	{ "refuses addresses forged in a namespace", refuses_addresses_forged_in_a_namespace,
	  true },
	{ "ends a rule with its socket", ends_a_rule_with_its_socket, true },
	{ "limits each user", limits_each_user, true },
	{ "cleans up though a child has the connection",
	  cleans_up_though_a_child_has_the_connection, true },
	{ "selects only among own listeners", selects_only_among_own_listeners, true },
	{ "loads the selector for a worker", loads_the_selector_for_a_worker, true },
	{ "a context goes on with the next agent", context_goes_on_with_the_next_agent, true },
};

RIG_MAIN_FOR(NETPATH_PATH_DEVMEM, cases)
