#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define STATUS_FAILED 125 /* of `die` */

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
