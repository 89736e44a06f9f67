/* A harness plays the peers of one program, from a script that libFuzzer mutates.
 *
 * A line of the script is a step, whose words are apart by spaces. A word is pieces, apart by
 * commas: text with %XX for any byte, or WIDTH:NUMBER for an integer of 1, 2, 4 or 8 bytes.
 * A piece that ends in *COUNT is repeated.
 *
 * Where a harness defines fake_NAME, the program calls that in place of NAME. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WORDS 16
#define MUST(condition) ((condition) ? (void)0 : fail(#condition))

/* Each word has an allocation of its own, so that a read beyond its NUL shows. Absent ones are empty. */
extern struct step {
	int count;
	char *words[MAX_WORDS];
	size_t lengths[MAX_WORDS];
} step;

/* Each harness has one. It is pid 1 in an empty root, and may end in any way but by a signal. */
void play(void);
int program_main(int argc, char **argv);

/* isolation.c */
_Noreturn void fail(const char *expectation);
void mount_scratch(const char *folder);

/* script.c */
void script_begin(const uint8_t *bytes, size_t length);
bool next_step(void);
bool step_is(const char *verb);
uint64_t number(int word);
bool change_files(void);

/* peer.c */
int out_of_the_way(int fd);
int peer_at(int fd);
void drain(int fd);
void send_word(int fd, int word);
bool send_step(int fd);
int listen_on(uint16_t port);
int connect_to(uint16_t port);
