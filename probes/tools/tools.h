/* The `sandtrail` command inside a sandbox. It has no more rights than the workload, so what it
 * does is recorded like any program's, and no symlink can lead it out of the sandbox. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As in sandtrail/protocol/control.py. */
enum { REQUEST = 1, REPLY = 2, ERROR = 3, DATA = 4, ACK = 5, CLOSE = 6 };
struct frame {
	uint32_t type, subject, length;
	char payload[64 * 1024];
};
#define HEADER_BYTES offsetof(struct frame, payload)
#define MAX_CONNECTIONS 512

/* tools.c */
int write_all(int fd, const char *bytes, size_t length);
bool read_frame(int fd, struct frame *frame);

/* These return an exit status, which is an errno. */
#define NO_SUCH_VERB (-1)
int file_operation(const char *verb, int count, char **words);
int watch(const char *path, bool is_recursive);
int forward(uint16_t port);

/* files.c */
void print_escaped(const char *text, char end);
