/* Hooks, cells and children, and the choice among all verbs. */
#include "tools.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "../init/intake.h"

#define MAX_HOOK_BYTES (8 * 1024 * 1024)
#define HOOK_SECONDS 2
#define KERNEL_SOCKET "\0sandtrail-kernel" /* as in sandtrail_probes/kernel.py */

int write_all(int fd, const char *bytes, size_t length)
{
	for (ssize_t done; length; bytes += done, length -= done)
		if ((done = write(fd, bytes, length)) < 0)
			return -1;
	return 0;
}

static void give_up(int number)
{
	(void)number;
	_exit(0);
}

/* Returns the connection, or -1. */
static int post(const char *route, const char *body, size_t length)
{
	struct sockaddr_in intake = { AF_INET, htons(INTAKE_PORT), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(fd, (struct sockaddr *)&intake, sizeof intake) ||
	    dprintf(fd, "POST /%s?pid=%d HTTP/1.1\r\nHost: sandtrail\r\nContent-Length: %zu\r\n\r\n",
		    route, getpid(), length) < 0 ||
	    write_all(fd, body, length))
		return -1;
	return fd;
}

/* Whatever happens, it exits 0 and prints nothing to stdout: an agent would obey either. */
static int hook(void)
{
	static char body[MAX_HOOK_BYTES];
	signal(SIGALRM, give_up);
	signal(SIGPIPE, give_up);
	alarm(HOOK_SECONDS);
	size_t length = fread(body, 1, sizeof body, stdin);

	int fd = post("hook", body, length);
	char answer[512] = "";
	/* Waiting for the answer puts this hook before the tool's first event. */
	if (fd < 0 || read(fd, answer, sizeof answer - 1) < 0 || strncmp(answer, "HTTP/1.1 2", 10))
		fputs("sandtrail: this hook was not recorded; is its input a hook's JSON?\n", stderr);
	return 0;
}

static int kernel;

static void interrupt_cell(int number)
{
	(void)number;
	shutdown(kernel, SHUT_WR);
}

/* Lends its four streams to the kernel, which reads the code from the first. */
static int cell(void)
{
	struct sockaddr_un address = { AF_UNIX, KERNEL_SOCKET };
	char *end = stpncpy(address.sun_path + sizeof KERNEL_SOCKET - 1, getenv("SANDTRAIL_KERNEL") ?: "", 32);
	socklen_t size = end - (char *)&address;
	char *trace = getenv("TRACEPARENT") ?: "-", status;
	struct {
		struct cmsghdr header;
		int fds[4];
	} streams = { { CMSG_LEN(sizeof streams.fds), SOL_SOCKET, SCM_RIGHTS }, { 0, 1, 2, 3 } };
	struct msghdr request = { NULL, 0, &(struct iovec){ trace, strlen(trace) }, 1, &streams,
				  sizeof streams, 0 };

	kernel = socket(AF_UNIX, SOCK_STREAM, 0);
	signal(SIGINT, interrupt_cell);
	if (!connect(kernel, (struct sockaddr *)&address, size) &&
	    sendmsg(kernel, &request, MSG_NOSIGNAL) > 0 && read(kernel, &status, 1) == 1)
		return status;
	return 2;
}

static bool read_all(int fd, char *bytes, size_t length)
{
	for (ssize_t done; length; bytes += done, length -= done)
		if ((done = read(fd, bytes, length)) <= 0)
			return false;
	return true;
}

bool read_frame(int fd, struct frame *frame)
{
	return read_all(fd, (char *)frame, HEADER_BYTES) && frame->length <= sizeof frame->payload &&
	       read_all(fd, frame->payload, frame->length);
}

/* The recorder reads the words, and relays the child's streams. A reply's subject is the status. */
static int child(int argc, char **argv)
{
	static struct frame frame;
	char *end = argv[argc - 1] + strlen(argv[argc - 1]) + 1;
	int fd = post("child", argv[1], end - argv[1]);
	for (struct pollfd slots[] = { { fd, POLLIN, 0 }, { -1, POLLIN, 0 } }; fd >= 0 && poll(slots, 2, -1) > 0;) {
		if (slots[1].revents) {
			ssize_t length = read(0, frame.payload, sizeof frame.payload);
			frame.type = length > 0 ? DATA : CLOSE;
			frame.subject = 0;
			frame.length = length > 0 ? length : 0;
			slots[1].fd = -1;
			write_all(fd, (char *)&frame, HEADER_BYTES + frame.length);
			continue;
		}
		if (!read_frame(fd, &frame))
			break;
		if (frame.type == REPLY)
			return frame.subject;
		if (frame.type == ACK)
			slots[1].fd = 0;
		else if (frame.type == DATA)
			write_all(frame.subject, frame.payload, frame.length);
	}
	fputs("sandtrail: no child could be asked for; was this sandbox started with --no-intake?\n", stderr);
	return 125;
}

int main(int argc, char **argv)
{
	if (argc >= 2 && !strcmp(argv[1], "hook"))
		return hook();
	if (argc == 2 && !strcmp(argv[1], "cell"))
		return cell();
	if (argc == 3 && !strcmp(argv[1], "port"))
		return forward(atoi(argv[2]));
	int status = argc >= 3 ? file_operation(argv[1], argc - 2, argv + 2) : NO_SUCH_VERB;
	if (status != NO_SUCH_VERB)
		return status;
	const char *verbs[] = { "run", "create", "exec", "stop", NULL };
	for (const char **verb = verbs; argc >= 2 && *verb; verb++)
		if (!strcmp(argv[1], *verb))
			return child(argc, argv);
	fputs("Inside a sandbox, there is `sandtrail hook`, with a hook's JSON on stdin, and for child\n"
	      "sandboxes `sandtrail run`, `create`, `exec` and `stop`.\n", stderr);
	return 2;
}
