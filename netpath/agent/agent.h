/* SPDX-License-Identifier: MIT */
/*
 * netpath agent. The main thread admits clients, and sweeps up after what ends
 * without a word. Each client has a thread of its own, which is the only one that
 * ever waits for it, and does so with no lock held.
 */
#ifndef NP_CLI_AGENT_H
#define NP_CLI_AGENT_H

#include "agent/container.h"
#include "agent/policy.h"
#include "nic/bpf/selector.h"
#include "nic/diag.h"

#define AGENT_SWEEP_MS 250
#define AGENT_MAX_NICS 64

struct agent {
	/* Fixed once it serves. */
	struct np_log log;
	bool verbose;
	bool may_restart;
	u32 nr_nics; /* 0: all */
	char nics[AGENT_MAX_NICS][IF_NAMESIZE];
	u64 netns; /* the cookie of its own */
	struct np_bpf_state bpf_state;

	struct policy policy;
	struct containers containers;
	u32 nr_closing; /* atomic: clients whose queues are about to be free */
	struct list_head clients; /* the main thread's */
	u32 nr_clients;
};

struct client {
	/* Fixed once it is admitted. */
	struct list_head node;
	struct agent *agent;
	pthread_t thread;
	int fd; /* its thread closes it, after @dismissed is set */
	struct ucred peer;
	u64 netns; /* the cookie of the namespace in which it made its socket */
	bool is_admin;

	/* Only its thread uses these. The listeners await their selector. */
	u32 nr_listeners;
	int listeners[NP_SELECT_GROUPS * NP_SELECT_WORKERS];

	pthread_mutex_t lock; /* guards what follows */

	bool dismissed;
	struct np_selector selector;

	/* Its NIC, while there is a @control. */
	struct np_nic_control *control;
	struct container *container; /* NULL in the agent's own namespace */
	struct np_netlink diag;
	u32 nr_queues; /* that it was charged for */
	struct list_head lanes;
	u32 last_lane;
	u64 next_sweep;
};

/* A request, and the making of its reply. */
struct call {
	struct np_agent_request request;
	int given; /* a descriptor, or -1 */
	bool kept; /* the handler has taken it over */
	struct np_agent_reply reply;
	int lent; /* one for the client, which the handler's objects own, or -1 */
	struct netpath_error err;
};

/* Called under the client's lock. */
typedef int handler_fn(struct client *client, struct call *call);

/* server.c: returns after a signal, or if it cannot start. */
int agent_serve(struct agent *agent, const char *path, struct netpath_error *err);

/* recover.c: undo what a killed agent left. */
void agent_recover(struct agent *agent);

/* client.c, for the main thread. Takes over @fd. */
void client_admit(struct agent *agent, int fd, bool is_admin);
/* Sweeps its lanes, or frees it if its thread has ended. */
void client_tend(struct client *client);
/* Takes all that it holds away. */
void client_dismiss(struct client *client);

/* nic.c */
handler_fn handle_probe, handle_open, handle_close, handle_claim, handle_bind, handle_unbind;
handler_fn handle_alloc_failures, handle_drop_unresolved, handle_attach, handle_detach;
/* Does nothing without a NIC. */
int client_close_nic(struct client *client, struct netpath_error *err);

/* lanes.c */
handler_fn handle_add_lane, handle_remove_lane, handle_steer, handle_unsteer, handle_check_lane;
/* When it is due, let go of the flows whose sockets are gone. */
void lanes_sweep(struct client *client);
void lanes_free(struct client *client);

/* listeners.c */
handler_fn handle_add_listener, handle_select;
/* On the client's thread, without its lock. */
void listeners_drop(struct client *client);

#endif
