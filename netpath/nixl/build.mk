# SPDX-License-Identifier: MIT
# The NIXL plug-in. It is the only C++, and is left out where no compiler has C++20.

NIXL_SOURCES := $(wildcard netpath/nixl/*.cpp)
NIXL_PLUGIN := $(O)/nixl/libplugin_NETPATH.so

CXXFLAGS ?= $(CFLAGS)
NP_CXXFLAGS = -std=gnu++20 -pthread -fPIC -fvisibility=hidden -Wall -Wextra -Wshadow=local -Wundef -Wvla \
	      -Wno-unused-parameter -Wno-missing-field-initializers $(CXXFLAGS) $(EXTRA_CFLAGS)

.PHONY: nixl-plugin
nixl-plugin: $(if $(WITH_NIXL),$(NIXL_PLUGIN))
all installable: nixl-plugin

$(O)/obj/%.o: %.cpp netpath/nixl/build.mk | $(GENERATED)
	@mkdir -p $(@D)
	$(call show,CXX,$<)$(CXX) $(NP_CPPFLAGS) $(NP_CXXFLAGS) -MD -MP -c -o $@ $<

# It holds the library, so that it is one file to link to. NIXL closes plug-ins that it has only
# asked for their parameters, but the library's fork handlers and resolvers must stay mapped.
$(NIXL_PLUGIN): $(NIXL_SOURCES:%.cpp=$(O)/obj/%.o) $(O)/libnetpath.a netpath/nixl/plugin.map
	@mkdir -p $(@D)
	$(call show,LD,$@)$(CXX) $(NP_CXXFLAGS) $(LDFLAGS) -shared -o $@ $(filter %.o %.a,$^) \
		-Wl,--version-script=netpath/nixl/plugin.map,-z,defs,-z,nodelete,--as-needed $(NP_LDLIBS)
