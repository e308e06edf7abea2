// SPDX-License-Identifier: MIT
#include "rpc/request.h"

#define PING_MS 250

/* The index is the code on the wire: append only. */
static const int statuses[] = {
	0,	-EREMOTEIO,  -ENOENT,	       -EBADMSG, -EMSGSIZE, -ENOSPC,
	-EFBIG, -EROFS,	     -EINVAL,	       -ESTALE,	 -EBUSY,    -ENOMEM,
	-EIO,	-EOPNOTSUPP, -EPROTONOSUPPORT, -EIDRM,	 -E2BIG,    -EHOSTDOWN,
};

void np_put_status(struct np_bytes *message, int status)
{
	size_t code = 0;

	while (code < ARRAY_SIZE(statuses) && statuses[code] != status)
		code++;
	np_bytes_put(message, code < ARRAY_SIZE(statuses) ? code : 1, 2);
}

int np_get_status(struct np_reader *message)
{
	u64 code = np_get(message, 2);

	return statuses[code < ARRAY_SIZE(statuses) ? code : 1];
}

void np_put_key(struct np_bytes *message, const struct netpath_key *key)
{
	u8 blob[NETPATH_MAX_BLOB];
	int length = netpath_key_export(key, blob, sizeof(blob));

	np_bytes_put(message, length, 2);
	np_bytes_append(message, blob, length);
}

struct netpath_remote_key *np_get_key(struct np_reader *message)
{
	size_t length = np_get(message, 2);
	const void *blob = np_get_bytes(message, length);
	struct netpath_remote_key *key = NULL;

	if (message->bad || netpath_remote_key_import(blob, length, &key, NULL))
		message->bad = true;
	return key;
}

int np_malformed(struct np_rpc *rpc, struct netpath_error *err)
{
	np_rpc_fail(rpc, -EPROTO,
		    "the peer sent a malformed message; check the address, and its version");
	return np_rpc_poll(rpc, err) ?: -EPROTO;
}

struct np_bytes *np_reply_begin(struct np_rpc *rpc, int status, const struct netpath_error *why)
{
	struct np_bytes *reply = np_rpc_begin(rpc, NP_REPLY);
	const char *reason = status ? why->message : "";

	np_put_status(reply, status);
	np_bytes_put(reply, strlen(reason), 2);
	np_bytes_append(reply, reason, strlen(reason));
	return reply;
}

void np_reply_unknown(struct np_rpc *rpc)
{
	struct netpath_error why;

	np_error_set(&why, -EOPNOTSUPP, "the server does not know that request; upgrade it");
	np_reply_begin(rpc, why.code, &why);
}

static int parse_reply(struct np_rpc *rpc, struct np_rpc_message *reply, struct netpath_error *err)
{
	int status = np_get_status(&reply->body);
	size_t length = np_get(&reply->body, 2);
	const void *reason = np_get_bytes(&reply->body, length);

	reply->body.bad |= reply->type != NP_REPLY;
	if (reply->body.bad)
		return np_malformed(rpc, err);
	if (status && err) {
		err->code = status;
		np_copy_printable(err->message, sizeof(err->message), reason, length);
	}
	return status;
}

/* The transport has a deadline only for a peer that owes it something. */
void np_rpc_await(struct np_rpc *rpc)
{
	if (!np_rpc_wait(rpc, PING_MS))
		np_rpc_ping(rpc);
}

int np_await_reply(struct np_rpc *rpc, struct np_reader *body, struct netpath_error *err)
{
	struct np_rpc_message reply = { .body.bad = true };
	int ret;

	while (!rpc->nr_waiting && !rpc->failure.code)
		np_rpc_await(rpc);
	ret = np_rpc_receive(rpc, 0, &reply, err) ?: parse_reply(rpc, &reply, err);
	*body = reply.body;
	return ret;
}

int np_request(struct np_rpc *rpc, struct np_reader *body, struct netpath_error *err)
{
	*body = (struct np_reader){ .bad = true };
	return np_rpc_send(rpc, err) ?: np_await_reply(rpc, body, err);
}

int np_patience_ms(const struct netpath_ctx *ctx)
{
	struct netpath_ctx_info info = { .size = sizeof(info) };

	netpath_ctx_get_info(ctx, &info);
	return (int)min_u64(info.timeout_ms, INT32_MAX);
}

int np_first_patience_ms(const struct netpath_ctx *ctx)
{
	struct netpath_ctx_info info = { .size = sizeof(info) };

	netpath_ctx_get_info(ctx, &info);
	return (int)min_u64((u64)info.connect_wait_ms + info.timeout_ms, INT32_MAX);
}

int np_service_greet(struct np_rpc *rpc, const struct np_service *service, u32 timeout_ms,
		     struct netpath_error *err)
{
	struct np_bytes *hello = np_rpc_begin(rpc, NP_HELLO);
	struct np_rpc_message reply;
	int ret;

	np_bytes_put_string(hello, service->name);
	np_bytes_put(hello, service->version, 2);
	ret = np_rpc_send(rpc, err) ?:
		      np_rpc_receive(rpc, (int)min_u64(timeout_ms, INT32_MAX), &reply, err);
	if (ret == -EAGAIN)
		return np_fail(err, -ETIMEDOUT, "it does not answer; check the address");
	return ret ?: parse_reply(rpc, &reply, err);
}

void np_service_explain(const struct np_service *service, const char *address,
			struct netpath_error *why)
{
	if (why->code != -EINTR)
		np_error_set(why, why->code < 0 ? why->code : -EIO, "no %s at %s: %s",
			     service->name, address, why->message);
}

int np_service_connect(struct netpath_ctx *ctx, const char *address,
		       const struct np_service *service, struct np_rpc **rpc,
		       struct netpath_error *err)
{
	struct netpath_error why;

	*rpc = np_rpc_connect(ctx, address, &why);
	if (*rpc && !np_service_greet(*rpc, service, np_first_patience_ms(ctx), &why))
		return 0;
	np_rpc_close(*rpc);
	*rpc = NULL;
	np_service_explain(service, address, &why);
	return np_fail(err, why.code < 0 ? why.code : -EIO, "%s", why.message);
}

int np_service_welcome(struct np_rpc *rpc, const struct np_service *service)
{
	struct np_rpc_message hello;
	struct netpath_error why;
	char name[32];
	u32 version;
	int ret;

	ret = np_rpc_receive(rpc, np_patience_ms(rpc->ctx), &hello, NULL);
	if (ret)
		return ret;
	np_get_string(&hello.body, name, sizeof(name));
	version = np_get(&hello.body, 2);
	if (hello.type != NP_HELLO || hello.body.bad)
		return np_malformed(rpc, NULL);
	if (strcmp(name, service->name) != 0)
		ret = np_fail(&why, -EOPNOTSUPP, "it is a %s; check the address", service->name);
	else if (version != service->version)
		ret = np_fail(&why, -EPROTONOSUPPORT,
			      "the %s speaks version %u and its client version %u; upgrade the %s",
			      service->name, service->version, version,
			      version < service->version ? "client" : service->name);
	np_reply_begin(rpc, ret, &why);
	np_rpc_send(rpc, NULL);
	/* Closing could overtake the refusal, so that is left to the peer. */
	if (ret)
		np_rpc_receive(rpc, np_patience_ms(rpc->ctx), &hello, NULL);
	return ret;
}
