# SPDX-License-Identifier: MIT
# libnetpath and the netpath command. Output goes to $(O).

VERSION := 0.1.0
SONAME := libnetpath.so.$(firstword $(subst ., ,$(VERSION)))
LIBRARIES := libmnl liburing numa libsodium zlib libbpf lmdb libxxhash
# Only the command links these.
CLI_LIBRARIES := libmicrohttpd
BUILD_PACKAGES := gcc g++ libc6-dev pkgconf libmnl-dev liburing-dev libnuma-dev libsodium-dev \
		  zlib1g-dev libbpf-dev liblmdb-dev libxxhash-dev libmicrohttpd-dev clang bpftool

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wundef -Wvla -Wmissing-prototypes -Wstrict-prototypes \
	    -Wno-unused-parameter -Wno-missing-field-initializers
NP_CPPFLAGS = -D_GNU_SOURCE -DNP_VERSION='"$(VERSION)"' -Inetpath -Inetpath/include -Ikmod/uapi \
	      -iquote . -isystem build/bpf -isystem build/cuda $(LIBRARY_CFLAGS) $(CPPFLAGS)
# As in the kernel: with strict aliasing, GCC 12 turns a loop that empties a list into an endless one.
NP_CFLAGS = -std=gnu11 -pthread -fPIC -fvisibility=hidden -fno-strict-aliasing $(WARNINGS) \
	    $(CFLAGS) $(EXTRA_CFLAGS)
# Looked up on first use, since the same run of make may be installing them.
LIBRARY_CFLAGS = $(eval LIBRARY_CFLAGS := $(shell pkg-config --cflags $(LIBRARIES)))$(LIBRARY_CFLAGS)
NP_LDLIBS = $(shell pkg-config --libs $(LIBRARIES)) -ldl $(LDLIBS)
LINK = $(CC) $(NP_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(NP_LDLIBS)

objects = $(patsubst %.c,$(O)/obj/%.o,$(1))
LIB_LAYERS := base memory nic session path core disk rpc store checkpoint broadcast directory
sources_in = $(wildcard $(foreach layer,$(1),netpath/$(layer)/*.c netpath/$(layer)/*/*.c))
LIB_SOURCES := $(call sources_in,$(LIB_LAYERS))
CLI_SOURCES := $(call sources_in,agent cli)
EXAMPLES := $(patsubst %.c,$(O)/%,$(wildcard examples/*.c))
# Generated headers, which are made natively also for the guest.
EMBEDDED := $(SKELETONS) $(EMBEDDED_PTX) $(EMBEDDED_SOURCE)

.PHONY: have-libraries have-cli-libraries
all: $(O)/netpath $(O)/libnetpath.a $(O)/libnetpath.so $(EXAMPLES)

have-libraries:
	@pkg-config --exists $(LIBRARIES) 2>/dev/null $(if $(NETPATH_IN_GUEST),,&& $(BPF_TOOLS_EXIST)) || { \
		echo "netpath needs a C compiler, clang, bpftool, pkg-config and $(LIBRARIES)."; \
		echo "On Debian, 'make deps' installs them."; false; } >&2

have-cli-libraries:
	@pkg-config --exists $(CLI_LIBRARIES) 2>/dev/null || { \
		echo "The netpath command needs $(CLI_LIBRARIES). On Debian, 'make deps' installs it."; \
		false; } >&2

$(O)/obj/netpath/cli/store/http.o: | have-cli-libraries
$(O)/obj/netpath/cli/store/http.o: private NP_CFLAGS += $(shell pkg-config --cflags $(CLI_LIBRARIES))

$(O)/obj/%.o: %.c netpath/build.mk | have-libraries $(EMBEDDED)
	@mkdir -p $(@D)
	$(call show,CC,$<)$(CC) $(NP_CPPFLAGS) $(NP_CFLAGS) -MD -MP -c -o $@ $<

$(O)/libnetpath.a: $(call objects,$(LIB_SOURCES))
	$(call show,AR,$@)rm -f $@ && $(AR) rcs $@ $^

$(O)/$(SONAME): $(call objects,$(LIB_SOURCES)) netpath/libnetpath.map
	$(call show,LD,$@)$(LINK) -shared -Wl,-soname,$(SONAME),-z,defs \
		-Wl,--version-script=netpath/libnetpath.map,--no-undefined-version

$(O)/libnetpath.so: $(O)/$(SONAME)
	@ln -sf $(SONAME) $@

$(O)/netpath: $(call objects,$(CLI_SOURCES)) $(O)/libnetpath.a
	$(call show,LD,$@)$(LINK) $$(pkg-config --libs $(CLI_LIBRARIES))

# Examples see only what users do: the public header and the shared library.
$(O)/examples/%: examples/%.c $(wildcard examples/*.h) $(O)/libnetpath.so
	@mkdir -p $(@D)
	$(call show,CC,$<)$(CC) -Inetpath/include $(NP_CFLAGS) $(LDFLAGS) -o $@ $< \
		-L$(O) -lnetpath -Wl,-rpath,'$$ORIGIN/..'

-include $(shell find $(O)/obj -name '*.d' 2>/dev/null)
