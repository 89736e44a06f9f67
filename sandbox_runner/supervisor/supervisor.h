#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#define STATUS_FAILED 125 /* of `die` */

/* A workload can give a file any time. One outside the years 1678 to 2262 becomes the nearest that fits. */
static inline int64_t file_time_ns(struct timespec time)
{
	int64_t ns;
	if (__builtin_mul_overflow(time.tv_sec, 1000000000, &ns) || __builtin_add_overflow(ns, time.tv_nsec, &ns))
		return time.tv_sec < 0 ? INT64_MIN : INT64_MAX;
	return ns;
}

_Noreturn void die(const char *subject);
void install_filter(unsigned bits, bool shares_the_kernel);
int backpressure_open(const char *description);
bool backpressure_update(void);
void show_read_only(char **sources, int count);
void enter_a_user_namespace(void);
void guard_configure(const char *description, bool shares_the_kernel, unsigned forbidden_bits);
int guard_install_traps(void);
void guard_start(int listener, pid_t runtime);
void guard_finish(void);
