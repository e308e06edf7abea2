// SPDX-License-Identifier: MIT
#include "cli/usage/usage.h"

static const char *const forms[] = {
	"--listen ADDR [OPTION...] FILE|DIR",
	NULL,
};

static const struct usage_option options[] = {
	{ OPTION_LISTEN, "--listen", "ADDR", "Where to wait for the sender." },
	{},
};

static const struct usage_group groups[] = {
	{ "Options", options },
	{ TRANSFER_OPTIONS },
	{},
};

static const struct usage_text sections[] = {
	{ "Privileges",
	  "Receiving with devmem needs `CAP_NET_ADMIN` or `netpath agent`. It can restart a NIC "
	  "that was handed to netpath (see `netpath setup`), and leaves the NIC as it was found." },
	{ "Receiving a file",
	  "A file ends up as `cp` would leave it, and a failed transfer leaves it as it was. "
	  "`netpath store get` and `netpath checkpoint restore` write in the same way. What "
	  "happens depends on what FILE is:\n"
	  "A new file\tIt gets the mode and ACL of any new file there.\n"
	  "A regular file\tIt is replaced in one step, and keeps its owner, group, mode, ACL and "
	  "extended attributes. One that is not writable is refused.\n"
	  "A file that a new one cannot stand in for\tThat is one with several hard links, a "
	  "mount point, one whose owner or attributes the user cannot give, or one in a "
	  "directory that the user cannot write to. It is overwritten once all data has arrived "
	  "and its space is reserved. Only SIGKILL, a crash or a disk error during that copy can "
	  "leave a mix.\n"
	  "A symbolic link\tIt is followed. A link to nothing is refused.\n"
	  "`-`, `/dev/stdout` or `/dev/fd/N`\tThe descriptor is written as the data comes, so "
	  "`>>` appends. A failure takes back what was appended to a file, unless others "
	  "appended too. When the data goes to standard output, the report goes to standard "
	  "error and `--json` is refused.\n"
	  "A pipe or a device\tIt is written as the data comes. A block device that is too small "
	  "for the file is refused first.\n"
	  "Until it is complete, the data waits in a temporary file that no other user can open. "
	  "That is in the destination's directory if possible, and otherwise in `$TMPDIR` or "
	  "`/var/tmp`." },
	{ "Receiving a directory",
	  "DIR becomes a copy of the contents of the sender's directory, as with `cp -rLT`. A "
	  "trailing slash makes no difference. Subdirectories, empty ones, dot files and names "
	  "of any bytes arrive. Permission bits are kept under the receiver's umask, and the "
	  "owner may always read and write. Set-ID and sticky bits, owners, times, extended "
	  "attributes, holes and hard links are not kept.\n"
	  "Nothing in DIR changes until every file is on disk, so the old files and the new ones "
	  "need room at the same time. A new DIR then appears in one step. An existing one takes "
	  "a rename for each file, and if one fails, those before it are undone. Only SIGKILL, a "
	  "crash or a disk error during the renames can leave a mix of old and new files, each "
	  "of them whole.\n"
	  "Names that the sender lacks stay. An arriving file replaces a file or a symbolic link "
	  "of its name; other hard links keep the old content, and a link's target is left "
	  "alone. An existing directory keeps its mode and gets the contents. Any other clash is "
	  "refused before data moves, and so is a mount point, or a file or directory that would "
	  "change but is not writable. Both ends also fail if the files exceed the free space, "
	  "if a directory is sent to a file, a pipe or `-`, and if one file is sent to a "
	  "directory.\n"
	  "The data waits in a folder `.netpath-*` that no other user can enter. It lies beside "
	  "DIR, or inside it if DIR is a mount point or its parent is not writable. A second "
	  "process removes the folder, even if the receiver is killed. The receiver flushes with "
	  "`syncfs()`, which also waits for what others have written to that file system.\n"
	  "No name from the sender leads out of DIR. The receiver refuses a name that is empty, "
	  "is `.` or `..`, holds `/` or NUL, or comes twice. It creates no link, and follows "
	  "none below DIR. Messages show a name's bytes beyond printable ASCII as `\\xNN`." },
	{},
};

const struct command_usage recv_usage = {
	.name = "recv",
	.summary = "receive a file or a directory from 'netpath send'",
	.forms = forms,
	.about = "Waits for one sender. FILE appears, or is replaced, only once it is complete "
		 "and on disk; `-` is standard output. DIR, which may be new, gets the contents "
		 "of the sender's directory once all have arrived.",
	.groups = groups,
	.sections = sections,
	.operands = ANY_FILE,
	.environment = "`TMPDIR`\tWhere the data waits if the directory of FILE is not writable. "
		       "The default is `/var/tmp`.",
	.see_also = "netpath-send(1) netpath-doctor(1) netpath-setup(1) netpath-agent(1)",
};
