#!/bin/sh
# SPDX-License-Identifier: MIT
# simnic's own cases. They share one Python process, because under emulation
# starting a program for each of their thousands of steps would take minutes.

# The kernel leaves an skb for the CPU that made it to free, with its next packet.
# If none comes, the skb keeps its dma-buf, which the cases would take for a leak.
defer=/proc/sys/net/core/skb_defer_max
old=$(cat $defer)
trap 'echo "$old" >$defer' EXIT
echo 0 >$defer

python3 "$(dirname "$0")/cases/main.py" datapath lifecycle profiles steering
