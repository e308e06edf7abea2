// SPDX-License-Identifier: MIT
/* Lanes spread over the workers, and each arrives on its worker's queue. */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/peer.h"
#include "engine/pair.h"
#include "nic/routing.h"
#include "peek.h"
#include "base/socket.h"

#define LANES	16
#define WORKERS 4
#define QUEUES	8 /* of sim0. sim1 has 4, so the queues taken on the two differ in number. */

#define WAIT_FOR(condition)                                           \
	for (u64 until = np_now() + 30 * NSEC_PER_SEC; !(condition);) \
	CHECK(np_retry_until(until))

/* Lanes, by their worker and by the queue of their rule. */
static u32 spread[WORKERS][QUEUES];

static void init(struct end *receiver, u32 workers, u32 queues)
{
	setenv("NETPATH_BPF", "guard", 1);
	peek_start();
	rig_init(&rig);
	client->opts.pool_size = server->opts.pool_size = 8 * MiB;
	receiver->opts.lanes = LANES;
	receiver->opts.workers = workers;
	receiver->opts.queues = queues;
}

static struct np_selection selection(void)
{
	struct np_selection now;

	CHECK(peek_selection(&now));
	return now;
}

static bool has_selector(void)
{
	struct np_selection now;

	return peek_selection(&now);
}

static u64 choices(void)
{
	struct np_selection now = selection();
	u64 sum = 0;

	for (int i = 0; i < WORKERS; i++)
		sum += now.workers[i].chosen;
	return sum;
}

static struct np_lane *lane_of(struct end *end, u32 index)
{
	return end->peer->slots[NP_RX][index].lane;
}

static u32 worker_of(const struct np_lane *lane)
{
	return lane->worker - lane->transport->workers;
}

static bool all_lanes_have_carried(struct end *end)
{
	bool all = true;

	rig_freeze(end->ctx);
	for (u32 i = 0; i < end->opts.lanes; i++)
		all &= lane_of(end, i) && lane_of(end, i)->stream.retired;
	rig_thaw(end->ctx);
	return all;
}

static void move_data(struct end *receiver)
{
	if (receiver == server)
		write_area(client, &here, &there, NULL);
	else
		read_area(client, &here, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
}

static void check_guard_saw(int fd, u32 queue)
{
	struct np_guard_lane seen;

	CHECK(peek_guarded_lane(fd, &seen));
	CHECK_EQ(seen.queue, queue);
	CHECK(seen.queue_bytes > 0);
	CHECK_EQ(seen.strays[0].bytes, 0);
}

/* Use every lane, and fill in @spread. */
static void survey(struct end *receiver, bool guarded)
{
	while (!all_lanes_have_carried(receiver))
		move_data(receiver);
	CHECK_EQ(stats_of(receiver).bounced_bytes, 0);
	rig_enter(receiver == server ? SERVER : CLIENT);
	for (u32 i = 0; i < receiver->opts.lanes; i++) {
		const struct np_lane *lane = lane_of(receiver, i);
		u32 queue = peek_rule_queue(lane->fd);

		CHECK(queue < QUEUES);
		spread[worker_of(lane)][queue]++;
		if (guarded)
			check_guard_saw(lane->fd, queue);
	}
}

static u32 lanes_on_worker(u32 worker)
{
	u32 sum = 0;

	for (u32 queue = 0; queue < QUEUES; queue++)
		sum += spread[worker][queue];
	return sum;
}

static u32 lanes_on_queue(u32 queue)
{
	u32 sum = 0;

	for (u32 worker = 0; worker < WORKERS; worker++)
		sum += spread[worker][queue];
	return sum;
}

/* Workers have equal loads, as have queues, and each of the more numerous has one partner. */
static void check_even(struct end *receiver, bool guarded)
{
	u32 queues = receiver->opts.queues * (receiver->ctx->transport.nr_interfaces ?: 1);
	u32 workers = receiver->opts.workers;

	survey(receiver, guarded);
	for (u32 worker = 0; worker < workers; worker++) {
		CHECK_EQ(lanes_on_worker(worker), LANES / workers);
		for (u32 queue = 0; queue < QUEUES; queue++) {
			if (!spread[worker][queue])
				continue;
			CHECK_EQ(spread[worker][queue], LANES / max_u64(workers, queues));
			CHECK_EQ(lanes_on_queue(queue), LANES / queues);
		}
	}
}

/* Each lane is where the kernel sent it. The control connection went to @control. */
static void check_kernel_chose(u32 control)
{
	struct np_selection now = selection();

	for (u32 i = 0; i < server->opts.workers; i++) {
		union np_select_load load = now.workers[i].load;

		CHECK_EQ(now.workers[i].chosen, lanes_on_worker(i) + (i == control));
		CHECK_EQ(load.held, server->ctx->transport.workers[i].nr_lanes);
		CHECK_EQ(load.recent + load.earlier, 0);
	}
}

/* The listener cannot accept while its lock is held, so every choice is still under way. */
static void start_with_burst(void)
{
	pair_start(4 * MiB);
	rig_freeze(server->ctx);
	write_area(client, &here, &there, NULL);
	WAIT_FOR(choices() == 1 + server->opts.lanes);
	rig_thaw(server->ctx);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&there, 0, there.length, 1, 0));
}

