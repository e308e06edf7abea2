// SPDX-License-Identifier: MIT
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/thread.h"
#include "nic/nic_reset.h"
#include "nic/nic_settings.h"

#include <linux/rtnetlink.h>

struct np_reset_watch {
	struct np_nic *owner;
	/* A journal of its own, whose lock keeps it apart from @owner as from any process. */
	struct np_nic nic;
	struct np_netlink events;
	int stop;
	pthread_t thread;
};

/* A reset shows only as a change of the link. If events were lost, assume one. */
static bool link_changed(struct np_reset_watch *watch)
{
	struct {
		struct nlmsghdr header;
		struct ifinfomsg info;
	} event;

	return recv(mnl_socket_get_fd(watch->events.socket), &event, sizeof(event), MSG_DONTWAIT) !=
		       sizeof(event) ||
	       event.info.ifi_index == watch->nic.ethtool.link.ifindex;
}

static void *watch_link(void *data)
{
	struct np_reset_watch *watch = data;
	struct pollfd fds[] = { { .fd = watch->stop, .events = POLLIN },
				{ .fd = mnl_socket_get_fd(watch->events.socket),
				  .events = POLLIN } };

	while (!fds[0].revents) {
		if (poll(fds, ARRAY_SIZE(fds), -1) <= 0 || !fds[1].revents ||
		    !link_changed(watch) || np_journal_lock(&watch->nic.journal, NULL))
			continue;
		if (np_rss_avoid_queues(&watch->nic, NULL) > 0)
			__atomic_store_n(&watch->owner->was_reset, true, __ATOMIC_RELAXED);
		np_journal_unlock(&watch->nic.journal);
	}
	return NULL;
}

int np_reset_watch_start(struct np_nic *nic, struct netpath_error *err)
{
	struct np_reset_watch *watch;
	int ret;

	if (nic->watch)
		return 0;
	watch = calloc(1, sizeof(*watch));
	if (!watch)
		return np_fail_nomem(err);
	watch->owner = nic;
	watch->nic.ethtool = nic->ethtool;
	watch->nic.driver = nic->driver;
	watch->nic.may_restart = nic->may_restart;
	ret = np_journal_open(&watch->nic.journal, &nic->ethtool, err);
	if (ret)
		goto err_free;
	watch->stop = np_fd_own(eventfd(0, EFD_CLOEXEC));
	ret = watch->stop < 0 ? np_errno() :
				np_rtnl_subscribe(&watch->events, &(int){ RTNLGRP_LINK }, 1);
	if (ret) {
		np_error_set(err, ret, "cannot watch %s: %s", nic->ethtool.link.name,
			     np_strerror(ret));
		goto err_close;
	}
	ret = np_thread_start(&watch->thread, watch_link, watch, err);
	if (ret)
		goto err_close;
	nic->watch = watch;
	return 0;

err_close:
	np_netlink_close(&watch->events);
	if (watch->stop >= 0)
		np_close(watch->stop);
	np_journal_close(&watch->nic.journal);
err_free:
	free(watch);
	return ret;
}

void np_reset_watch_stop(struct np_nic *nic)
{
	struct np_reset_watch *watch = nic->watch;

	if (!watch)
		return;
	eventfd_write(watch->stop, 1);
	pthread_join(watch->thread, NULL);
	np_netlink_close(&watch->events);
	np_close(watch->stop);
	np_journal_close(&watch->nic.journal);
	free(watch);
	nic->watch = NULL;
}
