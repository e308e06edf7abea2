// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/capability.h"
#include "base/fork.h"
#include "nic/bpf/loader.h"

/* From Linux 6.6. */
#define NP_BPF_TCX_INGRESS 46
#define NP_BPF_F_BEFORE	   (1U << 3)

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

int np_bpf_level(enum np_bpf_level *level, struct netpath_error *err)
{
	static const char *const names[] = { "off", "guard", "all" };
	const char *name = secure_getenv("NETPATH_BPF");
	char shown[32];

	*level = NP_BPF_ALL;
	if (!name || !*name)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcmp(name, names[i])) {
			*level = i;
			return 0;
		}
	}
	np_copy_printable(shown, sizeof(shown), name, strlen(name));
	return np_fail(err, -EINVAL, "NETPATH_BPF is '%s'; set it to all, guard or off", shown);
}

int np_bpf_check_level(enum np_bpf_level needed, struct netpath_error *err)
{
	enum np_bpf_level level;
	int ret = np_bpf_level(&level, err);

	if (ret || level >= needed)
		return ret;
	return np_fail(err, -ECANCELED, "NETPATH_BPF is '%s'; unset it",
		       level == NP_BPF_OFF ? "off" : "guard");
}

static bool capable(int capability)
{
	return np_capable(capability) || np_capable(CAP_SYS_ADMIN);
}

int np_bpf_check_networking(struct netpath_error *err)
{
	int map;

	if (!capable(CAP_BPF) || !capable(CAP_NET_ADMIN))
		return np_fail(
			err, -EPERM,
			"BPF needs CAP_BPF and CAP_NET_ADMIN; grant them, or run 'netpath agent'");
	/* Capabilities in a user namespace do not count, and seccomp may forbid the call. */
	map = np_fd_own(bpf_map_create(BPF_MAP_TYPE_QUEUE, NULL, 0, sizeof(u32), 1, NULL));
	if (map < 0)
		return np_fail(
			err, map,
			"the kernel refuses bpf(): %s; allow it for this container, or run 'netpath agent' on the host",
			np_strerror(map));
	np_close(map);
	return 0;
}

int np_bpf_check_tracing(struct netpath_error *err)
{
	if (!capable(CAP_BPF) || !capable(CAP_PERFMON))
		return np_fail(err, -EPERM,
			       "tracing needs CAP_BPF and CAP_PERFMON; grant them, or run as root");
	if (access(KERNEL_BTF, R_OK))
		return np_fail(err, -ENOENT,
			       "there is no " KERNEL_BTF
			       "; use a kernel with CONFIG_DEBUG_INFO_BTF, and mount /sys");
	return 0;
}

/*
 * libbpf has one print function for the whole process. Ours stands in only
 * during a load, and passes on what the application's own threads print.
 */
static pthread_mutex_t print_lock = PTHREAD_MUTEX_INITIALIZER;
static libbpf_print_fn_t their_print;
static __thread struct netpath_error *first_warning;

static int keep_warning(enum libbpf_print_level level, const char *format, va_list args)
{
	char text[sizeof(first_warning->message)];

	if (!first_warning)
		return their_print ? their_print(level, format, args) : 0;
	if (level != LIBBPF_WARN || first_warning->message[0])
		return 0;
	vsnprintf(text, sizeof(text), format, args);
	np_copy_printable(first_warning->message, sizeof(text), text, strcspn(text, "\n"));
	return 0;
}

int np_bpf_load(int (*load)(void *data), void *data, const char *what, struct netpath_error *err)
{
	struct netpath_error warning = {};
	int ret;

	np_fork_block();
	pthread_mutex_lock(&print_lock);
	first_warning = &warning;
	their_print = libbpf_set_print(keep_warning);
	ret = load(data);
	libbpf_set_print(their_print);
	first_warning = NULL;
	pthread_mutex_unlock(&print_lock);
	np_fork_unblock();

	/* That is how the verifier says no. */
	if (ret == -EACCES)
		return np_fail(err, ret,
			       "this kernel refuses %s; report that, with the output of 'uname -r'",
			       what);
	if (ret < 0)
		return np_fail(err, ret, "cannot load %s: %s", what,
			       warning.message[0] ? warning.message : np_strerror(ret));
	return ret;
}

static void for_each_fd(const struct bpf_object_skeleton *skeleton, void (*fn)(int fd))
{
	struct bpf_program *program;
	struct bpf_map *map;

	fn(bpf_object__btf_fd(*skeleton->obj));
	bpf_object__for_each_map(map, *skeleton->obj)
		fn(bpf_map__fd(map));
	bpf_object__for_each_program(program, *skeleton->obj)
		fn(bpf_program__fd(program));
	for (int i = 0; i < skeleton->prog_cnt; i++)
		if (*skeleton->progs[i].link)
			fn(bpf_link__fd(*skeleton->progs[i].link));
}

void np_bpf_own(const struct bpf_object_skeleton *skeleton)
{
	for_each_fd(skeleton, np_fd_add);
	/* Global variables are maps of one entry. */
	for (int i = 0; i < skeleton->map_cnt; i++)
		if (skeleton->maps[i].mmaped && *skeleton->maps[i].mmaped)
			madvise(*skeleton->maps[i].mmaped,
				bpf_map__value_size(*skeleton->maps[i].map), MADV_DONTFORK);
}

void np_bpf_disown(const struct bpf_object_skeleton *skeleton)
{
	for_each_fd(skeleton, np_fd_remove);
}

int np_bpf_attach_ingress(const struct bpf_program *program, int ifindex, bool first,
			  struct netpath_error *err)
{
	LIBBPF_OPTS(bpf_link_create_opts, opts, .flags = first ? NP_BPF_F_BEFORE : 0);
	int link = np_fd_own(bpf_link_create(bpf_program__fd(program), ifindex,
					     (enum bpf_attach_type)NP_BPF_TCX_INGRESS, &opts));

	if (link < 0)
		return np_fail(err, link,
			       "cannot attach %s with tcx, which needs CONFIG_NET_XGRESS: %s",
			       bpf_program__name(program), np_strerror(link));
	return link;
}
