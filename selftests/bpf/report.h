/* SPDX-License-Identifier: MIT */
/* What 'netpath stat' says about this process. */
#ifndef REPORT_H
#define REPORT_H

#include "base/error.h"

/* Run it, and keep its report for the checks that follow. */
void report_take(void);

/*
 * Fail unless a jq condition holds for that report. It can use flows(DIRECTION),
 * this process's, and rx(F) and tx(F), the sums of F over them.
 */
#define CHECK_REPORT(...) report_check(__FILE__, __LINE__, __VA_ARGS__)
void report_check(const char *file, int line, const char *format, ...) NP_PRINTF(3, 4);

#endif
