// SPDX-License-Identifier: MIT
/* Without addresses: do all that a listener does to the NIC, and undo it. */
#include <stdio.h>

#include "cli/cat/listener.h"
#include "cli/json.h"

struct findings {
	u32 first_queue;
	u64 page_size;
	bool can_send;
	struct netpath_error send_error;
};

static void print_json(const struct cat *cat, const struct findings *found)
{
	struct json json = {};

	json_open(&json, NULL, '{');
	json_string(&json, "interface", cat->link.name);
	json_uint(&json, "first_queue", found->first_queue);
	json_uint(&json, "queues", cat->options.nr_queues);
	json_uint(&json, "rx_page_size", found->page_size);
	json_bool(&json, "can_send", found->can_send);
	json_string(&json, "send_error", found->can_send ? NULL : found->send_error.message);
	json_close(&json, '}');
}

static void print_text(const struct cat *cat, const struct findings *found)
{
	printf("%s can receive into %s memory (-t %u -q %llu -b %llu)\n", cat->link.name,
	       cat->options.memory, found->first_queue, cat->options.nr_queues, found->page_size);
	if (found->can_send)
		printf("%s can send from dma-bufs\n", cat->link.name);
	else
		puts(found->send_error.message);
}

int cat_probe(struct cat *cat, struct netpath_error *err)
{
	struct findings found;
	struct listener listener;
	int ret = listener_open(&listener, cat, err);

	if (ret)
		return ret;
	found.first_queue = listener.pools->queue;
	found.page_size = listener.page_size;
	ret = listener_close(&listener, 0, err);
	if (ret)
		return ret;

	found.can_send = !np_nic_check_tx(&cat->link, &found.send_error);
	if (cat->options.json)
		print_json(cat, &found);
	else
		print_text(cat, &found);
	return 0;
}
