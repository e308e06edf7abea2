// SPDX-License-Identifier: MIT
/*
 * Which NIXL has loaded us. No symbol or soname tells, and not every user is a Python package.
 * But one of its libraries logs the release, which follows that line's label among its constants.
 */
#include <cstring>
#include <link.h>

#include "nixl/log.h"
#include "nixl/release.h"

namespace netpath
{

static constexpr char LABEL[] = "NIXL version: ";

using Segments = std::vector<std::string_view>;

static int add_constants(dl_phdr_info *library, size_t, void *segments)
{
	if (!std::string_view(basename(library->dlpi_name)).starts_with("libnixl"))
		return 0;
	for (const ElfW(Phdr) *at = library->dlpi_phdr;
	     at < library->dlpi_phdr + library->dlpi_phnum; at++)
		if (at->p_type == PT_LOAD && (at->p_flags & (PF_R | PF_W)) == PF_R)
			static_cast<Segments *>(segments)->emplace_back(
				reinterpret_cast<const char *>(library->dlpi_addr + at->p_vaddr),
				at->p_filesz);
	return 0;
}

[[noreturn]] static void refuse(const std::string &what)
{
	throw Failure{ -EOPNOTSUPP,
		       what + ", and its plug-in interface may differ; install NIXL " NIXL_RELEASES
			      ", or a netpath that knows this one" };
}

void check_nixl_release()
{
	bool found = false;
	Segments segments;

	dl_iterate_phdr(add_constants, &segments);
	for (std::string_view text : segments) {
		size_t label = text.find(std::string_view(LABEL, sizeof(LABEL)));

		if (label == text.npos)
			continue;
		text.remove_prefix(label + sizeof(LABEL));
		text = text.substr(0, text.find('\0'));
		if (!strstr(" " NIXL_RELEASES " ", (' ' + std::string(text) + ' ').c_str()))
			refuse("NIXL " + in_quotes(text) + " is unknown to this netpath");
		found = true;
	}
	if (!found)
		refuse("this NIXL does not tell its release");
}

} /* namespace netpath */
