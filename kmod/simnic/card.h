/* SPDX-License-Identifier: GPL-2.0 */
/* What simnic_card.ko offers to simnic.ko. */
#ifndef SIMNIC_CARD_H
#define SIMNIC_CARD_H

#include <linux/netdevice.h>

#define SIMNIC_MAX_PORTS	8	/* port N is wired to port N ^ 1 */
#define SIMNIC_CARD_NAME	"simnic"

/* Lies in the private area of @netdev, so that retiring it cannot fail. */
struct simnic_retiree {
	struct list_head node;
	struct net_device *netdev;
};

int simnic_card_plug(unsigned int port);
void simnic_card_retire(unsigned int port, struct net_device *netdev,
			struct simnic_retiree *retiree);

#endif /* SIMNIC_CARD_H */
