// SPDX-License-Identifier: GPL-2.0
/*
 * For the selftests: /proc/PID/fail-nth, but counting only within the init
 * function of the next module to load. Set from user space, the count would run
 * out in the module loader first.
 */
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/tracepoint.h>

static unsigned int fail_nth;
module_param(fail_nth, uint, 0600);
MODULE_PARM_DESC(fail_nth, "Allocation to fail; afterwards, what is left of the count");

static struct tracepoint *start_point, *finish_point;

static void on_start(void *data, initcall_t init)
{
	WRITE_ONCE(current->fail_nth, READ_ONCE(fail_nth));
}

static void on_finish(void *data, initcall_t init, int ret)
{
	WRITE_ONCE(fail_nth, xchg(&current->fail_nth, 0));
}

/* These two are not exported, so they go by name. */
static void __init find_points(struct tracepoint *point, void *data)
{
	if (!strcmp(point->name, "initcall_start"))
		start_point = point;
	else if (!strcmp(point->name, "initcall_finish"))
		finish_point = point;
}

static int __init init_fault_init(void)
{
	int err;

	for_each_kernel_tracepoint(find_points, NULL);
	if (!start_point || !finish_point)
		return -ENOENT;

	err = tracepoint_probe_register(finish_point, on_finish, NULL);
	if (err)
		return err;

	err = tracepoint_probe_register(start_point, on_start, NULL);
	if (err) {
		tracepoint_probe_unregister(finish_point, on_finish, NULL);
		tracepoint_synchronize_unregister();
	}
	return err;
}
module_init(init_fault_init);

static void __exit init_fault_exit(void)
{
	tracepoint_probe_unregister(start_point, on_start, NULL);
	tracepoint_probe_unregister(finish_point, on_finish, NULL);
	tracepoint_synchronize_unregister();
}
module_exit(init_fault_exit);

MODULE_DESCRIPTION("Fault injection into modules' init functions, for dmaplane's selftests");
MODULE_LICENSE("GPL");
