# SPDX-License-Identifier: MIT

O ?= build
JOBS := $(shell nproc)
IN_GUEST := selftests/vm/in-guest-tree
GUEST := $(shell bash -c '. selftests/vm/lib.sh && echo "$$guest"')
GUEST_STAMP := build/guest/$(notdir $(GUEST)).stamp
# The guest's own make sets KSRC; natively it lies inside the guest tree.
KSRC ?= $(GUEST)/root/usr/src/linux

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all clean help

all:

-include netpath/build.mk
include kmod/build.mk
include selftests/build.mk

clean:
	rm -rf build
