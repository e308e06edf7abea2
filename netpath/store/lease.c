// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <poll.h>
#include <sodium.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/codec.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/thread.h"
#include "store/lease.h"

#define PULSE_MS   500
#define TRUST_MS   1000
#define SILENCE_MS 5000 /* after which a holder counts as dead */

static u64 hash_file(const char *path, u64 seed, u64 if_missing)
{
	int fd = np_fd_own(open(path, O_RDONLY | O_CLOEXEC));
	char text[64];
	ssize_t got;

	if (fd < 0)
		return if_missing;
	got = read(fd, text, sizeof(text));
	np_close(fd);
	return got > 0 ? np_checksum(text, got, seed) : if_missing;
}

void np_lease_init(struct np_lease *lease, struct np_file *device,
		   const struct np_disk_log_kind *kind)
{
	struct np_holder *self = &lease->self;
	char name[HOST_NAME_MAX + 1] = "";
	struct stat status = {};

	*lease = (struct np_lease){ .device = device, .kind = kind };
	if (gethostname(name, HOST_NAME_MAX) || !*name)
		name[0] = '?';
	np_copy_printable(self->name, sizeof(self->name), name, strlen(name));
	randombytes_buf(&self->token, sizeof(self->token));
	self->token |= 1;
	self->machine = hash_file("/etc/machine-id", 0, 0);
	/* This differs between clones, but only root may read it. */
	self->machine = hash_file("/sys/class/dmi/id/product_uuid", self->machine, self->machine);
	fstat(device->fd, &status);
	self->attachment =
		hash_file("/proc/sys/kernel/random/boot_id", status.st_rdev, self->token);
}

static struct np_holder read_holder(const struct np_disk_log *log)
{
	struct np_reader reader = { log->settings + NP_HOLDER_AT, NP_LOG_SETTINGS - NP_HOLDER_AT };
	size_t length = min_u64(np_get(&reader, 1), HOST_NAME_MAX);
	struct np_holder holder;

	np_copy_printable(holder.name, sizeof(holder.name), np_get_bytes(&reader, length), length);
	holder.token = np_get(&reader, 8);
	holder.machine = np_get(&reader, 8);
	holder.attachment = np_get(&reader, 8);
	return holder;
}

static int commit_holder(struct np_disk_log *log, const struct np_holder *holder,
			 struct netpath_error *err)
{
	u8 *at = memset(log->settings + NP_HOLDER_AT, 0, NP_LOG_SETTINGS - NP_HOLDER_AT);

	np_put_string(&at, holder->name);
	np_put(&at, holder->token, 8);
	np_put(&at, holder->machine, 8);
	np_put(&at, holder->attachment, 8);
	return np_disk_log_commit(log, err);
}

/* Returns 1 as soon as the holder shows that it lives, and 0 after a long silence. */
static int watch(const struct np_disk_log *log, u64 pulse_at)
{
	_Alignas(NP_SECTOR) u8 first[NP_SECTOR], next[NP_SECTOR];
	int ret = np_file_read(log->file, first, NP_SECTOR, pulse_at);
	u64 deadline = np_now() + SILENCE_MS * NSEC_PER_MSEC;

	while (!ret && np_retry_until(deadline))
		ret = np_interrupted(NULL)					 ?:
			      np_file_read(log->file, next, NP_SECTOR, pulse_at) ?:
			      memcmp(first, next, NP_SECTOR) != 0 || np_disk_log_was_committed(log);
	return ret;
}

