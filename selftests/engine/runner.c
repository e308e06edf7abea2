// SPDX-License-Identifier: MIT
/* Running the cases, each in a process group of its own, with KTAP output. */
#include <regex.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "kselftest.h"
#include "rig.h"

static const struct variant variants[] = {
#ifdef IN_VM
	{ "devmem", NETPATH_PATH_DEVMEM, "bar", .in_place = true, .every_case = true },
	{ "devmem on epoll", NETPATH_PATH_DEVMEM, "dmaplane", NETPATH_CTX_NO_IO_URING,
	  .in_place = true, .workers = 2 },
	{ "tcp from a BAR", NETPATH_PATH_TCP, "bar" },
	{ "rdma", NETPATH_PATH_RDMA, "dmaplane", .in_place = true, .every_case = true },
	{ "rdma from a BAR, on epoll", NETPATH_PATH_RDMA, "bar", NETPATH_CTX_NO_IO_URING,
	  .workers = 2 },
	{ "devmem from a GPU", NETPATH_PATH_DEVMEM, "cuda", .in_place = true },
	{ "rdma from a GPU", NETPATH_PATH_RDMA, "cuda" },
	{ "devmem from a GPU, resident", NETPATH_PATH_DEVMEM, "cuda", .in_place = true,
	  .resident = true },
#else
	{ "tcp", NETPATH_PATH_TCP, "host", .every_case = true },
	{ "tcp on epoll", NETPATH_PATH_TCP, "host", NETPATH_CTX_NO_IO_URING },
	/* Cases overlap their destinations on purpose, which TSan would see in recvmsg() on epoll. */
	{ "tcp with 3 workers", NETPATH_PATH_TCP, "host", .workers = 3 },
	{ "tcp from a GPU", NETPATH_PATH_TCP, "cuda", .every_case = true, .workers = 2 },
	{ "tcp from a GPU, resident", NETPATH_PATH_TCP, "cuda", .every_case = true, .workers = 2,
	  .resident = true },
#endif
};

const struct variant *variant;
u32 rig_workers;
__thread struct netpath_error rig_error;

void rig_fail(const char *file, int line, const char *format, ...)
{
	va_list args;

	printf("# %s:%d: ", file, line);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	fflush(stdout);
	_exit(KSFT_FAIL);
}

void rig_check_eq(const char *file, int line, const char *what, long long actual,
		  long long expected)
{
	if (actual != expected)
		rig_fail(file, line, "%s is %lld, expected %lld", what, actual, expected);
}

static bool passes(const struct test_case *test)
{
	int status = -1;
	pid_t pid;

	fflush(stdout);
	pid = fork();
	if (!pid) {
		setpgid(0, 0);
		alarm(CASE_SECONDS);
		test->run();
		/* Not _exit(), so that LeakSanitizer runs. */
		exit(KSFT_PASS);
	}
	if (pid < 0 || waitpid(pid, &status, 0) != pid)
		return false;
	kill(-pid, SIGKILL);
	if (WIFSIGNALED(status))
		ksft_print_msg("ended by %s\n", strsignal(WTERMSIG(status)));
	return !status;
}

static const char *title(const struct test_case *test)
{
	static char text[256];

	snprintf(text, sizeof(text), "%s (%s)", test->name, variant->name);
	return text;
}

static bool runs_long(void)
{
	return *(getenv("NETPATH_LONG") ?: "");
}

static bool in_scope(struct scope scope)
{
	bool on_gpu = !strcmp(variant->memory, "cuda");

#ifdef IN_VM
	/* CI has time for this variant only in its own suite. */
	if (scope.gpu && scope.path == NETPATH_PATH_RDMA)
		return on_gpu && variant->path == NETPATH_PATH_RDMA;
	if (on_gpu && variant->path == NETPATH_PATH_RDMA && (scope.gpu || !runs_long()))
		return false;
	if (scope.slow_in_vm && !runs_long())
		return variant->every_case;
	if (variant->resident && !scope.gpu && !runs_long())
		return false;
#endif
	if (scope.once)
		return variant == variants;
	if (scope.gpu)
		return on_gpu;
	/* A path's own suites look inside dmaplane's buffers. */
	return !scope.path || (scope.path == variant->path && !on_gpu);
}

/* Whether the regex in @variable matches its title, or @otherwise if there is none. */
static bool named_by(const char *variable, const struct test_case *test, bool otherwise)
{
	const char *pattern = getenv(variable);
	regex_t regex;
	bool matches;

	if (!pattern || !*pattern)
		return otherwise;
	if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB))
		ksft_exit_fail_msg("%s is not a regular expression\n", variable);
	matches = !regexec(&regex, title(test), 0, NULL, 0);
	regfree(&regex);
	return matches;
}

static bool selected(struct scope scope, const struct test_case *test)
{
	if (!in_scope(scope) || (test->costly && !variant->every_case))
		return false;
	if (test->costly && variant->resident && !scope.gpu && !runs_long())
		return false;
	return named_by("NETPATH_CASES", test, true) && !named_by("NETPATH_LEFT_OUT", test, false);
}

static void run_script(const char *command)
{
	fflush(stdout);
	if (system(command)) /* NOLINT(cert-env33-c): the tests' own script */
		ksft_exit_fail_msg("'%s' failed\n", command);
}

/* Soft-RoCE changes the MTU, so it is there only for the cases that need it. */
static void provide_rdma(bool needed)
{
	static bool ours;

	if (needed && access("/sys/class/infiniband/rxe_a", F_OK)) {
		run_script("selftests/vm/rdma-setup");
		ours = true;
	} else if (!needed && ours) {
		run_script("selftests/vm/rdma-setup off");
		ours = false;
	}
}

int rig_main(struct scope scope, const struct test_case *cases, size_t count)
{
	const struct variant *end = variants + ARRAY_SIZE(variants);
	struct rlimit files;
	int planned = 0;

	/* Whether this machine has it must not matter. */
	setenv("NETPATH_NVRTC", "", 1);
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);

	for (variant = variants; variant < end; variant++)
		for (size_t i = 0; i < count; i++)
			planned += selected(scope, &cases[i]);
	ksft_print_header();
	ksft_set_plan(planned);
	for (variant = variants; variant < end; variant++) {
		for (size_t i = 0; i < count; i++) {
			if (!selected(scope, &cases[i]))
				continue;
			rig_workers = scope.path || scope.gpu || scope.once ? 0 : variant->workers;
			setenv("NETPATH_CUDA_EXECUTOR", variant->resident ? "1" : "0", 1);
			provide_rdma(variant->path == NETPATH_PATH_RDMA);
			ksft_test_result(passes(&cases[i]), "%s\n", title(&cases[i]));
		}
	}
	provide_rdma(false);
	ksft_finished();
}
