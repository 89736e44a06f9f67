/* Terminals. gVisor's send no SIGWINCH, and its signal keys are missing (2022) or fire even in raw
 * mode (2024). Only a member of a session may ask for its foreground group, so each terminal gets
 * a relay process inside the session, which passes on the signals that the init names. */
#include "init.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static const struct {
	int key, signal;
} signal_keys[] = { { VINTR, SIGINT }, { VQUIT, SIGQUIT }, { VSUSP, SIGTSTP } };

void terminal_resize(int master, uint32_t window)
{
	ioctl(master, TIOCSWINSZ, &(struct winsize){ .ws_row = window >> 16, .ws_col = window });
}

int terminal_open(uint32_t window, int *replica)
{
	char name[64];
	int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (master < 0)
		return -1;
	if (unlockpt(master) || ptsname_r(master, name, sizeof name) ||
	    (*replica = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) {
		close(master);
		return -1;
	}
	terminal_resize(master, window);
	return master;
}

static _Noreturn void relay_signals(int replica, int relay_fd)
{
	setpgid(0, 0);
	dup2(replica, 0);
	close_all_but(relay_fd);
	unsigned char number;
	while (read(relay_fd, &number, 1) == 1) {
		pid_t foreground = tcgetpgrp(0);
		if (foreground > 1)
			kill(-foreground, number);
	}
	_exit(0);
}

/* Called by a new session's leader, before it gives up its privileges. */
void terminal_adopt(int replica, int relay_fd)
{
	ioctl(replica, TIOCSCTTY, 0);
	/* Forked twice, so that the command has no child it does not know of. */
	pid_t middle = fork();
	if (middle == 0) {
		if (fork() == 0)
			relay_signals(replica, relay_fd);
		_exit(0);
	}
	if (middle > 0)
		waitpid(middle, NULL, 0);
}

static int signal_key_index(const struct termios *modes, char typed)
{
	for (int i = 0; i < 3; i++)
		if (typed && modes->c_cc[signal_keys[i].key] == (cc_t)typed)
			return i;
	return -1;
}

/* Writes either the text before the first signal key, or that key alone. */
ssize_t terminal_write(int master, int relay_fd, const char *data, size_t length)
{
	struct termios modes;
	if (tcgetattr(master, &modes))
		return write(master, data, length);
	size_t plain = 0;
	while (plain < length && signal_key_index(&modes, data[plain]) < 0)
		plain++;
	if (plain)
		return write(master, data, plain);

	int index = signal_key_index(&modes, *data);
	if (modes.c_lflag & ISIG)
		return write(relay_fd, &(char){ signal_keys[index].signal }, 1);

	struct termios without_key = modes;
	without_key.c_cc[signal_keys[index].key] = _POSIX_VDISABLE;
	tcsetattr(master, TCSANOW, &without_key);
	ssize_t done = write(master, data, 1);
	/* The program may have answered the key by changing its modes: restore the key alone. */
	if (!tcgetattr(master, &modes)) {
		modes.c_cc[signal_keys[index].key] = *data;
		tcsetattr(master, TCSANOW, &modes);
	}
	return done;
}
