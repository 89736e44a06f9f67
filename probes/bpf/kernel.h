/* The little of the kernel that the probes use. libbpf finds each field's true offset when it loads
 * them, so no kernel headers are needed, to build or to run. */
#pragma once

#include "record.h"

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define MAP_NUMBER(name, value) int(*name)[value]
#define MAP_TYPE(name, type) typeof(type) *name
/* Keeps the compiler from dropping a bound that only the verifier needs. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

enum { MAP_ARRAY = 2, MAP_CGROUP_ARRAY = 8, MAP_LRU_HASH = 9, MAP_RINGBUF = 27 };

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u32 (*const current_cpu)(void) = (void *)8;
static long (*const current_task_under_cgroup)(void *map, u32 index) = (void *)37;
static long (*const read_user)(void *to, u32 size, const void *from) = (void *)112;
static long (*const read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const read_user_string)(void *to, u32 size, const void *from) = (void *)114;
static long (*const read_kernel_string)(void *to, u32 size, const void *from) = (void *)115;
static u64 (*const boot_time)(void) = (void *)125;
static long (*const ring_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const ring_query)(void *ring, u64 what) = (void *)134;
static struct task_struct *(*const current_task)(void) = (void *)158;
static long (*const repeat)(u32 times, void *step, void *state, u64 flags) = (void *)181;

/* There are three ways to read the kernel's memory. LOAD is a plain load, but only for pointers whose
 * type the verifier knows: current_task(), and what LOAD gives. Some kernels demand the test for null.
 * READ takes any pointer, and calls a helper, which is most of what a probe costs. COPY reads
 * several fields with one such call. */
#define LOAD(pointer, field) ((pointer) ? (pointer)->field : 0)

#define READ(field)                                                                   \
	({                                                                            \
		typeof(field) value_;                                                 \
		read_kernel((void *)&value_, sizeof value_, (const void *)&(field));  \
		value_;                                                               \
	})

/* Copies a structure as far as the last of three fields, in whichever order this kernel has them. */
#define COPY(buffer, pointer, a, b, c)                                                      \
	({                                                                                  \
		typeof(pointer) copy_ = (void *)(buffer);                                   \
		u32 size_ = MAX(END_OF(copy_->a), MAX(END_OF(copy_->b), END_OF(copy_->c))); \
		read_kernel(copy_, size_, pointer);                                         \
		copy_;                                                                      \
	})
#define END_OF(field) (__builtin_preserve_field_info(field, 0) + sizeof(field))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct qstr {
	u32 len;
	const unsigned char *name;
};
struct inode {
	u16 i_mode;
};
struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
};
struct vfsmount {
	struct dentry *mnt_root;
};
struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};
struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};
struct file {
	struct path f_path;
	struct inode *f_inode;
	u32 f_mode;
	void *private_data;
};
struct fdtable {
	u32 max_fds;
	struct file **fd;
};
struct files_struct {
	struct fdtable *fdt;
};
struct fs_struct {
	struct path root, pwd;
};
struct ns_common {
	u32 inum;
};
struct pid_namespace {
	struct ns_common ns;
};
struct mnt_namespace {
	struct ns_common ns;
};
struct nsproxy {
	struct mnt_namespace *mnt_ns;
};
struct upid {
	int nr;
	struct pid_namespace *ns;
};
struct pid {
	u32 level;
	struct upid numbers[1];
};
typedef struct {
	u32 val;
} kuid_t;
typedef struct {
	u32 val;
} kgid_t;
typedef struct {
	int counter;
} atomic_t;
struct cred {
	kuid_t uid;
	kgid_t gid;
};
struct signal_struct {
	atomic_t live;
	int group_exit_code;
	u32 flags;
};
struct mm_struct {
	unsigned long arg_start, arg_end, env_start, env_end;
	struct file *exe_file;
};
struct thread_info {
	unsigned long flags;
	u32 status;
};
typedef struct {
	unsigned long sig[1];
} sigset_t;
struct sigpending {
	sigset_t signal;
};
struct task_struct {
	struct thread_info thread_info;
	int pid, tgid, exit_code;
	u64 start_boottime;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	const struct cred *cred;
	struct fs_struct *fs;
	struct files_struct *files;
	struct nsproxy *nsproxy;
	struct signal_struct *signal;
	struct sigpending pending;
	struct mm_struct *mm;
};
struct linux_binprm {
	const char *filename, *interp;
};
struct in6_addr {
	u8 bytes[16];
};
struct sock_common {
	u32 skc_daddr;
	u16 skc_dport, skc_num, skc_family;
	struct in6_addr skc_v6_daddr;
};
struct sock {
	struct sock_common __sk_common;
	u16 sk_type, sk_protocol;
};
struct socket {
	struct sock *sk;
};
struct sockaddr_un {
	u16 sun_family;
};
struct unix_address {
	int len;
	struct sockaddr_un name[];
};
struct unix_sock {
	struct unix_address *addr;
};
struct pt_regs {
#ifdef TARGET_x86_64
	unsigned long di, si, dx, r10, r8, r9, orig_ax;
#else
	u64 regs[31], orig_x0;
	s32 syscallno;
#endif
};

#pragma clang attribute pop

#define FIELD_EXISTS(field) __builtin_preserve_field_info(field, 2)
