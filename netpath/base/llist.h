/* SPDX-License-Identifier: MIT */
/* A list that any thread adds to with no lock, and that its consumer takes whole. */
#ifndef NP_LLIST_H
#define NP_LLIST_H

#include <stdatomic.h>

#include "base/list.h"

/* A zeroed one is empty. Its entries are those of ordinary lists, chained by @next alone. */
struct llist_head {
	struct list_head *_Atomic newest;
};

static inline bool llist_empty(const struct llist_head *head)
{
	return !atomic_load(&head->newest);
}

/* The consumer sees all that was written before. Returns whether the list was empty. */
static inline bool llist_add(struct list_head *entry, struct llist_head *head)
{
	struct list_head *newest = atomic_load_explicit(&head->newest, memory_order_relaxed);

	do {
		entry->next = newest;
	} while (!atomic_compare_exchange_weak(&head->newest, &newest, entry));
	return !newest;
}

/* Move its entries to the tail of @to, oldest first. */
static inline void llist_splice_tail(struct llist_head *head, struct list_head *to)
{
	struct list_head *entry = llist_empty(head) ? NULL : atomic_exchange(&head->newest, NULL);

	while (entry) {
		struct list_head *older = entry->next;

		list_add_tail(entry, to);
		to = entry;
		entry = older;
	}
}

#endif
