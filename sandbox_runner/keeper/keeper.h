#pragma once

#include <stdbool.h>

_Noreturn void die(const char *subject);
void install_filter(unsigned bits, bool shares_the_kernel);
int brake_open(const char *description);
bool brake_update(void);
void show_read_only(char **sources, int count);
