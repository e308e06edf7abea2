# SPDX-License-Identifier: MIT
# The manual, as HTML.

DOCS_REQUIREMENTS := Documentation/requirements.txt
DOCS_VENV = $(call venv,$(DOCS_REQUIREMENTS))

.PHONY: docs

# From scratch each time, since a page can break a link in one that has not changed.
docs:
	@$(INSTALL_PACKAGES) python3-venv gcc libc6-dev
	@$(MAKE) -s $(COMMAND_REFERENCE)
	@netpath/python/make-venv $(DOCS_REQUIREMENTS) "$(DOCS_VENV)"
	@rm -rf build/docs
	$(call show,DOCS,build/docs/html/index.html)timeout 300 "$(DOCS_VENV)/bin/sphinx-build" \
		-M html Documentation build/docs -q -W -D command_usage_dir=$(USAGE_DIR)
