// SPDX-License-Identifier: GPL-2.0
/* simnic_card.ko: the platform devices that stand in for cards.
 *
 * A devmem binding can outlast its port and the driver. It points to the card,
 * and a transmit binding also to the net device, without a reference to either.
 * So both are freed here, in a module that stays loaded for just as long as a
 * dma-buf is attached to a card. That leaves simnic.ko free to unload.
 *
 * No callback tells a driver that a binding has ended. Detaching its dma-buf is
 * the last thing that a binding does, and that has a tracepoint.
 */

#include <linux/delay.h>
#include <linux/dma-buf.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/tracepoint.h>

#include "card.h"

/**
 * struct simnic_card - the hardware of one port
 * @pdev: its device, once plugged; stays until unload
 * @attachments: dma-bufs attached to @pdev; each holds this module
 * @retirees: unregistered net devices that wait for @attachments to reach zero
 */
struct simnic_card {
	struct platform_device *pdev;
	atomic_t attachments;
	struct list_head retirees;
};

static struct simnic_card simnic_cards[SIMNIC_MAX_PORTS];

/* Guards every card's @retirees, and their total. */
static DEFINE_MUTEX(simnic_retirees_lock);
static unsigned int retired;
module_param(retired, uint, 0444);
MODULE_PARM_DESC(retired, "Removed ports that wait for a binding to end (read only)");

static void simnic_card_reap(struct simnic_card *card)
{
	struct simnic_retiree *retiree, *next;

	lockdep_assert_held(&simnic_retirees_lock);

	/* Pairs with the decrement in simnic_card_detached(). */
	if (atomic_read_acquire(&card->attachments))
		return;

	list_for_each_entry_safe(retiree, next, &card->retirees, node) {
		/* Whoever ended the binding holds the net device, and may not
		 * have unlocked it yet.
		 */
		while (netdev_refcnt_read(retiree->netdev) > 1)
			fsleep(USEC_PER_MSEC);

		list_del(&retiree->node);
		free_netdev(retiree->netdev);
		retired--;
	}
}

static void simnic_cards_reap(struct work_struct *work)
{
	unsigned int port;

	mutex_lock(&simnic_retirees_lock);
	for (port = 0; port < SIMNIC_MAX_PORTS; port++)
		simnic_card_reap(&simnic_cards[port]);
	mutex_unlock(&simnic_retirees_lock);
}

static DECLARE_WORK(simnic_reap_work, simnic_cards_reap);

/**
 * simnic_card_retire() - free a net device, now or once no binding can use it
 * @port: the card that it belonged to
 * @netdev: the net device; unregistered, so that it gets no new binding
 * @retiree: room in the private area of @netdev
 */
void simnic_card_retire(unsigned int port, struct net_device *netdev,
			struct simnic_retiree *retiree)
{
	struct simnic_card *card = &simnic_cards[port];

	retiree->netdev = netdev;

	mutex_lock(&simnic_retirees_lock);
	list_add(&retiree->node, &card->retirees);
	retired++;
	simnic_card_reap(card);
	mutex_unlock(&simnic_retirees_lock);
}
EXPORT_SYMBOL_GPL(simnic_card_retire);

/**
 * simnic_card_plug() - add a card, unless an earlier load of the driver has
 * @port: which one
 *
 * Only the driver's initialisation calls this, so calls never overlap.
 *
 * Return: 0 or a negative errno.
 */
int simnic_card_plug(unsigned int port)
{
	struct simnic_card *card = &simnic_cards[port];
	struct platform_device *pdev;

	if (card->pdev)
		return 0;

	pdev = platform_device_register_simple(SIMNIC_CARD_NAME, port, NULL, 0);
	if (IS_ERR(pdev))
		return PTR_ERR(pdev);

	WRITE_ONCE(card->pdev, pdev);
	return 0;
}
EXPORT_SYMBOL_GPL(simnic_card_plug);

static struct simnic_card *simnic_card_of(const struct device *dev)
{
	unsigned int port;

	for (port = 0; port < SIMNIC_MAX_PORTS; port++) {
		struct platform_device *pdev = READ_ONCE(simnic_cards[port].pdev);

		if (pdev && dev == &pdev->dev)
			return &simnic_cards[port];
	}
	return NULL;
}

/* Binding needs a registered port, so the driver holds this module meanwhile. */
static void simnic_card_attached(void *unused, struct dma_buf *dmabuf,
				 struct dma_buf_attachment *attach, bool dynamic,
				 struct device *dev)
{
	struct simnic_card *card = simnic_card_of(dev);

	if (!card)
		return;

	__module_get(THIS_MODULE);
	atomic_inc(&card->attachments);
}

/* Unloading waits for a running probe, so this one may drop the last hold. */
static void simnic_card_detached(void *unused, struct dma_buf *dmabuf,
				 struct dma_buf_attachment *attach, bool dynamic,
				 struct device *dev)
{
	struct simnic_card *card = simnic_card_of(dev);

	if (!card)
		return;

	if (atomic_dec_and_test(&card->attachments))
		schedule_work(&simnic_reap_work);
	module_put(THIS_MODULE);
}

struct simnic_hook {
	const char *name;
	void *probe;
	struct tracepoint *tracepoint;
};

static struct simnic_hook simnic_attach_hook = {
	.name = "dma_buf_dynamic_attach",
	.probe = simnic_card_attached,
};

static struct simnic_hook simnic_detach_hook = {
	.name = "dma_buf_detach",
	.probe = simnic_card_detached,
};

static void __init simnic_hook_match(struct tracepoint *tracepoint, void *data)
{
	struct simnic_hook *hook = data;

	if (!strcmp(tracepoint->name, hook->name))
		hook->tracepoint = tracepoint;
}

/* These tracepoints are not exported by name. */
static int __init simnic_hook_add(struct simnic_hook *hook)
{
	for_each_kernel_tracepoint(simnic_hook_match, hook);
	if (!hook->tracepoint) {
		pr_err(KBUILD_MODNAME ": the kernel has no tracepoint %s\n", hook->name);
		return -EOPNOTSUPP;
	}
	return tracepoint_probe_register(hook->tracepoint, hook->probe, NULL);
}

static void simnic_hook_remove(struct simnic_hook *hook)
{
	tracepoint_probe_unregister(hook->tracepoint, hook->probe, NULL);
	tracepoint_synchronize_unregister();
}

static int __init simnic_card_init(void)
{
	unsigned int port;
	int err;

	/* The parameter only reports. */
	if (retired)
		return -EINVAL;

	for (port = 0; port < SIMNIC_MAX_PORTS; port++)
		INIT_LIST_HEAD(&simnic_cards[port].retirees);

	err = simnic_hook_add(&simnic_attach_hook);
	if (err)
		return err;

	err = simnic_hook_add(&simnic_detach_hook);
	if (err)
		simnic_hook_remove(&simnic_attach_hook);
	return err;
}
module_init(simnic_card_init);

static void __exit simnic_card_exit(void)
{
	unsigned int port;

	simnic_hook_remove(&simnic_detach_hook);
	simnic_hook_remove(&simnic_attach_hook);
	flush_work(&simnic_reap_work);
	WARN_ON(retired);

	for (port = 0; port < SIMNIC_MAX_PORTS; port++)
		platform_device_unregister(simnic_cards[port].pdev);
}
module_exit(simnic_card_exit);

MODULE_DESCRIPTION("The cards that simnic drives");
MODULE_LICENSE("GPL");
