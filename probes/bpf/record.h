/* What the probes and the recorder exchange. sandtrail_probes/ebpf/layout.py mirrors this file,
 * and a test holds the two together. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;

enum record_type {
	RECORD_OPEN = 1,   /* texts: name, base, real path; values 3 and 4: created, mode */
	RECORD_CALL = 2,   /* texts: name and base, for each of up to two paths */
	RECORD_SOCKET = 3, /* texts: address, working directory; values: family, type, protocol, own port */
	RECORD_EXEC = 4,   /* texts: name, base, program, arguments, TRACEPARENT or working directory */
	RECORD_FORK = 5,   /* values: the child's three pids, and its start */
	RECORD_EXIT = 6,   /* result: the wait status */
	RECORD_BLIND = 7,  /* a call whose effects cannot be seen; number 0xffff is a 32-bit one */
	RECORD_PROBE = 8,  /* from a user's probe, which fills in only number, time and global_pid */
};

/* Its texts follow it, back to back. A path from the kernel is empty if it is unknown, and starts
 * with ':' if it is the name of something without a place, such as a pipe or memfd. */
struct record {
	u16 type;
	u16 number; /* of the system call */
	s32 result;
	u64 time;    /* since boot */
	u64 started; /* when the process did, which with a pid identifies it */
	u32 global_pid;
	u32 host_pid; /* as the recorder sees it */
	u32 pid;      /* as the sandbox sees it; 0 for a process outside its pid namespace */
	u32 uid;
	u32 mount_namespace;
	u32 values[5]; /* the call's arguments, unless its type says otherwise */
	u32 lengths[5];
	u32 gid; /* only in a RECORD_CALL */
};

enum handling {
	HANDLE_NOT = 0,
	HANDLE_OPEN = 1,
	HANDLE_OPENAT2 = 2,
	HANDLE_CALL = 3,
	HANDLE_EXEC = 4,
	HANDLE_CLONE = 5,
	HANDLE_CLONE3 = 6,
	HANDLE_ADDRESS = 7,
	HANDLE_ACCEPT = 8,
	HANDLE_SENDTO = 9,
	HANDLE_SENDMSG = 10,
	HANDLE_SENDMMSG = 11,
	HANDLE_BLIND = 12,
};

#define NO_ARGUMENT 7

/* One for each system call number. The recorder fills these in, so no number is compiled in. */
struct rule {
	u8 handling;
	u8 folder[2]; /* which argument is each path's descriptor */
	u8 name[2];   /* and which its name */
	u8 unused[3];
};

struct settings {
	u32 recorder_pid_namespace;
	u32 pid_depth; /* how many namespaces below the recorder's the sandbox's is */
	u64 alarm_bytes;
	u64 lost; /* counted up by the probes */
};
