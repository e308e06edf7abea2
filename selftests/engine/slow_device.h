/* SPDX-License-Identifier: MIT */
#ifndef SLOW_DEVICE_H
#define SLOW_DEVICE_H

#include <stdbool.h>

/*
 * Call before slow_device_start(). The first copy's delay then begins only once
 * @ready holds, which is called without any lock.
 */
void slow_device_hold_until(bool (*ready)(void));

#endif