static void burst_is_even(void)
{
	start_with_burst();
	check_even(server, true);
	check_kernel_chose(server->opts.workers - 1);
	pair_stop();
}

static void even_on_ipv4(void)
{
	init(server, WORKERS, 4);
	burst_is_even();
}

static void even_on_ipv6(void)
{
	init(server, WORKERS, 4);
	rig.host = "[2001:db8::2]";
	burst_is_even();
}

static void more_workers(void)
{
	init(server, WORKERS, 2);
	server->opts.interfaces = "sim0";
	rig.host = "[::]";
	rig_open_server(&rig);
	snprintf(rig.address, sizeof(rig.address), "192.0.2.2:%d", rig.port);
	burst_is_even();
}

static void more_queues(void)
{
	init(server, 2, 4);
	burst_is_even();
}

static void connecting_end(void)
{
	init(client, WORKERS, 4);
	client->opts.interfaces = "sim0";
	pair_start(4 * MiB);
	check_even(client, true);
	CHECK(!has_selector());
	pair_stop();
}

static void full_pool(void)
{
	struct np_pool *pool;

	init(server, 2, 2);
	rig_open_server(&rig);
	pool = list_first(&server->ctx->transport.pools.nics, struct np_rx_nic, node)->pools;
	rig_freeze(server->ctx);
	pool->budget.pages = 0;
	rig_thaw(server->ctx);
	start_with_burst();
	survey(server, true);
	CHECK(pool->workers);
	CHECK_EQ(spread[0][pool[1].queue], LANES / 2);
	CHECK_EQ(spread[1][pool[1].queue], LANES / 2);
	pair_stop();
}

static void busy_workers(void)
{
	static const u32 busy[WORKERS] = { 0, 2, 0, 6 }, added[WORKERS] = { 6, 4, 6, 0 };

	init(server, WORKERS, 4);
	rig_open_server(&rig);
	rig_freeze(server->ctx);
	for (u32 i = 0; i < WORKERS; i++)
		for (u32 lane = 0; lane < busy[i]; lane++)
			np_worker_add_lane(&server->ctx->transport.workers[i]);
	rig_thaw(server->ctx);
	start_with_burst();
	survey(server, true);
	check_kernel_chose(2);
	for (u32 i = 0; i < WORKERS; i++)
		CHECK_EQ(lanes_on_worker(i), added[i]);

	netpath_peer_close(client->peer);
	for (u32 i = 0; i < WORKERS; i++)
		WAIT_FOR(selection().workers[i].load.held == busy[i]);
	pair_stop();
}

/* simnic has no node, so this process gets a sysfs in which it has. */
static void give_nics_nodes(void)
{
	CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL));
	CHECK(!mount("none", "/sys/class/net", "tmpfs", 0, NULL));
	CHECK_EQ(system("cd /sys/class/net && mkdir -p sim0/device sim1/device && "
			"echo 0 >sim0/device/numa_node && echo 1 >sim1/device/numa_node"),
		 0);
}

