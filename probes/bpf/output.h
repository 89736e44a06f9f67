/* The maps, and how a record gets its header and reaches the ring. */
#pragma once

#include "kernel.h"

#define PATH_BYTES 8192 /* twice PATH_MAX: a working directory may be deeper than any name */
#define NAME_BYTES 4096
#define ARGUMENT_BYTES (192 * 1024)
#define TEXT_BYTES (256 * 1024)
#define ADDRESS_BYTES 112

/* Too large for a per-CPU map. Each CPU has one for system calls and one for execs. */
struct scratch {
	struct record record;
	char text[TEXT_BYTES + ARGUMENT_BYTES];
	char path[2 * PATH_BYTES];
	u64 arguments[8];
	u64 copy[128]; /* for COPY */
	struct mount *top; /* one whose root was found to be "/", during this record */
	u32 used;          /* of text */
};

struct once {
	u64 started;
	u32 pid, detail;
	char address[ADDRESS_BYTES];
};

struct {
	MAP_NUMBER(type, MAP_RINGBUF);
	MAP_NUMBER(max_entries, 4096); /* the recorder sets the true sizes */
} records SEC(".maps"), alarms SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct scratch);
} scratches SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1024);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct rule);
} rules SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct settings);
} settings SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_CGROUP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_NUMBER(key_size, 4);
	MAP_NUMBER(value_size, 4);
} watched SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_LRU_HASH);
	MAP_NUMBER(max_entries, 4096);
	MAP_TYPE(key, struct once);
	MAP_TYPE(value, u8);
} reported SEC(".maps");

INLINE int is_watched(void)
{
	return current_task_under_cgroup(&watched, 0) == 1;
}

INLINE struct settings *get_settings(void)
{
	return map_lookup(&settings, &(u32){ 0 });
}

/* Fills in a process's global pid, its pid for the recorder, and its pid in the sandbox. */
INLINE void read_pids(struct task_struct *leader, u32 *pids)
{
	struct settings *wanted = get_settings();
	struct pid *pid = READ(leader->thread_pid);
	u32 depth = READ(pid->level);
	struct upid *numbers = pid->numbers;
	pids[0] = READ(leader->tgid);
	pids[1] = pids[2] = 0;
	for (u32 level = 0; wanted && level <= depth && level < 8; level++) {
		struct upid *at_level = (void *)numbers + level * 16;
		struct pid_namespace *namespace = READ(at_level->ns);
		if (READ(namespace->ns.inum) != wanted->recorder_pid_namespace)
			continue;
		pids[1] = READ(at_level->nr);
		at_level = (void *)at_level + wanted->pid_depth * 16;
		if (level + wanted->pid_depth <= depth)
			pids[2] = READ(at_level->nr);
		return;
	}
}

/* `record` is zeroed, or an earlier one. A process's pids never change, so its own are kept. */
INLINE void describe_process(struct record *record, u16 type)
{
	struct task_struct *task = current_task(), *leader = task->group_leader;
	struct nsproxy *namespaces = task->nsproxy;
	struct mnt_namespace *mounts = LOAD(namespaces, mnt_ns);
	const struct cred *cred = task->cred;
	u64 started = LOAD(leader, start_boottime);
	if (leader && (record->started != started || record->global_pid != task->tgid))
		read_pids(leader, &record->global_pid);
	record->type = type;
	record->time = boot_time();
	record->started = started;
	record->uid = LOAD(cred, uid.val);
	record->mount_namespace = LOAD(mounts, ns.inum);
	record->number = record->result = record->gid = 0;
	for (int i = 0; i < 5; i++)
		record->values[i] = record->lengths[i] = 0;
}

INLINE struct scratch *begin(u32 slot, u16 type)
{
	struct scratch *scratch = map_lookup(&scratches, &(u32){ current_cpu() * 2 + slot });
	struct settings *shared = get_settings();
	if (scratch) {
		describe_process(&scratch->record, type);
		scratch->used = 0;
		scratch->top = 0;
	} else if (shared) {
		__sync_fetch_and_add(&shared->lost, 1);
	}
	return scratch;
}

INLINE char *free_text(struct scratch *scratch)
{
	u64 used = scratch->used;
	OPAQUE(used);
	return scratch->text + (used & (TEXT_BYTES - 1));
}

INLINE void add_length(struct scratch *scratch, u64 index, long length)
{
	OPAQUE(index);
	if (length > 0 && index < 5) {
		scratch->record.lengths[index] += length;
		scratch->used += length;
	}
}

/* Returns whether it was sent. The alarm wakes the supervisor, which freezes the sandbox. */
INLINE int send(void *record, u64 size)
{
	struct settings *shared = get_settings();
	if (!shared)
		return 0;
	long failed = ring_output(&records, record, size, 0);
	if (failed)
		__sync_fetch_and_add(&shared->lost, 1);
	if (ring_query(&records, 0) > shared->alarm_bytes && !ring_query(&alarms, 0))
		ring_output(&alarms, shared, 1, 0);
	return !failed;
}

INLINE int finish(struct scratch *scratch)
{
	u64 used = scratch->used;
	OPAQUE(used);
	return send(scratch, sizeof(struct record) + (used & (TEXT_BYTES - 1)));
}
