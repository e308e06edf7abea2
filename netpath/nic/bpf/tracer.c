// SPDX-License-Identifier: MIT
#include "nic/bpf/loader.h"
#include "nic/bpf/tracer.h"

#include "tokens.skel.h"

struct np_tracer {
	struct tokens_bpf *bpf;
	bool every_socket;
	struct np_token_book blank;
};

static int load(void *data)
{
	struct np_tracer *tracer = data;
	int ret;

	tracer->bpf = tokens_bpf__open();
	if (!tracer->bpf)
		return np_errno();
	tracer->bpf->rodata->every_socket = tracer->every_socket;
	ret = tokens_bpf__load(tracer->bpf) ?: tokens_bpf__attach(tracer->bpf);
	if (!ret)
		np_bpf_own(tracer->bpf->skeleton);
	return ret;
}

int np_tracer_open(struct np_tracer **opened, bool every_socket, struct netpath_error *err)
{
	struct np_tracer *tracer = calloc(1, sizeof(*tracer));
	int ret;

	if (!tracer)
		return np_fail_nomem(err);
	tracer->every_socket = every_socket;
	ret = np_bpf_check_tracing(err) ?: np_bpf_load(load, tracer, "the token tracer", err);
	if (ret)
		np_tracer_close(tracer);
	else
		*opened = tracer;
	return ret;
}

void np_tracer_close(struct np_tracer *tracer)
{
	if (!tracer)
		return;
	np_bpf_destroy(tokens, tracer->bpf);
	free(tracer);
}

int np_tracer_add(struct np_tracer *tracer, int fd, struct netpath_error *err)
{
	if (bpf_map_update_elem(bpf_map__fd(tracer->bpf->maps.np_tokens), &fd, &tracer->blank,
				BPF_ANY))
		return np_fail_errno(err, "cannot trace the tokens of a lane");
	return 0;
}
