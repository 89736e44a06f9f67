/* Pid 1 of a microVM. It loads the probes, starts the sandbox's init in namespaces of its own, and
 * carries the init's frames and the probes' records to the recorder. */
#pragma once

#include "../supervisor/supervisor.h"

#include <poll.h>
#include <stddef.h>
#include <stdint.h>

#define CGROUP "/cgroup/sandbox"
#define THROTTLED_CGROUP CGROUP "/throttled"
#define TREES "/scratch/trees"

/* backends/firecracker/protocol.py has the same numbers and says what each carries. */
enum guest_frame {
	GUEST_CLOCK = 1,
	GUEST_RULES = 2,
	GUEST_MOUNT = 3,
	GUEST_START = 4,
	GUEST_INIT = 5,
	GUEST_INIT_CLOSED = 6,
	GUEST_RECORDS = 7,
	GUEST_COUNTS = 8,
	GUEST_FREEZE = 9,
	GUEST_THAW = 10,
	GUEST_PACK = 11,
	GUEST_HELLO = 12,
	GUEST_SEED = 13,
};

struct frame {
	uint32_t type, subject, length;
};

struct __attribute__((packed)) start {
	uint64_t memory_bytes;
	uint32_t uid, gid, forbidden_bits, usr_is_read_only;
	uint32_t address, gateway, netmask; /* in network order; 0 without a network */
};

struct counts {
	uint64_t lost, skipped_runs, memory_kills;
};

struct buffer {
	char *bytes;
	size_t length, capacity;
};

/* system.c */
void buffer_add(struct buffer *buffer, const void *bytes, size_t length);
void buffer_drop(struct buffer *buffer, size_t length);
uint64_t boot_ns(void);
void write_file(const char *path, const char *text);
uint64_t read_figure(const char *path, const char *name);
void mount_at(const char *source, const char *folder, const char *kind, unsigned long flags,
	      const char *options);
void reseed(const void *bytes, size_t length);
void boot(void);

/* link.c */
extern struct buffer link_inbox;
void link_send(uint32_t type, uint32_t subject, const void *payload, uint32_t length);
bool link_has_room(void);
struct pollfd link_prepare(void);
void link_serve(void);

/* probes.c */
extern int records_fd, alarms_fd;
void probes_load(const char *rules, size_t length);
unsigned long probes_position(void);
bool probes_forward(unsigned long up_to);
void probes_count(struct counts *counts);

/* sandbox.c */
void sandbox_plan_mount(const char *tree, const char *destination);
int sandbox_start(const struct start *start);

/* transfer.c */
int transfer_start(const struct start *start);
