#!/bin/sh
# SPDX-License-Identifier: MIT
# Kill, link down, driver unload and provider unbind, in every order, with
# devmem bindings live. The cases share simnic's harness.
exec python3 selftests/simnic/cases/main.py teardown
