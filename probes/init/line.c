/* Frames to and from the recorder. Without that line nothing is recorded, so losing it ends all. */
#include "init.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int line_fd;

_Noreturn void end_sandbox(void)
{
	if (getpid() != 1)
		_exit(125);

	/* Again after each death: a process may have been forking during the last sweep. */
	do
		kill(-1, SIGKILL);
	while (waitpid(-1, NULL, __WALL) > 0 || errno == EINTR);

	/* Those that the runtime started are not our children. */
	for (int waited_ms = 0; waited_ms < 200 && !kill(-1, SIGKILL); waited_ms++)
		usleep(1000);

	/* One more traced call, whose message carries the final count of dropped ones. */
	close(-1);
	struct frame_header bye = { FRAME_BYE, 0, 0 };
	_exit(write(line_fd, &bye, sizeof bye) != sizeof bye);
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);
	if (!memory)
		end_sandbox();
	return memory;
}

int64_t now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void transfer(bool sending, char *bytes, size_t length)
{
	while (length) {
		ssize_t done = sending ? write(line_fd, bytes, length) : read(line_fd, bytes, length);
		if (done > 0) {
			bytes += done;
			length -= done;
		} else if (done < 0 && (errno == EAGAIN || errno == EINTR)) {
			poll(&(struct pollfd){ line_fd, sending ? POLLOUT : POLLIN, 0 }, 1, -1);
		} else {
			end_sandbox();
		}
	}
}

void line_send(uint32_t type, uint32_t subject, const void *payload, uint32_t length)
{
	struct frame_header header = { type, subject, length };
	transfer(true, (char *)&header, sizeof header);
	transfer(true, (char *)payload, length);
}

/* The caller frees the payload, which ends in a spare NUL. */
char *line_receive(struct frame_header *header)
{
	transfer(false, (char *)header, sizeof *header);
	if (header->length > MAX_PAYLOAD_BYTES)
		end_sandbox();
	char *payload = allocate(header->length + 1);
	transfer(false, payload, header->length);
	return payload;
}
