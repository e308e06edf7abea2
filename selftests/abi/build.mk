# SPDX-License-Identifier: MIT
# The recorded ABI, which Documentation/testing.rst explains.

ABI_ARGUMENTS = selftests/abi $(O)/$(SONAME) netpath/include kmod/uapi

.PHONY: abi-deps lint-abi record-abi

abi-deps:
	@$(INSTALL_PACKAGES) $(BUILD_PACKAGES) abigail-tools python3

# The tests use these objects too, and would not compile them again.
abi_library = $(MAKE) -s EXTRA_CFLAGS=-Werror $(O)/$(SONAME)

# Other linters need the generated headers too, so this make builds them, not the inner one.
lint-abi: abi-deps $(GENERATED)
	@+$(abi_library)
	$(call show,LINT,abi)selftests/abi/abi.py check $(ABI_ARGUMENTS) && selftests/abi/verdicts

record-abi: abi-deps $(GENERATED)
	@+$(abi_library)
	$(call show,GEN,abi)selftests/abi/abi.py record $(ABI_ARGUMENTS)