int np_lease_ask(struct np_lease *lease, const struct np_disk_log *log, u64 data_start,
		 bool take_over, struct netpath_error *err)
{
	struct np_holder holder = read_holder(log);
	bool is_namesake = !strcmp(holder.name, lease->self.name);
	int ret;

	/* This kernel has let us open the device exclusively, so a holder here is gone. */
	if (!*holder.name || holder.attachment == lease->self.attachment)
		return 0;
	if (!take_over && (!is_namesake || (holder.token && holder.machine != lease->self.machine)))
		return np_fail(
			err, -EBUSY,
			"%s has another writer, on %shost %s; stop that, or if it is dead use --take-over (NETPATH_STORE_TAKE_OVER)",
			lease->device->name, is_namesake ? "a second " : "", holder.name);
	/* Either this host before a reboot, or its clone. */
	ret = watch(log, np_pulse_at(data_start));
	if (ret == -EINTR)
		return np_fail(err, ret, "the call was interrupted");
	if (ret < 0)
		return np_file_fail(lease->device, ret, "read", err);
	if (ret)
		return np_fail(
			err, -EBUSY,
			"%s has another writer, on %shost %s, which is alive; stop that first",
			lease->device->name, is_namesake ? "a second " : "", holder.name);
	lease->contested = true;
	return 0;
}

int np_lease_renew(struct np_lease *lease, struct netpath_error *err)
{
	u64 start = np_boot_ms();
	struct np_disk_log head;
	int ret;

	if (!lease->held)
		return 0;
	if (!lease->lost) {
		ret = np_disk_log_load(&head, lease->device, lease->kind, err);
		if (ret)
			return ret;
		if (read_holder(&head).token == lease->self.token) {
			lease->trusted_until = start + TRUST_MS;
			return 0;
		}
		lease->lost = true;
	}
	return np_fail(err, -ESTALE, "another host has taken over %s; close the store here",
		       lease->device->name);
}

int np_lease_check(struct np_lease *lease, struct netpath_error *err)
{
	return !lease->lost && np_boot_ms() < lease->trusted_until ? 0 : np_lease_renew(lease, err);
}

static void *lease_beat(void *data)
{
	_Alignas(NP_SECTOR) u8 pulse[NP_SECTOR] = {};
	struct np_lease *lease = data;
	struct pollfd stop = { lease->stop, POLLIN };

	while (!lease->lost && poll(&stop, 1, PULSE_MS) <= 0) {
		randombytes_buf(pulse, 8);
		/* If this fails and another host takes over, a check finds that out. */
		if (!np_lease_renew(lease, NULL))
			np_file_write(lease->device, pulse, NP_SECTOR, lease->pulse_at);
	}
	return NULL;
}

static void stop_beating(struct np_lease *lease)
{
	eventfd_write(lease->stop, 1);
	pthread_join(lease->thread, NULL);
	np_close(lease->stop);
}

int np_lease_take(struct np_lease *lease, struct np_disk_log *log, u64 data_start,
		  struct netpath_error *err)
{
	u64 deadline;
	int ret;

	/* A log that was just created replaces whatever is there. */
	if (log->commits && np_disk_log_was_committed(log))
		return np_fail(err, -EBUSY,
			       "%s has another writer, which has just opened it; stop that first",
			       lease->device->name);
	lease->pulse_at = np_pulse_at(data_start);
	lease->stop = np_fd_own(eventfd(0, EFD_CLOEXEC));
	if (lease->stop < 0)
		return np_fail_errno(err, "cannot make an eventfd");
	ret = np_thread_start(&lease->thread, lease_beat, lease, err);
	if (ret) {
		np_close(lease->stop);
		return ret;
	}
	ret = commit_holder(log, &lease->self, err);
	lease->held = !ret;
	deadline = np_now() + TRUST_MS * NSEC_PER_MSEC * 3 / 2;
	while (!ret && lease->contested && np_retry_until(deadline))
		ret = np_interrupted(err);
	ret = ret ?: np_lease_renew(lease, err);
	if (ret) {
		stop_beating(lease);
		lease->held = false;
	}
	return ret;
}

void np_lease_release(struct np_lease *lease, struct np_disk_log *log)
{
	if (!lease->held)
		return;
	stop_beating(lease);
	if (!np_lease_renew(lease, NULL))
		commit_holder(log, &(struct np_holder){}, NULL);
	lease->held = false;
}
