// SPDX-License-Identifier: MIT
/* The calls of netpath_directory.h. */
#include <unistd.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "directory/loader.h"
#include "directory/remote.h"

struct netpath_directory {
	struct netpath_ctx *ctx;
	unsigned int generation; /* np_fork_generation() of its process */
	char **paths; /* absolute, and ended by NULL; NULL for a peer's */

	pthread_mutex_t lock; /* guards the rest */
	struct np_listing listing;
	struct np_loader *loader; /* one of these two */
	struct np_rpc *rpc;
	struct np_rpc_server *server;
};

static struct netpath_directory *new_directory(struct netpath_ctx *ctx)
{
	struct netpath_directory *directory = calloc(1, sizeof(*directory));

	if (!directory)
		return NULL;
	directory->ctx = ctx;
	directory->generation = np_fork_generation();
	pthread_mutex_init(&directory->lock, NULL);
	np_listing_init(&directory->listing);
	return directory;
}

void netpath_directory_close(struct netpath_directory *directory)
{
	if (!directory || directory->generation != np_fork_generation())
		return;
	np_rpc_server_stop(directory->server);
	np_rpc_server_free(directory->server);
	np_rpc_close(directory->rpc);
	np_loader_free(directory->loader);
	np_listing_free(&directory->listing);
	for (char **path = directory->paths; path && *path; path++)
		free(*path);
	free(directory->paths);
	free(directory);
}

static int hand_over(struct netpath_directory *directory, int ret, struct netpath_directory **made)
{
	if (ret) {
		netpath_directory_close(directory);
		return ret;
	}
	*made = directory;
	return (int)directory->listing.count;
}

/* Files are opened later, perhaps after a chdir(). A link stays one, and keeps its name. */
static int copy_path(char **copy, const char *path, struct netpath_error *err)
{
	char *here;

	if (!path || !*path)
		return np_fail(err, -EINVAL, "a path is empty; name a directory or a file");
	here = *path == '/' ? NULL : get_current_dir_name();
	if (*path != '/' && !here)
		return np_fail_errno(err, "cannot find the working directory");
	if (asprintf(copy, "%s%s%s", here ?: "", here ? "/" : "", path) < 0)
		*copy = NULL;
	free(here);
	return *copy ? 0 : np_fail_nomem(err);
}

int netpath_directory_open(struct netpath_ctx *ctx, const char *const *paths, size_t count,
			   struct netpath_directory **made, struct netpath_error *err)
{
	struct netpath_directory *directory;
	int ret = 0;

	if (!paths || !count)
		return np_fail(err, -EINVAL, "there is no path; name a directory or a file");
	directory = new_directory(ctx);
	if (!directory)
		return np_fail_nomem(err);
	directory->paths = calloc(count + 1, sizeof(char *));
	directory->loader = np_loader_new(ctx, &directory->listing, NULL);
	if (!directory->paths || !directory->loader)
		return hand_over(directory, np_fail_nomem(err), made);
	for (size_t i = 0; i < count && !ret; i++)
		ret = copy_path(&directory->paths[i], paths[i], err);
	ret = ret ?: np_listing_scan(&directory->listing, directory->paths, err);
	return hand_over(directory, ret, made);
}

int netpath_directory_connect(struct netpath_ctx *ctx, const char *address,
			      struct netpath_directory **made, struct netpath_error *err)
{
	struct netpath_directory *directory = new_directory(ctx);
	int ret;

	if (!directory)
		return np_fail_nomem(err);
	ret = np_service_connect(ctx, address, &np_directory_service, &directory->rpc, err) ?:
		      np_directory_request_list(directory->rpc, &directory->listing, err);
	return hand_over(directory, ret, made);
}

int netpath_directory_serve(struct netpath_directory *directory, const char *address,
			    struct netpath_error *err)
{
	int ret;

	if (!directory->paths)
		return np_fail(err, -EOPNOTSUPP, "the directory is a peer's; serve it over there");
	ret = np_lock_interruptibly(&directory->lock, err);
	if (ret)
		return ret;
	if (directory->server)
		ret = np_fail(err, -EALREADY, "the directory is served already");
	else
		ret = np_rpc_server_start(directory->ctx, address, &np_directory_service,
					  np_directory_serve_client, directory->paths,
					  &directory->server, err);
	pthread_mutex_unlock(&directory->lock);
	return ret;
}

const char *netpath_directory_get_file(const struct netpath_directory *directory, size_t index,
				       uint64_t *length)
{
	if (index >= directory->listing.count)
		return NULL;
	*length = directory->listing.entries[index].length;
	return directory->listing.entries[index].name;
}

static int read_here(struct np_loader *loader, struct netpath_region *const *regions,
		     const struct netpath_pick *picks, size_t count, struct netpath_error *err)
{
	struct netpath_pick *copy = calloc(count, sizeof(*copy));
	int ret;

	if (!copy)
		return np_fail_nomem(err);
	memcpy(copy, picks, count * sizeof(*copy));
	ret = np_loader_run(loader, (struct np_targets){ regions }, copy, count, err);
	free(copy);
	return ret;
}

int netpath_directory_read(struct netpath_directory *directory,
			   struct netpath_region *const *regions, size_t nr_regions,
			   const struct netpath_pick *picks, size_t nr_picks,
			   struct netpath_error *err)
{
	int ret;

	if (nr_picks > NETPATH_MAX_DESCS)
		return np_fail(err, -E2BIG, "%zu ranges exceed the limit of %d; read in parts",
			       nr_picks, NETPATH_MAX_DESCS);
	ret = np_check_picks(directory->ctx, regions, nr_regions, picks, nr_picks, err);
	ret = ret ?: np_listing_check_picks(&directory->listing, picks, nr_picks, err);
	if (ret || !nr_picks)
		return ret;
	ret = np_lock_interruptibly(&directory->lock, err);
	if (ret)
		return ret;
	if (directory->rpc)
		ret = np_directory_request_read(directory->rpc, regions, nr_regions, picks,
						nr_picks, err);
	else
		ret = read_here(directory->loader, regions, picks, nr_picks, err);
	pthread_mutex_unlock(&directory->lock);
	return ret;
}
