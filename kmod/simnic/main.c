// SPDX-License-Identifier: GPL-2.0
/* The module, and the platform devices that stand in for cards. */

#include <linux/module.h>
#include <linux/platform_device.h>

#include "simnic.h"

static unsigned int pairs = 1;
module_param(pairs, uint, 0444);
MODULE_PARM_DESC(pairs, "Pairs of ports to make, 1 to 4");

static int simnic_probe(struct platform_device *pdev)
{
	struct simnic *sn;
	int err;

	if (pdev->id < 0 || pdev->id >= 2 * pairs)
		return -ENODEV;

	err = simnic_dma_init(&pdev->dev);
	if (err)
		return err;

	sn = simnic_create(&pdev->dev, pdev->id);
	if (IS_ERR(sn))
		return PTR_ERR(sn);

	platform_set_drvdata(pdev, sn);
	return 0;
}

static void simnic_remove(struct platform_device *pdev)
{
	simnic_destroy(platform_get_drvdata(pdev));
}

static struct platform_driver simnic_driver = {
	.probe = simnic_probe,
	.remove = simnic_remove,
	.driver = {
		.name = KBUILD_MODNAME,
		/* Port 0 must become sim0, and all exist when loading ends. */
		.probe_type = PROBE_FORCE_SYNCHRONOUS,
	},
};

/* Like real cards, the devices outlive their driver, and the next load finds
 * them again. They have to: a dma-buf binding can outlast the module, and its
 * attachment points to the device without holding a reference.
 */
static int __init simnic_plug_card(unsigned int port)
{
	struct platform_device *pdev;
	struct device *dev;
	char name[32];

	snprintf(name, sizeof(name), KBUILD_MODNAME ".%u", port);
	dev = bus_find_device_by_name(&platform_bus_type, NULL, name);
	if (dev) {
		put_device(dev);
		return 0;
	}

	pdev = platform_device_register_simple(KBUILD_MODNAME, port, NULL, 0);
	return PTR_ERR_OR_ZERO(pdev);
}

static int __init simnic_init(void)
{
	unsigned int port;
	int err;

	if (!pairs || pairs > SIMNIC_MAX_PORTS / 2)
		return -ERANGE;

	for (port = 0; port < 2 * pairs; port++) {
		err = simnic_plug_card(port);
		if (err)
			return err;
	}

	return platform_driver_register(&simnic_driver);
}
module_init(simnic_init);

static void __exit simnic_exit(void)
{
	platform_driver_unregister(&simnic_driver);
	simnic_dma_unmap_bars();
}
module_exit(simnic_exit);

MODULE_DESCRIPTION("Software NIC pair for device memory TCP");
MODULE_LICENSE("GPL");
