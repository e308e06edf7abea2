// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"[OPTION...] FILE|DIR ADDR",
	NULL,
};

static const struct usage_group groups[] = {
	{ TRANSFER_OPTIONS },
	{},
};

static const struct usage_text sections[] = {
	{ "Example",
	  "With the same `NETPATH_SECRET` on both hosts, run the first command as root on the "
	  "receiver, and the second on the sender:\n"
	  " netpath recv --listen 192.0.2.2:7000 --path devmem copy.bin\n"
	  " netpath send --path devmem data.bin 192.0.2.2:7000\n"
	  "The data streams through a 16 MiB window in each end's memory device, so its size "
	  "does not matter. Progress shows only on a terminal.\n"
	  "For RDMA, give both ends `--path rdma`. Each needs `/dev/dmaplane`, the "
	  "`dmaplane_rdma` module and a RoCE device on its interface, which `netpath doctor` "
	  "checks. Without RDMA hardware, root can add a Soft-RoCE device:\n"
	  " rdma link add rxe0 type rxe netdev eth0" },
	{ "Sending a file",
	  "What arrives is the file as it stood at one moment. If it is rewritten, shrinks, "
	  "grows or gets a new mtime while it is read, both ends fail with `ESTALE`. A file that "
	  "is renamed, replaced by another, or given a new link or mode arrives whole. To send a "
	  "log that still grows, use a pipe:\n"
	  " cat app.log | netpath send - 192.0.2.2:7000\n"
	  "Where timestamps cannot rule a change out, the file is read a second time and "
	  "compared. That is so for a file whose inode changed during the transfer or in the "
	  "three seconds before, for one of at most 256 KiB, for tmpfs and overlays, and for "
	  "block devices. Pipes, other devices and the files of `/proc` and `/sys` are read "
	  "once, to their end. `netpath store put` reads its file in the same way." },
	{ "Sending a directory",
	  "The files go as one stream, with no round trip for each. Symbolic links are followed, "
	  "so a Hugging Face snapshot arrives as plain files.\n"
	  "The directory is listed before the connection is made. A loop, a link to nothing, a "
	  "socket, a pipe, a device and anything unreadable are refused by name. Both ends also "
	  "refuse more than 2,000,000 files and directories, more than 64 levels, a name of more "
	  "than 255 bytes and a path of more than 4,095.\n"
	  "The rule for a file holds for each file, and one that is gone or has another size "
	  "than it was listed with fails both ends too. The directory as a whole is no snapshot: "
	  "a file that appears after the listing is left out, and one that changes after it was "
	  "read arrives as it was." },
	{},
};

const struct command_usage send_usage = {
	.name = "send",
	.summary = "send a file or a directory to 'netpath recv'",
	.forms = forms,
	.about = "Sends FILE, standard input if FILE is `-`, or all the contents of DIR. It "
		 "succeeds once the receiver has saved them, and both ends fail if a file "
		 "changes while it is read. Sending needs no privileges.",
	.groups = groups,
	.sections = sections,
	.operands = ANY_FILE,
	.see_also = "netpath-recv(1)",
};
