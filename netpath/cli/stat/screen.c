// SPDX-License-Identifier: MIT
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/stat/screen.h"

#define ENTER	    "\033[?1049h\033[?25l" /* the alternate screen, without a cursor */
#define LEAVE	    "\033[?25h\033[?1049l"
#define HOME	    "\033[H"
#define ERASE_LINE  "\033[K"
#define ERASE_BELOW "\033[J"

static volatile sig_atomic_t suspend_asked;

static void on_signal(int signal)
{
	suspend_asked |= signal == SIGTSTP;
}

static void take_over(struct screen *screen)
{
	struct termios keys;

	/* In the background, touching the keyboard would stop this process. */
	screen->reads_keys = tcgetpgrp(STDIN_FILENO) == getpgrp() &&
			     !tcgetattr(STDIN_FILENO, &screen->found);
	if (screen->reads_keys) {
		keys = screen->found;
		keys.c_lflag &= ~(ICANON | ECHO);
		keys.c_cc[VQUIT] = _POSIX_VDISABLE;
		keys.c_cc[VMIN] = 1;
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	}
	fputs(ENTER, stdout);
}

bool screen_open(struct screen *screen)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };

	*screen = (struct screen){};
	if (!isatty(STDOUT_FILENO) || !strcmp(getenv("TERM") ?: "", "dumb"))
		return false;
	sigaction(SIGWINCH, &action, NULL);
	sigaction(SIGTSTP, &action, NULL);
	take_over(screen);
	return true;
}

void screen_close(struct screen *screen)
{
	fputs(LEAVE, stdout);
	fflush(stdout);
	if (screen->reads_keys)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &screen->found);
}

void screen_measure(struct screen *screen)
{
	struct winsize size = {};

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	screen->width = size.ws_col ?: 80;
	screen->height = size.ws_row ?: 24;
}

void screen_show(const struct screen *screen, const char *text)
{
	fputs(HOME, stdout);
	for (size_t row = 0; *text && row < screen->height; row++) {
		size_t length = strcspn(text, "\n");

		/* The last column stays free: erasing from there would take its character too. */
		printf("%s%.*s" ERASE_LINE, row ? "\n" : "",
		       (int)min_u64(length, screen->width - 1), text);
		text += length + !!text[length];
	}
	fputs(ERASE_BELOW, stdout);
}

bool screen_wait(struct screen *screen, u64 deadline)
{
	struct pollfd keys = { screen->reads_keys ? STDIN_FILENO : -1, POLLIN };
	struct timespec left = np_timespec(deadline - min_u64(deadline, np_now()));
	char key = 0;

	if (!suspend_asked && ppoll(&keys, 1, &left, NULL) > 0 && read(STDIN_FILENO, &key, 1) != 1)
		return true;
	if (suspend_asked) {
		suspend_asked = false;
		screen_close(screen);
		raise(SIGSTOP);
		take_over(screen);
	}
	return key == 'q';
}