static int node_of_thread(const struct np_worker *worker)
{
	cpu_set_t cpus;

	CHECK(!pthread_getaffinity_np(worker->loop.thread, sizeof(cpus), &cpus));
	CHECK_EQ(CPU_COUNT(&cpus), 1);
	return CPU_ISSET(1, &cpus);
}

/* Lanes alternate between the NICs, and load alone would give each the far workers. */
static void near_workers(void)
{
	init(server, WORKERS, 2);
	server->opts.interfaces = "sim0,sim1";
	give_nics_nodes();
	start_with_burst();
	check_even(server, true);
	check_kernel_chose(2);
	for (u32 i = 0; i < LANES; i++) {
		const struct np_lane *lane = lane_of(server, i);

		CHECK_EQ(np_link_of_socket(lane->fd), if_nametoindex(i % 2 ? "sim1" : "sim0"));
		CHECK_EQ(node_of_thread(lane->worker), i % 2);
	}
	pair_stop();
}

/* The second interface gives two workers the other node, but no lane goes there. */
static void near_beats_idle(void)
{
	init(server, WORKERS, 2);
	server->opts.interfaces = "sim0,sim1";
	rig.host = "[2001:db8:1::2]";
	give_nics_nodes();
	pair_start(4 * MiB);
	rig_freeze(client->ctx);
	client->peer->theirs.nr_endpoints = 0;
	rig_thaw(client->ctx);
	survey(server, true);
	check_kernel_chose(3);
	CHECK_EQ(lanes_on_worker(1), LANES / 2);
	CHECK_EQ(lanes_on_worker(3), LANES / 2);
	pair_stop();
}

static union np_address address_of(const char *ip, int port)
{
	union np_address address = { .v4 = { AF_INET, htons(port) } };

	CHECK_EQ(inet_pton(AF_INET, ip, &address.v4.sin_addr), 1);
	return address;
}

static int client_socket(void)
{
	rig_enter(CLIENT);
	return socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
}

static void dial(int fd, int port)
{
	union np_address address = address_of("192.0.2.2", port);

	CHECK(!connect(fd, &address.any, sizeof(address.v4)) || errno == EINPROGRESS);
}

static void await(int fd, short events)
{
	CHECK_EQ(poll(&(struct pollfd){ fd, events }, 1, WAIT_MS), 1);
}

static void fail_handshake(void)
{
	u64 refused = stats_of(server).refused;
	int fd = client_socket();

	dial(fd, rig.port);
	await(fd, POLLOUT);
	close(fd);
	WAIT_FOR(stats_of(server).refused > refused);
}

/* Repair mode connects without a SYN, and leaving it sends an ACK. */
static void send_stray_ack(void)
{
	int fd = client_socket();

	CHECK(!np_socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON));
	dial(fd, rig.port);
	CHECK(!np_socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF));
	await(fd, POLLHUP);
	close(fd);
}

/* It hears no answer, and so repeats its SYN. */
static int half_open(void)
{
	struct sock_fprog deaf = { 1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0) };
	int fd = client_socket();

	CHECK(!setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &deaf, sizeof(deaf)));
	dial(fd, rig.port);
	return fd;
}

static void no_lasting_bias(void)
{
	socklen_t size = sizeof(struct tcp_info);
	struct tcp_info info;
	int fd;

	init(server, WORKERS, 1);
	server->opts.lanes = 1;
	pair_start(MiB);
	fail_handshake();
	send_stray_ack();
	fd = half_open();
	WAIT_FOR(choices() == 3);
	sleep_ms((2ULL << NP_SELECT_EPOCH_SHIFT) / NSEC_PER_MSEC + 1);
	WAIT_FOR(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) && info.tcpi_retransmits);

	/* An idle listener picks the last worker, and did so every time. */
	pair_check_alive();
	CHECK_EQ(worker_of(lane_of(server, 0)), WORKERS - 1);
	CHECK_EQ(selection().workers[WORKERS - 1].chosen, 4);
	CHECK_EQ(choices(), 4);
	close(fd);
	pair_stop();
}

