#!/bin/sh
# SPDX-License-Identifier: MIT
# simnic's own cases. They share one Python process, because under emulation
# starting a program for each of their thousands of steps would take minutes.
exec python3 "$(dirname "$0")/cases/main.py" datapath lifecycle profiles steering
