# SPDX-License-Identifier: MIT
# Installing, and the Debian packages.

include netpath/cli/build.mk

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share

PACKAGING := netpath/packaging
PUBLIC_HEADERS := $(wildcard netpath/include/*.h)
MAN_PAGES = $(COMMAND_MAN_PAGES) Documentation/man/libnetpath.3
dkms_tree = $(DESTDIR)$(PREFIX)/src/$(1)-$(VERSION)
DEB_PACKAGES := $(BUILD_PACKAGES) build-essential debhelper dh-dkms
SOVERSION := $(subst libnetpath.so.,,$(SONAME))

# fill_in TEMPLATE, FILE. Paths under the prefix stay relative, so that pkg-config can move them.
fill_in = umask 022 && mkdir -p "$$(dirname "$(2)")" && sed -e 's|@VERSION@|$(VERSION)|g' \
	-e 's|@SOVERSION@|$(SOVERSION)|g' -e 's|@LIBRARIES@|$(LIBRARIES)|' -e 's|@PREFIX@|$(PREFIX)|' \
	-e 's|@LIBDIR@|$(patsubst $(PREFIX)/%,$${prefix}/%,$(LIBDIR))|' \
	-e 's|@INCLUDEDIR@|$(patsubst $(PREFIX)/%,$${prefix}/%,$(INCLUDEDIR))|' \
	$(1) >"$(2)" && chmod 644 "$(2)"

.PHONY: installable install install-dkms install-dkms-simnic deb

# The command and the tests use the library's inner symbols. Users' programs must not see them.
$(O)/public/libnetpath.a: $(call objects,$(LIB_SOURCES))
	@mkdir -p $(@D)
	$(call show,AR,$@)$(CC) -r -nostdlib -o $(@:.a=.o) $^ && $(OBJCOPY) --localize-hidden $(@:.a=.o) && \
		rm -f $@ && $(AR) rcs $@ $(@:.a=.o)

installable: $(O)/netpath $(O)/public/libnetpath.a $(O)/$(SONAME)

install: installable
	@case "$(PREFIX)" in /* | "") ;; *) echo "netpath: PREFIX goes into netpath.pc, so it" \
		"must be an absolute path; use DESTDIR for another root" >&2; exit 2 ;; esac
	$(call show,INST,"$(DESTDIR)$(PREFIX)")install -D -t "$(DESTDIR)$(BINDIR)" $(O)/netpath
	@install -D -m 644 -t "$(DESTDIR)$(LIBDIR)" $(O)/public/libnetpath.a
	@install $(O)/$(SONAME) "$(DESTDIR)$(LIBDIR)/libnetpath.so.$(VERSION)"
	@ln -sf libnetpath.so.$(VERSION) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	@ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libnetpath.so"
	@$(if $(WITH_NIXL),install -D -m 644 -t "$(DESTDIR)$(LIBDIR)/netpath" $(NIXL_PLUGIN))
	@install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" $(PUBLIC_HEADERS)
	@install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)/dmaplane" kmod/uapi/*.h
	@$(call fill_in,$(PACKAGING)/netpath.pc.in,$(DESTDIR)$(LIBDIR)/pkgconfig/netpath.pc)
	@for page in $(MAN_PAGES); do \
		install -D -m 644 -t "$(DESTDIR)$(DATADIR)/man/man$${page##*.}" $$page || exit; done
	@install -D -m 644 $(COMPLETION) \
		"$(DESTDIR)$(DATADIR)/bash-completion/completions/netpath"

# install_dkms PACKAGE, FOLDERS of kmod/, TEMPLATE
define install_dkms
$(call show,INST,"$(dkms_tree)")for file in \
	$$(cd kmod && find $(2) -name '*.[ch]' -o -name '*.mk' -o -name Kbuild); do \
	install -D -m 644 kmod/$$file "$(dkms_tree)/$$file" || exit; done
@$(call fill_in,$(PACKAGING)/$(3),$(dkms_tree)/dkms.conf)
endef

install-dkms:
	$(call install_dkms,netpath,dmaplane uapi,dkms.conf.in)

install-dkms-simnic:
	$(call install_dkms,netpath-simnic,simnic,dkms-simnic.conf.in)

# debhelper wants debian/ in its working directory, and puts the packages beside that.
deb:
	@$(INSTALL_PACKAGES) $(DEB_PACKAGES)
	@rm -rf build/deb/work build/deb/*.deb && mkdir -p build/deb/work
	@cp -r $(PACKAGING)/debian build/deb/work/
	@cd build/deb/work/debian && mv library.install libnetpath$(SOVERSION).install && \
		$(call fill_in,control.in,control) && $(call fill_in,changelog.in,changelog) && \
		sed -i "s/@DATE@/$$(date -R -d "@$${SOURCE_DATE_EPOCH:-$$(date +%s)}")/" changelog && \
		{ cat "$(CURDIR)/LICENSE" && printf "\nDebian has the GPL in %s.\n" \
			/usr/share/common-licenses/GPL-2; } >copyright
	$(call show,DEB,build/deb)cd build/deb/work && env -u MAKEFLAGS -u MAKELEVEL \
		dpkg-buildpackage --build=binary --no-sign --no-pre-clean >../log 2>&1 || \
		{ tail -n 40 ../log >&2; false; }