/* Returns how a socket that is willing to share fares on the server's port. */
static int try_to_join(const char *ip)
{
	union np_address address = address_of(ip, rig.port);
	int fd, ret = 0;

	rig_enter(SERVER);
	fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!np_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1));
	CHECK(!np_socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1));
	if (bind(fd, &address.any, sizeof(address.v4)) || listen(fd, 1))
		ret = -errno;
	close(fd);
	return ret;
}

static void check_fallback(bool guarded)
{
	pair_start(4 * MiB);
	WAIT_FOR(!has_selector());
	CHECK_EQ(try_to_join("192.0.2.2"), -EADDRINUSE);
	check_even(server, guarded);
	pair_stop();
}

static void bpf_is_off(void)
{
	init(server, WORKERS, 4);
	setenv("NETPATH_BPF", "off", 1);
	check_fallback(false);
}

/* Make the server listen, with @hinder(true) before and @hinder(false) after. */
static void listen_hindered(void (*hinder)(bool on))
{
	init(server, WORKERS, 4);
	server->opts.interfaces = "sim0";
	rig_enter(SERVER);
	CHECK_OK(netpath_ctx_create(&server->opts, &server->ctx, &rig_error));
	hinder(true);
	CHECK_OK(rig.port = netpath_listen(server->ctx, "192.0.2.2:0", &rig_error));
	hinder(false);
	snprintf(rig.address, sizeof(rig.address), "192.0.2.2:%d", rig.port);
}

static void drop_capabilities(bool on)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	CHECK(!syscall(SYS_capget, &header, sets));
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		sets[i].effective = on ? 0 : sets[i].permitted;
	CHECK(!syscall(SYS_capset, &header, sets));
}

static void no_privileges(void)
{
	listen_hindered(drop_capabilities);
	check_fallback(true);
}

/* Three more descriptors are enough to begin a group, but not to finish it. */
static void limit_files(bool on)
{
	struct rlimit files;
	int fds[3];

	for (size_t i = 0; i < ARRAY_SIZE(fds) && on; i++)
		fds[i] = open("/dev/null", O_RDONLY);
	for (size_t i = 0; i < ARRAY_SIZE(fds) && on; i++)
		close(fds[i]);
	CHECK(!getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = on ? fds[2] + 1 : files.rlim_max;
	CHECK(!setrlimit(RLIMIT_NOFILE, &files));
}

static void too_few_descriptors(void)
{
	listen_hindered(limit_files);
	check_fallback(true);
}

/* For the cases that are about the sockets alone. */
static void open_tcp_server(const char *host, u32 workers)
{
	init(server, workers, 1);
	server->opts.path = NETPATH_PATH_TCP;
	rig.host = host;
	rig_open_server(&rig);
}

static void port_is_exclusive(void)
{
	static const char *const hosts[] = { "192.0.2.2", "0.0.0.0", "[::]" };

	for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
		struct netpath_ctx *rival;

		open_tcp_server(hosts[i], WORKERS);
		CHECK(has_selector());
		CHECK_EQ(try_to_join("192.0.2.2"), -EADDRINUSE);
		CHECK_EQ(try_to_join("0.0.0.0"), -EADDRINUSE);
		CHECK_OK(netpath_ctx_create(&server->opts, &rival, &rig_error));
		CHECK_EQ(netpath_listen(rival, rig.address, NULL), -EADDRINUSE);
		rig_close(&rig);
		CHECK_EQ(netpath_listen(rival, rig.address, NULL), rig.port);
		netpath_ctx_destroy(rival);
	}
}

static void other_port_is_untouched(void)
{
	static const char *const hosts[] = { "192.0.2.2:0", "[2001:db8::2]:0" };

	open_tcp_server("[::]", WORKERS);
	for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
		union np_address address[NP_MAX_ADDRESSES];
		int listener, near, far;
		struct np_host_port name;
		char byte = 0;

		CHECK_OK(np_host_port_parse(&name, hosts[i], &rig_error));
		CHECK_OK(np_host_port_resolve(&name, address, 1, &rig_error));
		rig_enter(SERVER);
		CHECK_OK(listener = np_socket_listen(address, &rig_error));
		CHECK(!np_address_local(listener, address));
		rig_enter(CLIENT);
		far = np_socket_connect(address, 0);
		await(listener, POLLIN);
		near = np_socket_accept(listener);
		CHECK_EQ(write(near, "x", 1), 1);
		await(far, POLLIN);
		CHECK(read(far, &byte, 1) == 1 && byte == 'x');
	}
	CHECK_EQ(choices(), 0);
	rig_close(&rig);
}

