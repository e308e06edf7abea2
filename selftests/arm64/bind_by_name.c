// SPDX-License-Identifier: MIT
/*
 * Preloaded under qemu-user, which lacks SO_BINDTOIFINDEX. SO_BINDTODEVICE has
 * the same effect in the kernel, and it does have that.
 */
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A suite's children may be programs of the host. */
__attribute__((constructor)) static void forget_preload(void)
{
	unsetenv("LD_PRELOAD");
}

int setsockopt(int fd, int level, int option, const void *value, socklen_t size)
{
	struct ifreq link = {};

	if (level != SOL_SOCKET || option != SO_BINDTOIFINDEX || size != sizeof(int))
		return (int)syscall(SYS_setsockopt, fd, level, option, value, size);
	memcpy(&link.ifr_ifindex, value, size);
	if (link.ifr_ifindex && ioctl(fd, SIOCGIFNAME, &link))
		return -1;
	return (int)syscall(SYS_setsockopt, fd, level, SO_BINDTODEVICE, link.ifr_name, IFNAMSIZ);
}
