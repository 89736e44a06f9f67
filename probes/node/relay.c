/* Starts Node's kernel, and stands between it and `sandtrail cell`, because Node can neither
 * receive descriptors nor replace its own. Returns when the kernel is ready, and leaves it running.
 * Usage: relay PROGRAM [ARGUMENT]... */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KERNEL_SOCKET "\0sandtrail-kernel" /* as in sandtrail_probes/kernel.py */
#define INTERRUPT_MS 500

/* The kernel's descriptors, as in kernel.cjs. The first four match those that a cell lends. */
enum { CODE, OUT, ERR, RESULTS, CELLS, INTERRUPTS, ENDS };
static int ours[ENDS], null;
static struct {
	uint32_t length;
	char bytes[64 * 1024];
} chunk;

static void write_all(int fd, const void *bytes, size_t length)
{
	for (ssize_t done; length && (done = write(fd, bytes, length)) > 0; length -= done)
		bytes = (const char *)bytes + done;
}

/* Only what is there now: a child of the kernel may never stop writing. */
static void pass_on(const int *sinks)
{
	for (int stream = OUT; stream <= RESULTS; stream++) {
		int left = 0;
		ioctl(ours[stream], FIONREAD, &left);
		for (ssize_t length; left > 0; left -= length) {
			if ((length = read(ours[stream], chunk.bytes, sizeof chunk.bytes)) <= 0)
				break;
			write_all(sinks[stream], chunk.bytes, length);
		}
	}
}

/* Passes output on until the kernel or `other` has something to say. Returns the kernel's byte,
 * -1 for `other` or the timeout, and -2 if the kernel has ended. */
static int relay(const int *sinks, int other, int timeout_ms)
{
	struct pollfd slots[] = { { ours[CELLS], POLLIN, 0 }, { other, POLLIN, 0 }, { ours[OUT], POLLIN, 0 },
				  { ours[ERR], POLLIN, 0 },   { ours[RESULTS], POLLIN, 0 } };
	struct timespec start, now;
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (unsigned char said;;) {
		poll(slots, 5, timeout_ms);
		pass_on(sinks);
		if (slots[0].revents)
			return read(ours[CELLS], &said, 1) == 1 ? said : -2;
		clock_gettime(CLOCK_MONOTONIC, &now);
		long passed_ms = (now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000;
		if (slots[1].revents || (timeout_ms >= 0 && passed_ms >= timeout_ms))
			return -1;
		for (int n = 2; n < 5; n++)
			if (slots[n].revents && !(slots[n].revents & POLLIN))
				slots[n].fd = -1; /* a cell closed it */
	}
}

static void send_chunk(ssize_t length)
{
	chunk.length = length > 0 ? length : 0;
	write_all(ours[CELLS], &chunk, sizeof chunk.length + chunk.length);
}

/* The kernel gets chunks, each after its length: the traceparent, the code, and an empty one. */
static void run_cell(int caller)
{
	static unsigned char number;
	struct {
		struct cmsghdr header;
		int fds[4];
	} lent = { { 0 }, { -1, -1, -1, -1 } };
	struct msghdr request = { NULL, 0, &(struct iovec){ chunk.bytes, 256 }, 1, &lent, sizeof lent, 0 };
	ssize_t length = recvmsg(caller, &request, 0);
	int status = 2;

	if (length > 0 && lent.fds[RESULTS] >= 0) {
		number++;
		send_chunk(length);
		do
			send_chunk(read(lent.fds[CODE], chunk.bytes, sizeof chunk.bytes));
		while (chunk.length);
		for (status = relay(lent.fds, caller, -1); status == -1; status = relay(lent.fds, -1, INTERRUPT_MS))
			send(ours[INTERRUPTS], &number, 1, MSG_DONTWAIT);
	}
	if (status == -2)
		_exit(0);
	for (int n = 0; n < 4; n++)
		close(lent.fds[n]);
	write_all(caller, &(char){ status }, 1);
}

static void start_kernel(char **argv)
{
	int its[ENDS] = { null };
	for (int n = OUT, pair[2]; n < ENDS; n++) {
		if (n < CELLS ? pipe2(pair, O_CLOEXEC) : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
			perror("relay"), _exit(1);
		ours[n] = pair[0];
		its[n] = fcntl(pair[1], F_DUPFD_CLOEXEC, ENDS);
		close(pair[1]);
	}
	if (!fork()) {
		for (int n = 0; n < ENDS; n++)
			dup2(its[n], n);
		execvp(argv[0], argv);
		int error = errno;
		perror(argv[0]);
		_exit(error == ENOENT ? 127 : 126);
	}
	for (int n = OUT; n < ENDS; n++)
		close(its[n]);
}

static int listen_for_cells(void)
{
	struct sockaddr_un address = { AF_UNIX, KERNEL_SOCKET };
	char *end = stpncpy(address.sun_path + sizeof KERNEL_SOCKET - 1, getenv("SANDTRAIL_KERNEL") ?: "", 32);
	int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (bind(listener, (struct sockaddr *)&address, end - (char *)&address) || listen(listener, 8))
		perror("relay"), _exit(1);
	unsetenv("SANDTRAIL_KERNEL");
	return listener;
}

int main(int argc, char **argv)
{
	int ready[2], status = 0;
	char said;
	if (argc < 2 || pipe2(ready, O_CLOEXEC))
		return 2;
	if (fork()) {
		close(ready[1]);
		return read(ready[0], &said, 1) == 1 ? 0 : (wait(&status), WEXITSTATUS(status) ?: 1);
	}
	setsid();
	null = open("/dev/null", O_RDWR | O_CLOEXEC);
	int listener = listen_for_cells();
	start_kernel(argv + 1);
	signal(SIGPIPE, SIG_IGN);
	if (relay((int[]){ null, OUT, ERR, null }, -1, -1) < 0)
		return wait(&status), WEXITSTATUS(status);
	for (int n = CODE; n <= ERR; n++)
		dup2(null, n);
	write_all(ready[1], "!", 1);
	while (relay((int[]){ null, null, null, null }, listener, -1) != -2) {
		int caller = accept(listener, NULL, NULL);
		run_cell(caller);
		close(caller);
	}
	return 0;
}
