// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "machine.h"

static char provider[32];

void enter(enum side side)
{
	CHECK_OK(enter_namespace(side == SIDE_A ? "a" : "b"));
}

struct dmaplane_rdma_addr address_of(enum side side, int family, u16 port)
{
	static const char *const v4[SIDES] = { ADDRESS_A, ADDRESS_B };
	static const char *const v6[SIDES] = { "2001:db8::1", "2001:db8::2" };

	return rdma_address(family == AF_INET ? v4[side] : v6[side], port);
}

void shell(const char *command)
{
	int own = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
	int first = open("/proc/1/ns/net", O_RDONLY | O_CLOEXEC);

	CHECK(!setns(first, CLONE_NEWNET));
	if (system(command))
		FAIL("'%s' failed", command);
	CHECK(!setns(own, CLONE_NEWNET));
	close(first);
	close(own);
}

static pid_t provoker;

static void expect_no_messages(void)
{
	if (getpid() == provoker)
		write_file("/dev/kmsg", "<4>netpath-vm: expect\n");
}

void expect_messages(void)
{
	CHECK_OK(write_file("/dev/kmsg", "<4>netpath-vm: expect .\n"));
	provoker = getpid();
	atexit(expect_no_messages);
}

int64_t users_of(const char *module)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/module/%s/refcnt", module);
	return read_number(path);
}

bool is_loaded(const char *module)
{
	return users_of(module) >= 0;
}

int load(const char *module)
{
	char path[64];
	int image, err;

	if (is_loaded(module))
		return 0;
	snprintf(path, sizeof(path), "/run/%s.ko", module);
	image = open(path, O_RDONLY | O_CLOEXEC);
	CHECK(image >= 0);
	err = syscall(SYS_finit_module, image, "", 0) ? -errno : 0;
	close(image);
	return err;
}

int unload(const char *module)
{
	return syscall(SYS_delete_module, module, O_NONBLOCK) ? -errno : 0;
}

/* Asked early, since a test may end with nobody left to ask. */
__attribute__((constructor)) static void find_provider(void)
{
	int fd = CHECK_OK(device_open());

	CHECK_OK(provider_address(fd, provider, sizeof(provider)));
	close(fd);
}

int provider_do(const char *action)
{
	char path[64];

	snprintf(path, sizeof(path), DRIVER_DIR "/%s", action);
	return write_file(path, provider);
}

static void override_driver(const char *name)
{
	char path[96];

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/driver_override", provider);
	CHECK_OK(write_file(path, name));
}

void provider_forget(void)
{
	override_driver("\n");
}

void restore_dmaplane(void)
{
	char path[96];

	override_driver("dmaplane");
	CHECK_OK(load("dmaplane"));
	snprintf(path, sizeof(path), DRIVER_DIR "/%s", provider);
	if (access(path, F_OK))
		CHECK_OK(provider_do("bind"));
}

/* Zero if no process has that name. */
static pid_t find_process(const char *wanted)
{
	DIR *proc = opendir("/proc");
	struct dirent *entry;
	char path[32], name[64];
	pid_t pid = 0;

	CHECK(proc);
	while (!pid && (entry = readdir(proc))) {
		pid_t next = atoi(entry->d_name);

		snprintf(path, sizeof(path), "/proc/%d/comm", next);
		if (next && !read_file(path, name, sizeof(name)) && !strcmp(name, wanted))
			pid = next;
	}
	closedir(proc);
	return pid;
}

pid_t worker_of(u32 id)
{
	char name[32];
	pid_t pid;

	snprintf(name, sizeof(name), "dmaplane/%u\n", id);
	CHECK_SOON((pid = find_process(name)));
	return pid;
}

void check_all_released(void)
{
	struct dmaplane_provider_info bar = { 0 };
	int fd = CHECK_OK(device_open());

	CHECK_SOON(!user_bytes(fd));
	CHECK_OK(call(fd, DMAPLANE_IOC_PROVIDER_NEXT, &bar));
	CHECK_EQ(bar.free, bar.size);
	close(fd);
	CHECK_SOON(users_of("dmaplane_rdma") <= 0);
	CHECK_SOON(users_of("dmaplane") == is_loaded("dmaplane_rdma"));
}
