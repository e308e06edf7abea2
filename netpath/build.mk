# SPDX-License-Identifier: MIT
# libnetpath and the netpath command. Output goes to $(O).

VERSION := 0.1.0
SONAME := libnetpath.so.$(firstword $(subst ., ,$(VERSION)))

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wundef -Wvla -Wmissing-prototypes -Wstrict-prototypes \
	    -Wno-unused-parameter -Wno-missing-field-initializers
NP_CPPFLAGS = -D_GNU_SOURCE -DNP_VERSION='"$(VERSION)"' -Inetpath -Inetpath/include -Ikmod/uapi \
	      -iquote . -iquote $(O) -isystem $(EMBED) $(LIBRARY_CFLAGS) $(CPPFLAGS)
# As in the kernel: with strict aliasing, GCC 12 turns a loop that empties a list into an endless one.
NP_CFLAGS = -std=gnu11 -pthread -fPIC -fvisibility=hidden -fno-strict-aliasing $(WARNINGS) \
	    $(CFLAGS) $(EXTRA_CFLAGS)
# Looked up on first use, since the same run of make may be installing them.
LIBRARY_CFLAGS = $(eval LIBRARY_CFLAGS := $(shell $(PKG_CONFIG) --cflags $(LIBRARIES) $(CLI_LIBRARIES)))$(LIBRARY_CFLAGS)
NP_LDLIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -lnuma -ldl $(LDLIBS)
LINK = $(CC) $(NP_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(NP_LDLIBS)

objects = $(patsubst %.c,$(O)/obj/%.o,$(1))
LIB_LAYERS := base memory nic session path core disk rpc store checkpoint broadcast directory
sources_in = $(wildcard $(foreach layer,$(1),netpath/$(layer)/*.c netpath/$(layer)/*/*.c))
LIB_SOURCES := $(call sources_in,$(LIB_LAYERS))
CLI_SOURCES := $(call sources_in,agent cli)
EXAMPLES := $(patsubst %.c,$(O)/%,$(wildcard examples/*.c))
GENERATED := $(O)/config.h $(O)/errno_names.h $(if $(WITH_BPF),$(EMBEDDED_BPF)) \
	     $(if $(WITH_PTX),$(EMBEDDED_PTX)) $(EMBEDDED_SOURCE)

all: $(O)/netpath $(O)/libnetpath.a $(O)/libnetpath.so $(EXAMPLES)

# For a build with PREBUILT=1, in a tree that has no clang.
embedded: $(EMBEDDED_BPF) $(EMBEDDED_PTX) $(EMBEDDED_SOURCE)

# strerrorname_np() needs glibc 2.32.
$(O)/errno_names.h: | $(O)/config.h
	@echo '#include <errno.h>' | $(CC) -E -dM - | sed -nE 's/^#define (E[A-Z0-9]+) [0-9]+$$/[\1] = "\1",/p' >$@

$(O)/obj/%.o: %.c netpath/build.mk | $(GENERATED)
	@mkdir -p $(@D)
	$(call show,CC,$<)$(CC) $(NP_CPPFLAGS) $(NP_CFLAGS) -MD -MP -c -o $@ $<

$(O)/libnetpath.a: $(call objects,$(LIB_SOURCES))
	$(call show,AR,$@)rm -f $@ && $(AR) rcs $@ $^

$(O)/$(SONAME): $(call objects,$(LIB_SOURCES)) netpath/libnetpath.map
	$(call show,LD,$@)$(LINK) -shared -Wl,-soname,$(SONAME),-z,defs \
		-Wl,--version-script=netpath/libnetpath.map,--no-undefined-version

$(O)/libnetpath.so: $(O)/$(SONAME)
	@ln -sf $(SONAME) $@

# With STATIC_COMMAND=1 it needs no shared library but glibc, which looks names up.
CLI_LDLIBS = $(shell $(PKG_CONFIG) --libs $(if $(STATIC_COMMAND),--static) $(LIBRARIES) $(CLI_LIBRARIES)) -lnuma
STATIC_LDLIBS = -Wl,-Bstatic $(filter-out -lpthread -lm,$(CLI_LDLIBS)) -Wl,-Bdynamic
$(O)/netpath: private NP_LDLIBS = $(if $(STATIC_COMMAND),$(STATIC_LDLIBS),$(CLI_LDLIBS)) -ldl $(LDLIBS)
$(O)/netpath: $(call objects,$(CLI_SOURCES)) $(O)/libnetpath.a
	$(call show,LD,$@)$(LINK)

# Examples see only what users do: the public header and the shared library.
$(O)/examples/%: examples/%.c $(wildcard examples/*.h) $(O)/libnetpath.so
	@mkdir -p $(@D)
	$(call show,CC,$<)$(CC) -Inetpath/include $(NP_CFLAGS) $(LDFLAGS) -o $@ $< \
		-L$(O) -lnetpath -Wl,-rpath,'$$ORIGIN/..'

-include $(shell find $(O)/obj -name '*.d' 2>/dev/null)