static void not_loaded_without_use(void)
{
	open_tcp_server("192.0.2.2", 1);
	CHECK(!has_selector());
	rig_close(&rig);
	open_tcp_server("127.0.0.1", WORKERS);
	CHECK(!has_selector());
	rig_close(&rig);
}

static long wakeups(void)
{
	struct rusage all, own;

	CHECK(!getrusage(RUSAGE_SELF, &all) && !getrusage(RUSAGE_THREAD, &own));
	return all.ru_nvcsw + all.ru_nivcsw - own.ru_nvcsw - own.ru_nivcsw;
}

static bool sleeps_for_a_while(void)
{
	long before = wakeups();

	sleep_ms(500);
	return wakeups() == before;
}

static void idle_listener_sleeps(void)
{
	open_tcp_server("192.0.2.2", WORKERS);
	fail_handshake();
	half_open();
	WAIT_FOR(choices() == 2);
	WAIT_FOR(sleeps_for_a_while());
	rig_close(&rig);
}

static void crash_leaves_nothing(void)
{
	int port[2];
	pid_t child;

	peek_start();
	CHECK(!pipe(port));
	child = fork();
	if (!child) {
		open_tcp_server("192.0.2.2", WORKERS);
		CHECK(write(port[1], &rig.port, sizeof(rig.port)) > 0);
		pause();
	}
	close(port[1]);
	CHECK_EQ(read(port[0], &rig.port, sizeof(rig.port)), sizeof(rig.port));
	CHECK(has_selector());
	CHECK(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
	/* A map outlives every program that uses it. */
	WAIT_FOR(!has_selector());
	CHECK_EQ(try_to_join("192.0.2.2"), 0);
}

static const struct test_case cases[] = {
	{ "a burst of 16 lanes spreads evenly, each on its worker's queue", even_on_ipv4, true },
	{ "the same on IPv6", even_on_ipv6, true },
	{ "workers share fewer queues evenly, behind a wildcard", more_workers, true },
	{ "fewer workers divide the queues", more_queues, true },
	{ "lanes that this end connects spread the same way", connecting_end, true },
	{ "lanes of a worker whose pool is full use another", full_pool, true },
	{ "busy workers get fewer lanes", busy_workers, true },
	{ "the lanes of two NICs get the workers of their nodes", near_workers, true },
	{ "a busy worker on the NIC's node beats an idle one elsewhere", near_beats_idle, true },
	{ "connections that are no lanes leave no bias", no_lasting_bias, true },
	{ "the spread is the same with NETPATH_BPF=off", bpf_is_off, true },
	{ "the spread is the same without privileges", no_privileges, true },
	{ "the spread is the same if the sockets run out", too_few_descriptors, true },
	{ "nobody else can listen on the port", port_is_exclusive, true },
	{ "a listener on another port is untouched", other_port_is_untouched, true },
	{ "one worker, or loopback, loads no selector", not_loaded_without_use, true },
	{ "an idle listener sleeps", idle_listener_sleeps, true },
	{ "a killed listener leaves nothing behind", crash_leaves_nothing, true },
};

static pid_t suite;

/* The cases inherit this handler. */
static void restore_network(void)
{
	if (getpid() == suite && system("selftests/vm/net-setup"))
		_exit(1);
}

int main(void)
{
	suite = getpid();
	atexit(restore_network);
	CHECK_EQ(system("selftests/vm/net-setup 2 && for side in a b; do "
			"ip netns exec $side ethtool -L sim0 combined 8 || exit; done"),
		 0);
	return rig_main((struct scope){ .path = NETPATH_PATH_DEVMEM }, cases, ARRAY_SIZE(cases));
}
