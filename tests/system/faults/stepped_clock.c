// Preloaded, it moves one process's time of day by as many seconds as the link $CLOCK_STEP says.
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (syscall(SYS_clock_gettime, clock, now))
        return -1;
    const char *link = clock == CLOCK_REALTIME ? getenv("CLOCK_STEP") : NULL;
    char seconds[32] = "";
    int earlier_errno = errno;
    if (link && readlink(link, seconds, sizeof seconds - 1) > 0)
        now->tv_sec += atol(seconds);
    errno = earlier_errno;
    return 0;
}
