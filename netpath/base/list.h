/* SPDX-License-Identifier: MIT */
/* Circular intrusive lists. An entry that is on no list points to itself. */
#ifndef NP_LIST_H
#define NP_LIST_H

#include "base/util.h"

struct list_head {
	struct list_head *next, *prev;
};

static inline void list_init(struct list_head *head)
{
	head->next = head;
	head->prev = head;
}

static inline bool list_empty(const struct list_head *head)
{
	return head->next == head;
}

static inline void list_add_tail(struct list_head *entry, struct list_head *head)
{
	entry->next = head;
	entry->prev = head->prev;
	head->prev->next = entry;
	head->prev = entry;
}

static inline void list_del(struct list_head *entry)
{
	entry->prev->next = entry->next;
	entry->next->prev = entry->prev;
	list_init(entry);
}

static inline void list_move_tail(struct list_head *entry, struct list_head *head)
{
	list_del(entry);
	list_add_tail(entry, head);
}

/* Start the list @to with all the entries of @from. */
static inline void list_take_all(struct list_head *to, struct list_head *from)
{
	list_add_tail(to, from);
	list_del(from);
}

/* Unlink the first entry of a list that is not empty. */
static inline struct list_head *list_shift(struct list_head *head)
{
	struct list_head *first = head->next;

	head->next = first->next;
	first->next->prev = head;
	list_init(first);
	return first;
}

#define list_first(head, type, member) \
	(list_empty(head) ? NULL : container_of((head)->next, type, member))

#define list_pop(head, type, member) \
	(list_empty(head) ? NULL : container_of(list_shift(head), type, member))

#define list_entry_after(link, pos, member) container_of((link)->next, typeof(*(pos)), member)

#define list_for_each_entry(pos, head, member)                                      \
	for ((pos) = list_entry_after(head, pos, member); &(pos)->member != (head); \
	     (pos) = list_entry_after(&(pos)->member, pos, member))

#define list_for_each_entry_safe(pos, ahead, head, member)              \
	for ((pos) = list_entry_after(head, pos, member);               \
	     &(pos)->member != (head) &&                                \
	     ((ahead) = list_entry_after(&(pos)->member, pos, member)); \
	     (pos) = (ahead))

#endif
