// SPDX-License-Identifier: MIT
#include <stdatomic.h>

#include "base/list.h"
#include "base/thread.h"
#include "rpc/server.h"

struct np_rpc_server {
	struct netpath_ctx *ctx;
	const struct np_service *service;
	np_serve_fn *serve;
	void *data;
	struct netpath_queue *queue; /* of peers that have no connection yet */
	pthread_t acceptor;
	struct list_head clients; /* the acceptor's, until it has ended */
	u32 nr_turned_away; /* the same: peers that will still report to the queue */
	pthread_mutex_t lock; /* guards each client's connection pointer */
};

struct client {
	struct list_head node;
	struct np_rpc_server *server;
	struct np_rpc *rpc; /* NULL once it is being closed */
	pthread_t thread;
	atomic_bool finished;
};

static void *run_client(void *data)
{
	struct client *client = data;
	struct np_rpc *rpc = client->rpc;
	struct np_rpc_server *server = client->server;

	pthread_setname_np(pthread_self(), "netpath-serve");
	if (!np_service_welcome(rpc, server->service))
		server->serve(rpc, server->data);
	pthread_mutex_lock(&server->lock);
	client->rpc = NULL;
	pthread_mutex_unlock(&server->lock);
	np_rpc_close(rpc);
	client->finished = true;
	return NULL;
}

static void reap(struct np_rpc_server *server, bool all)
{
	struct client *client, *next;

	list_for_each_entry_safe(client, next, &server->clients, node) {
		if (!all && !client->finished)
			continue;
		pthread_join(client->thread, NULL);
		list_del(&client->node);
		free(client);
	}
}

static bool admit(struct np_rpc_server *server, struct netpath_peer *peer)
{
	struct client *client = calloc(1, sizeof(*client));
	struct np_rpc *rpc = client ? np_rpc_adopt(server->ctx, peer) : NULL;

	if (!rpc) {
		netpath_peer_close(peer);
		server->nr_turned_away++;
		free(client);
		return false;
	}
	client->server = server;
	client->rpc = rpc;
	if (np_thread_start(&client->thread, run_client, client, NULL)) {
		np_rpc_close(rpc);
		free(client);
		return false;
	}
	list_add_tail(&client->node, &server->clients);
	return true;
}

static void *run_acceptor(void *data)
{
	struct np_rpc_server *server = data;
	struct netpath_event *event;
	bool woken = false;

	pthread_setname_np(pthread_self(), "netpath-accept");
	/* One at a time, so that a peer's later events move with it. */
	while (!woken || server->nr_turned_away) {
		if (!netpath_queue_poll(server->queue, &event, 1, -1)) {
			woken = true;
			continue;
		}
		reap(server, false);
		server->nr_turned_away -= event->type == NETPATH_EVENT_PEER_LOST;
		if (event->type == NETPATH_EVENT_PEER_ACCEPTED && !admit(server, event->peer))
			netpath_ctx_log(server->ctx, NETPATH_LOG_WARNING,
					"turned a client away for lack of memory or threads");
		netpath_event_free(event);
	}
	return NULL;
}

/* The acceptor takes every event that waits before it ends. */
static void dismiss(struct np_rpc_server *server)
{
	struct client *client;

	netpath_queue_wake(server->queue);
	pthread_join(server->acceptor, NULL);
	pthread_mutex_lock(&server->lock);
	list_for_each_entry(client, &server->clients, node)
		if (client->rpc)
			netpath_peer_disconnect(client->rpc->peer);
	pthread_mutex_unlock(&server->lock);
}

void np_rpc_server_free(struct np_rpc_server *server)
{
	if (!server)
		return;
	reap(server, true);
	netpath_queue_destroy(server->queue, NULL);
	free(server);
}

int np_rpc_server_start(struct netpath_ctx *ctx, const char *address,
			const struct np_service *service, np_serve_fn *serve, void *data,
			struct np_rpc_server **started, struct netpath_error *err)
{
	struct np_rpc_server *server = malloc(sizeof(*server));
	int ret;

	if (!server)
		return np_fail_nomem(err);
	*server = (struct np_rpc_server){
		.ctx = ctx, .service = service, .serve = serve, .data = data
	};
	list_init(&server->clients);
	pthread_mutex_init(&server->lock, NULL);
	ret = netpath_queue_create(ctx, &server->queue, err);
	if (ret)
		goto err_free;
	ret = np_thread_start(&server->acceptor, run_acceptor, server, err);
	if (ret)
		goto err_destroy_queue;
	ret = netpath_queue_listen(server->queue, address, err);
	if (ret < 0) {
		dismiss(server);
		np_rpc_server_free(server);
	} else {
		*started = server;
	}
	return ret;

err_destroy_queue:
	netpath_queue_destroy(server->queue, NULL);
err_free:
	free(server);
	return ret;
}

void np_rpc_server_yield(struct np_rpc_server *server)
{
	netpath_queue_unlisten(server->queue, NETPATH_UNLISTEN_LAZY);
}

void np_rpc_server_stop(struct np_rpc_server *server)
{
	if (!server)
		return;
	netpath_queue_unlisten(server->queue, 0);
	dismiss(server);
}
