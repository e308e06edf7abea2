/* SPDX-License-Identifier: MIT */
/*
 * A folder that no other user can enter, and that vanishes with all that it holds however
 * the process ends. Calls return 0, or -1 with errno set.
 */
#ifndef NP_TEMP_FOLDER_H
#define NP_TEMP_FOLDER_H

#include <limits.h>
#include <sys/types.h>

#define TEMP_PATH_MAX (PATH_MAX + 32)

struct temp_folder {
	char path[TEMP_PATH_MAX];
	char beside[TEMP_PATH_MAX]; /* the same name, one directory up */
	pid_t janitor; /* who removes it; 0 unless it is prepared */
	int lifeline;
};

/* A hidden name in @directory that nobody can guess. */
void temp_pick_path(const char *directory, char path[TEMP_PATH_MAX]);

/* This forks, so it is best called before there are threads. It creates nothing yet. */
int temp_folder_prepare(struct temp_folder *folder, const char *directory);

/* It hands on the group and default ACL of its directory. */
int temp_folder_create(struct temp_folder *folder);

/* Move it beside its directory. It still hands on the same. */
int temp_folder_move_out(struct temp_folder *folder);

/* Keeps errno. A zeroed or removed folder may be removed too. */
void temp_folder_remove(struct temp_folder *folder);

#endif
