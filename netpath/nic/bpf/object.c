// SPDX-License-Identifier: MIT
#include <bpf/libbpf.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/fork.h"
#include "config.h"
#include "nic/bpf/object.h"

/* From Linux 6.6. */
#define NP_BPF_TCX_INGRESS 46
#define NP_BPF_F_BEFORE	   (1U << 3)

#define MAX_LINKS 4

struct np_bpf {
	struct bpf_object *object;
	struct bpf_link *links[MAX_LINKS];
	u32 nr_links;
};

static void for_each_fd(const struct np_bpf *bpf, void (*fn)(int fd))
{
	struct bpf_program *program;
	struct bpf_map *map;

	fn(bpf_object__btf_fd(bpf->object));
	bpf_object__for_each_map(map, bpf->object)
		fn(bpf_map__fd(map));
	bpf_object__for_each_program(program, bpf->object)
		fn(bpf_program__fd(program));
	for (u32 i = 0; i < bpf->nr_links; i++)
		fn(bpf_link__fd(bpf->links[i]));
}

static void destroy(struct np_bpf *bpf)
{
	while (bpf->nr_links)
		bpf_link__destroy(bpf->links[--bpf->nr_links]);
	bpf_object__close(bpf->object);
	free(bpf);
}

#if NP_WITH_BPF
#include "bpf_images.h"

static struct bpf_object *open_image(const char *name)
{
	DECLARE_LIBBPF_OPTS(bpf_object_open_opts, opts, .object_name = name);

#define OPEN_IF_NAMED(image)       \
	if (!strcmp(name, #image)) \
		return bpf_object__open_mem(image##_elf, sizeof(image##_elf), &opts);
	NP_BPF_IMAGES(OPEN_IF_NAMED)
	errno = ENOENT;
	return NULL;
}

static int attach_all(struct np_bpf *bpf)
{
	struct bpf_program *program;

	bpf_object__for_each_program(program, bpf->object) {
		if (bpf->nr_links == MAX_LINKS)
			return -E2BIG;
		bpf->links[bpf->nr_links] = bpf_program__attach(program);
		if (!bpf->links[bpf->nr_links])
			return np_errno();
		bpf->nr_links++;
	}
	return 0;
}

/* libbpf keeps each section of global variables mapped. */
static void keep_from_children(const struct np_bpf *bpf)
{
	struct bpf_map *map;
	size_t size;

	for_each_fd(bpf, np_fd_add);
	bpf_object__for_each_map(map, bpf->object) {
		void *variables = (void *)bpf_map__initial_value(map, &size);

		if (variables)
			madvise(variables, size, MADV_DONTFORK);
	}
}

static int load(struct np_bpf *bpf, const struct np_bpf_spec *spec)
{
	int ret = 0;

	bpf->object = open_image(spec->name);
	if (!bpf->object)
		return np_errno();
	if (spec->config)
		ret = bpf_map__set_initial_value(bpf_object__find_map_by_name(bpf->object,
									      ".rodata.config"),
						 spec->config, spec->config_size);
	if (spec->without)
		bpf_program__set_autoload(
			bpf_object__find_program_by_name(bpf->object, spec->without), false);
	if (!ret)
		ret = bpf_object__load(bpf->object);
	if (!ret && spec->attach)
		ret = attach_all(bpf);
	if (!ret)
		keep_from_children(bpf);
	return ret;
}
#else
static int load(struct np_bpf *bpf, const struct np_bpf_spec *spec)
{
	return -EOPNOTSUPP;
}
#endif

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

int np_bpf_open(struct np_bpf **opened, const struct np_bpf_spec *spec, struct netpath_error *err)
{
	struct np_bpf *bpf = calloc(1, sizeof(*bpf));
	struct netpath_error warning = {};
	int ret;

	if (!bpf)
		return np_fail_nomem(err);
	np_fork_block();
	pthread_mutex_lock(&print_lock);
	first_warning = &warning;
	their_print = libbpf_set_print(keep_warning);
	ret = load(bpf, spec);
	if (ret)
		destroy(bpf);
	else
		*opened = bpf;
	libbpf_set_print(their_print);
	first_warning = NULL;
	pthread_mutex_unlock(&print_lock);
	np_fork_unblock();

	/* That is how the verifier says no. */
	if (ret == -EACCES)
		return np_fail(err, ret,
			       "this kernel refuses %s; report that, with the output of 'uname -r'",
			       spec->what);
	if (ret)
		return np_fail(err, ret, "cannot load %s: %s", spec->what,
			       warning.message[0] ? warning.message : np_strerror(ret));
	return 0;
}

void np_bpf_close(struct np_bpf *bpf)
{
	if (!bpf)
		return;
	np_fork_block();
	for_each_fd(bpf, np_fd_remove);
	destroy(bpf);
	np_fork_unblock();
}

int np_bpf_map(const struct np_bpf *bpf, const char *name)
{
	return bpf_object__find_map_fd_by_name(bpf->object, name);
}

int np_bpf_program(const struct np_bpf *bpf, const char *name)
{
	return bpf_program__fd(bpf_object__find_program_by_name(bpf->object, name));
}

int np_bpf_attach_ingress(const struct np_bpf *bpf, const char *program, int ifindex, bool first,
			  struct netpath_error *err)
{
	DECLARE_LIBBPF_OPTS(bpf_link_create_opts, opts, .flags = first ? NP_BPF_F_BEFORE : 0);
	int link = np_fd_own(bpf_link_create(np_bpf_program(bpf, program), ifindex,
					     (enum bpf_attach_type)NP_BPF_TCX_INGRESS, &opts));

	if (link < 0)
		return np_fail(err, link,
			       "cannot attach %s with tcx, which needs CONFIG_NET_XGRESS: %s",
			       program, np_strerror(link));
	return link;
}
