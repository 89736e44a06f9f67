/* Pid 1 of every sandbox. It starts commands, carries their streams over one line to the
 * recorder, reaps, and ends the sandbox when that line closes. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define CHUNK_BYTES (64 * 1024)
#define MAX_PAYLOAD_BYTES (4 * 1024 * 1024)
/* A user of its own, so that a workload that runs as uid 0 cannot signal or inspect the init. */
#define INIT_UID 65533

/* sandtrail_probes/init_protocol.py has the same numbers and says what each frame carries. */
enum frame_type {
	FRAME_HELLO = 1,
	FRAME_SPAWN = 2,
	FRAME_SPAWNED = 3,
	FRAME_GO = 4,
	FRAME_EXITED = 5,
	FRAME_DATA = 6,
	FRAME_ACK = 7,
	FRAME_CLOSE = 8,
	FRAME_SIGNAL = 9,
	FRAME_KILL = 10,
	FRAME_RESIZE = 11,
	FRAME_SHUTDOWN = 12,
	FRAME_BYE = 13,
	FRAME_LISTEN = 14,
	FRAME_ACCEPTED = 15,
};

struct frame_header {
	uint32_t type, subject, length;
};

enum spawn_flags { SPAWN_TERMINAL = 1, SPAWN_RESULTS = 2 };

/* Followed by NUL-ended strings: the working directory, argv, the environment. */
struct spawn_request {
	uint32_t flags, window, uid, gid, max_processes, argc, envc;
};

#define STREAM_OF(call, fd) ((call) * 4 + (fd))
#define INTAKE_STREAM 0x80000000u
#define PROXY_STREAM 0x40000000u

/* line.c */
extern int line_fd;
void line_send(uint32_t type, uint32_t subject, const void *payload, uint32_t length);
char *line_receive(struct frame_header *header);
void *allocate(size_t size);
int64_t now_ms(void);
_Noreturn void end_sandbox(void);

/* streams.c */
struct stream {
	struct stream *next;
	uint32_t id;
	int fd;
	bool readable;	   /* we read it, for the recorder */
	bool awaiting_ack; /* one chunk is in flight at a time */
	bool discarding;   /* its call is over; read on so that writers get no SIGPIPE */
	int64_t drain_deadline_ms;
	ssize_t drain_budget;
	char *unwritten;
	size_t written, unwritten_length;
};
struct stream *stream_add(uint32_t id, int fd, bool readable);
struct stream *stream_find(uint32_t id);
void stream_close(uint32_t id);
void stream_take(uint32_t id, const char *data, size_t length);
void stream_start_draining(uint32_t id);
bool stream_is_drained(uint32_t id);
size_t streams_count(uint32_t id_bits);
int streams_prepare(struct pollfd *slots);
void streams_serve(const struct pollfd *slots);

/* listeners.c */
#define LISTENER_COUNT 2
void listener_open(uint16_t port);
void listeners_prepare(struct pollfd *slots);
void listeners_serve(const struct pollfd *slots);

/* terminal.c */
int terminal_open(uint32_t window, int *replica);
void terminal_resize(int master, uint32_t window);
_Noreturn void run_on_host_terminal(void);

/* calls.c */
void call_spawn(uint32_t id, char *payload, size_t length);
void call_go(uint32_t id);
void call_signal(uint32_t id, int number);
void call_resize(uint32_t id, uint32_t window);
void calls_reap(void);
void calls_report_exits(void);

/* command.c */
void become_init_user(void);
int act_as(uid_t uid);
void close_all_but(int first, int keep);
_Noreturn void run_command(const struct spawn_request *request, char *strings);
