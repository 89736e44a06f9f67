/* Terminals: one made here, or one of the host's that the runtime has handed to this process. */
#include "init.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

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

/* The terminal starts raw, and is the line to the recorder until the command takes it over:
 * this process sends its pid, gets its request, and sends one more frame when it lets go. */
_Noreturn void run_on_host_terminal(void)
{
	struct frame_header header;
	struct termios modes;
	int32_t pid = getpid();
	become_init_user();
	line_fd = 0;
	line_send(FRAME_SPAWNED, 0, &pid, sizeof pid);
	struct spawn_request *request = (struct spawn_request *)line_receive(&header);
	if (header.length < sizeof *request || tcgetattr(0, &modes))
		_exit(125);
	modes.c_iflag |= ICRNL | IXON | IUTF8;
	modes.c_lflag |= ICANON | ECHO | ISIG | IEXTEN;
	tcsetattr(0, TCSANOW, &modes);
	line_send(FRAME_GO, 0, NULL, 0);
	modes.c_oflag |= OPOST;
	tcsetattr(0, TCSANOW, &modes);
	run_command(request, (char *)(request + 1));
}
