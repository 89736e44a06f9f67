/* Freezes a sandbox whose eBPF ring is filling up, until the recorder has caught up. It is here,
 * and not in the recorder, so that it works when the recorder is stuck or stopped. */
#include "supervisor.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct ring {
	volatile unsigned long *consumed, *produced;
};

static struct ring records, alarms;
static unsigned long release_bytes;
static int freeze_fd;

static struct ring map_ring(int fd)
{
	long page = sysconf(_SC_PAGESIZE);
	struct ring ring = { mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
			     mmap(NULL, page, PROT_READ, MAP_SHARED, fd, page) };
	if (ring.consumed == MAP_FAILED || ring.produced == MAP_FAILED || fcntl(fd, F_SETFD, FD_CLOEXEC))
		die("cannot watch the ring");
	return ring;
}

/* Takes "RECORDS_FD,ALARMS_FD,RELEASE_BYTES,FREEZE_FILE", and returns the descriptor to wait on. */
int backpressure_open(const char *description)
{
	int records_fd, alarms_fd, path_start = 0;
	sscanf(description, "%d,%d,%lu,%n", &records_fd, &alarms_fd, &release_bytes, &path_start);
	if (!path_start || (freeze_fd = open(description + path_start, O_WRONLY | O_CLOEXEC)) < 0)
		die(description);
	records = map_ring(records_fd);
	alarms = map_ring(alarms_fd);
	return alarms_fd;
}

/* Returns whether the sandbox is frozen. */
bool backpressure_update(void)
{
	static bool on;
	bool wanted = *alarms.produced != *alarms.consumed;
	if (wanted && *records.produced - *records.consumed <= release_bytes) {
		*alarms.consumed = *alarms.produced;
		wanted = false;
	}
	if (wanted != on && pwrite(freeze_fd, wanted ? "1" : "0", 1, 0) == 1)
		on = wanted;
	return on;
}
