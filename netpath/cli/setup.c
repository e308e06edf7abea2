// SPDX-License-Identifier: MIT
/* netpath setup: hand a NIC to netpath, with its restarts at a time of the administrator's choice. */
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "memory/memory.h"
#include "nic/budget.h"
#include "nic/nic.h"
#include "nic/port.h"

struct setup {
	u64 nr_queues; /* 0 if not given */
	const char *memory;
	bool force;
	bool undo;
	bool json;

	struct np_nic nic;
	bool was_set_up;
	bool was_changed;
};

/* Only a bind shows whether the driver can, and whether the split has to be made explicit. */
static int try_binding(struct setup *setup, struct netpath_error *err)
{
	u64 page_size = sysconf(_SC_PAGESIZE);
	struct np_nic *nic = &setup->nic;
	struct np_binding binding = {};
	struct np_rx_limits limits;
	u32 queue = NP_ANY_QUEUE;
	struct np_device device;
	struct np_buffer pool;
	u64 size;
	int ret;

	ret = np_rx_limits_get(&nic->ethtool, &limits, err) ?:
		      np_device_open(&device, setup->memory, err);
	if (ret)
		return ret;
	size = np_budget_pool_size(0, page_size, np_posted_pages(&limits.posted, page_size));
	ret = np_device_check_exports(&device, err);
	if (!ret)
		ret = np_buffer_alloc(&pool, &device, size, NP_FOR_POOL, err);
	if (ret)
		goto out_close_device;
	ret = np_nic_claim_queue(nic, &queue, err) ?:
		      np_nic_bind(nic, &binding, queue, pool.dmabuf, 0, err);
	np_nic_unbind(nic, &binding, 1);
	np_buffer_free(&pool);
out_close_device:
	np_device_close(&device);
	return ret;
}

static u32 count_reserved(const struct np_nic *nic)
{
	u32 count = 0;

	for (u32 queue = 0; queue < NP_MAX_QUEUES; queue++)
		count += nic->journal.reserved[queue];
	return count;
}

static int set_up(struct setup *setup, struct netpath_error *err)
{
	struct np_nic *nic = &setup->nic;
	u32 count = setup->nr_queues ?: count_reserved(nic) ?: 1;
	int ret;

	ret = setup->force ? np_probe_rx(&nic->ethtool.link, err) :
			     np_check_driver_rx(&nic->ethtool, err);
	if (!ret)
		ret = np_check_settings_rx(&nic->ethtool, err) ?:
			      np_nic_check_reserve(nic, count, err);
	if (!ret && !setup->was_set_up)
		ret = try_binding(setup, err);
	return ret ?: cli_check_interrupted(err) ?: np_nic_reserve(nic, count, err);
}

static int change_nic(struct setup *setup, const struct np_link *port, struct netpath_error *err)
{
	struct np_nic *nic = &setup->nic;
	int ret;

	if (np_probe_kernel(true) == -EPERM)
		return np_fail(err, -EPERM, "changing %s needs CAP_NET_ADMIN; run this as root",
			       port->name);
	ret = np_nic_open(nic, port, true, err);
	if (ret)
		return ret;
	setup->was_set_up = np_journal_is_set_up(&nic->journal);
	setup->was_changed = nic->journal.record.changed;
	ret = setup->undo ? np_nic_reserve(nic, 0, err) : set_up(setup, err);
	return np_nic_close(nic, ret ? NULL : err) && !ret ? err->code : ret;
}

static void put_port(struct json *json, const struct setup *setup)
{
	const struct np_journal *journal = &setup->nic.journal;

	json_string(json, "interface", setup->nic.ethtool.link.name);
	json_bool(json, "set_up", !setup->undo);
	json_open(json, "queues", '[');
	for (u32 queue = 0; queue < NP_MAX_QUEUES; queue++)
		if (journal->reserved[queue])
			json_uint(json, NULL, queue);
	json_close(json, ']');
	json_bool(json, "in_use", np_record_has_claims(&journal->record));
}

static void print_json(const struct setup *setups, int count)
{
	struct json json = {};

	json_open(&json, NULL, '{');
	put_port(&json, setups);
	if (count > 1) {
		json_open(&json, "backups", '[');
		for (int i = 1; i < count; i++) {
			json_open(&json, NULL, '{');
			put_port(&json, &setups[i]);
			json_close(&json, '}');
		}
		json_close(&json, ']');
	}
	json_close(&json, '}');
}

static void print_text(const struct setup *setup)
{
	const struct np_nic *nic = &setup->nic;
	u32 count = count_reserved(nic);
	char name[IF_NAMESIZE];

	np_copy_printable(name, sizeof(name), nic->ethtool.link.name,
			  strlen(nic->ethtool.link.name));
	if (!setup->undo)
		printf("%s is set up for devmem TCP, with %u receive queue%s set aside, until a reboot or 'netpath setup --undo %s'\n",
		       name, count, count == 1 ? "" : "s", name);
	else if (!setup->was_set_up && setup->was_changed && !nic->journal.record.changed)
		printf("%s was not set up, but what a killed receiver left is undone\n", name);
	else if (!setup->was_set_up)
		printf("%s was not set up\n", name);
	else if (np_record_has_claims(&nic->journal.record))
		printf("%s is no longer set up, and the last program that receives on it will restore it\n",
		       name);
	else
		printf("netpath's changes to %s are undone\n", name);
}

static void print_note(const struct netpath_error *note)
{
	char text[NETPATH_MAX_TEXT];

	np_copy_printable(text, sizeof(text), note->message, strlen(note->message));
	puts(text);
}

static const char *take_option(int option, const char *value, void *data)
{
	struct setup *setup = data;

	switch (option) {
	case OPTION_QUEUES:
		if (!cli_parse_number(value, 1, NP_MAX_QUEUES - 1, &setup->nr_queues))
			return "a number from 1 to 1023";
		return NULL;
	case OPTION_MEM:
		setup->memory = value;
		return np_memory_kind(value) ? NULL : "udmabuf, dmaplane, bar or cuda";
	default:
		setup->force |= option == OPTION_FORCE;
		setup->undo |= option == OPTION_UNDO;
		setup->json |= option == OPTION_JSON;
		return NULL;
	}
}

static int parse_options(struct setup *setup, int argc, char **argv)
{
	int status = cli_parse_options(argc, argv, take_option, setup);

	if (status != OPTIONS_PARSED)
		return status;
	if (argc - optind != 1)
		return cli_usage_error("name one interface");
	if (setup->undo && (setup->nr_queues || setup->memory || setup->force))
		return cli_usage_error("--undo takes no --queues, --mem or --force");
	setup->memory = setup->memory ?: "udmabuf";
	return OPTIONS_PARSED;
}

int setup_main(int argc, char **argv)
{
	static struct setup options, setups[NP_MAX_PORTS];
	int status = parse_options(&options, argc, argv), count;
	struct np_link link, ports[NP_MAX_PORTS];
	struct netpath_error err;

	if (status != OPTIONS_PARSED)
		return status;
	cli_catch_signals();
	count = np_link_by_name(&link, argv[optind], &err) ?: np_link_ports(&link, ports, &err);
	if (count < 0)
		return cli_failure(&err, options.json);
	for (int i = 0; i < count; i++) {
		setups[i] = options;
		if (change_nic(&setups[i], &ports[i], &err))
			return cli_failure(&err, options.json);
		if (!options.json)
			print_text(&setups[i]);
	}
	if (options.json)
		print_json(setups, count);
	else if (!options.undo && link.kind != NP_LINK_PORT && np_probe_tx(&link, &err))
		print_note(&err);
	return EXIT_SUCCESS;
}
