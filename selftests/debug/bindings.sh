#!/bin/sh
# SPDX-License-Identifier: MIT
# Kill, driver unload, and link down or provider unbind, in every order, with
# devmem bindings live. The cases share simnic's harness.
exec python3 selftests/simnic/cases/main.py teardown
