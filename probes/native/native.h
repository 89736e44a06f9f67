/* The recorder's hot path. sandtrail_probes/native.pyi describes what Python calls. */
#pragma once

#include <fcntl.h>

#include "objects.h"

/* tree.c */
Ref path_of(Ref node);
Ref path_below(Ref folder, Ref name);
Ref recorded(Ref tree, Ref path);
Ref child_of(Ref tree, Ref folder, Ref name);
Ref add_node(Ref tree, Ref folder, Ref name, bool is_folder, Ref link);
void attach_node(Ref tree, Ref node, Ref folder);
void remove_node(Ref tree, Ref folder, Ref name);
void move_node(Ref tree, Ref node, Ref folder, Ref name);
bool is_under_proc(Ref node);
bool is_real_folder(Ref node);

/* paths.c */
enum { FOLLOW = 1, SUCCEEDED = 2, CREATES = 4 };
Ref new_place(Ref path, bool sure);
Ref resolve(Ref resolver, Ref task, Ref start, Ref spelled, int how);
Ref start_of(Ref resolver, Ref task, int64_t fd, Ref kernel_path);
Ref folder_at(Ref resolver, Ref real_path);
bool trusts_kernel_path(Ref resolver, Ref task, bool is_known);
bool has_altered_mounts(Ref task);

/* syscalls.c */
struct outcome {
	Ref time_ns;
	int64_t result, error;
};
enum { SPEC_NAME, SPEC_KINDS, SPEC_LOGGED }; /* the items of a SyscallSpec */
Ref new_syscall(Ref spec, Ref task, Ref resolver, struct outcome, const uint64_t *values, int count);
Ref text_at(Ref syscall, ssize_t index);
Ref place_at(Ref syscall, ssize_t index, int how, uint64_t flags);
Ref record_event(Ref processes, Ref process, Ref kind, Ref time_ns, int64_t error);
void describe(Ref place, Ref event);
void flag_unresolved(Ref event);
void put_descriptor(Ref fds, Ref fd, Ref description, uint64_t flags);

/* files.c */
Ref access_of(uint64_t flags);
Ref operation_of(uint64_t flags);
void record_open(Ref processes, Ref resolver, Ref task, Ref start, Ref spelled, uint64_t flags,
		 struct outcome);
void record_delete(Ref processes, Ref syscall);
void record_make(Ref processes, Ref syscall);
void record_rename(Ref processes, Ref syscall);
void record_link(Ref processes, Ref syscall);

/* wire.c */
#define WIRE_FIELDS 11
struct message {
	uint64_t numbers[WIRE_FIELDS];
	struct span parts[WIRE_FIELDS]; /* `data` is NULL for one that is absent */
};
struct packet {
	uint16_t type;
	uint32_t drops;
	struct span body;
};
bool read_header(struct span, struct packet *);
bool read_message(struct span, struct message *);
Ref list_fields(struct span);
Ref read_envelope(struct span);

/* strace_log.c and readings.c */
#define PROCESS_NAME_CHARS 15
size_t split_log(Ref log, struct span);
Ref take_record(Ref log, Ref tid, struct span marker);
Ref take_entry(Ref log, Ref tid, const char *name);
size_t after_process_name(struct span record);
Ref readings(struct span entry, Ref spec, const uint64_t values[6]);

/* seccheck.c */
void decode_packets(Ref decoder, Ref packets);

/* ebpf.c */
Ref split_ring(struct span);
void decode_records(Ref decoder, Ref records, Ref boot_ns);
Ref task_in(Ref view, Ref process);
Ref start_in(Ref view, Ref task, struct span name, struct span base);

/* sieve.c */
void sift(Ref sieve, Ref events);
