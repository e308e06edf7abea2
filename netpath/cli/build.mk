# SPDX-License-Identifier: MIT
# What is made from the tables in usage/: the man pages, the completion and the manual's reference.

# The generator runs during the build, so in a cross build it needs this machine's compiler.
HOSTCC ?= cc
HOSTCFLAGS ?= -O1

USAGE_DIR := $(O)/usage
USAGE_TABLES := $(wildcard netpath/cli/usage/*.c)
USAGE_NAMES := $(basename $(notdir $(USAGE_TABLES)))
COMMAND_MAN_PAGES := $(patsubst %,$(USAGE_DIR)/%.1,netpath \
		     $(addprefix netpath-,$(filter-out netpath,$(USAGE_NAMES))))
COMMAND_REFERENCE := $(USAGE_NAMES:%=$(USAGE_DIR)/%.rst)
COMPLETION := $(USAGE_DIR)/completion.bash

installable: $(COMMAND_MAN_PAGES) $(COMPLETION)

$(USAGE_DIR)/generate: $(wildcard netpath/cli/usage/*.[ch] netpath/cli/usage/generate/*.[ch])
	@mkdir -p $(@D)
	$(call show,HOST,$@)$(HOSTCC) -std=gnu11 $(WARNINGS) $(HOSTCFLAGS) -Inetpath -o $@ $(filter %.c,$^)

$(COMMAND_MAN_PAGES): $(USAGE_DIR)/%.1: $(USAGE_DIR)/generate
	$(call show,GEN,$@)$< man $(*:netpath-%=%) >$@

$(COMMAND_REFERENCE): $(USAGE_DIR)/%.rst: $(USAGE_DIR)/generate
	$(call show,GEN,$@)$< rst $* >$@

$(COMPLETION): $(USAGE_DIR)/generate netpath/packaging/completion.bash
	$(call show,GEN,$@){ cat netpath/packaging/completion.bash && $< bash; } >$@
