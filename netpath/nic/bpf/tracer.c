// SPDX-License-Identifier: MIT
#include "nic/bpf/object.h"
#include "nic/bpf/support.h"
#include "nic/bpf/tracer.h"

struct np_tracer {
	struct np_bpf *bpf;
	struct np_token_book blank;
};

int np_tracer_open(struct np_tracer **opened, bool every_socket, struct netpath_error *err)
{
	const struct np_bpf_spec spec = { "tokens", "the token tracer", &every_socket,
					  sizeof(every_socket), .attach = true };
	struct np_tracer *tracer = calloc(1, sizeof(*tracer));
	int ret;

	if (!tracer)
		return np_fail_nomem(err);
	ret = np_bpf_check_tracing(err) ?: np_bpf_open(&tracer->bpf, &spec, err);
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
	np_bpf_close(tracer->bpf);
	free(tracer);
}

int np_tracer_add(struct np_tracer *tracer, int fd, struct netpath_error *err)
{
	if (bpf_map_update_elem(np_bpf_map(tracer->bpf, "np_tokens"), &fd, &tracer->blank, BPF_ANY))
		return np_fail_errno(err, "cannot trace the tokens of a lane");
	return 0;
}
