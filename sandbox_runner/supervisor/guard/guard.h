/* The guard learns of each change to a host's folder before it happens, by seccomp user
 * notification. It saves what was there, asks the recorder about protected paths, and then makes
 * the syscall itself, so that nothing can change between the check and the act.
 *
 * Its threads stand in /proc/self/fd, where a descriptor's number is a name for its file. */
#pragma once

#include "../supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HOST_PATH_MAX (16 * PATH_MAX)
#define NAME_OF(fd) name_of((char[12]){ 0 }, fd)
#define CLOSES __attribute__((cleanup(close_if_open)))
#define OR_ERRNO(result) ((result) < 0 ? -errno : 0)

/* Outcomes besides a value and a negative errno. */
#define LET_THROUGH LONG_MIN /* the kernel makes the syscall */
#define ANSWERED (LONG_MIN + 1)
#define ASK_LATER (-4096) /* the recorder's answer while a person decides */

enum verb {
	OPEN, UNLINK, MKDIR, MKNOD, SYMLINK, LINK, RENAME, CHMOD, CHOWN, TRUNCATE, SET_TIMES,
	SET_XATTR, REMOVE_XATTR, BIND, EXEC,
};

/* A mount of the sandbox. */
struct place {
	int fd;
	dev_t device;
	bool keeps_changes;
	char *host_path, *destination;
};

/* A name in a place, as the host reaches it. */
struct spot {
	const struct place *place; /* NULL if it is not among the host's files */
	int folder;
	bool is_borrowed; /* the folder is a remembered one, and stays open while the lock is held */
	const char *name; /* empty for the place itself */
	char path[HOST_PATH_MAX];
};

/* One of a syscall's paths, and what it leads to. */
struct operand {
	char text[PATH_MAX];
	int start, folder, object; /* O_PATH descriptors, or -1; the first two may be the same */
	char name[NAME_MAX + 1];   /* in `folder` */
	bool ends_in_a_slash;
	struct stat status, folder_status;
	struct spot spot;
};

struct request {
	uint64_t id;
	pid_t thread;
	enum verb verb;
	int flags, root, socket;
	uint64_t value, second_value, resolve;
	bool has_times, has_opened;
	struct timespec times[2];
	char text[PATH_MAX], data[65536]; /* a link's text or an attribute's name; a value or address */
	struct operand operands[2];
};

struct settings {
	bool shares_the_kernel, protects, hides, confines_reading, has_one_owner, announces;
	uid_t uid;
	gid_t gid;
	unsigned forbidden_bits;
	int listener, questions, proc, empty_folder;
};

extern struct settings settings;
extern __thread const struct request *served;
/* Held from locating a name until the change to it is logged. */
extern pthread_mutex_t names_lock;

static inline char *name_of(char *buffer, int fd)
{
	sprintf(buffer, "%d", fd);
	return buffer;
}

static inline void close_if_open(int *fd)
{
	int error = errno;
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = error;
}

static inline bool is_same_file(const struct stat *one, const struct stat *other)
{
	return one->st_ino == other->st_ino && one->st_dev == other->st_dev;
}

static inline void *or_die(void *allocated)
{
	if (!allocated)
		die("the guard");
	return allocated;
}

/* guard.c */
void let_another_listen(void);
void lock_names(void);
void end_the_rest(void);

/* caller.c */
int open_of_caller(const struct request *request, const char *name, int flags);
bool read_callers_status(const struct request *request, const char *field, char *value, int size);
void take_callers_umask(const struct request *request);
void note_a_new_umask(void);
int root_of_caller(struct request *request);
bool caller_still_waits(const struct request *request);
long give_descriptor(struct request *request, int fd);
void enter_the_sandbox(pid_t init);
void become_a_worker(void);
void use_own_rights(void);
void use_workloads_rights(void);

/* requests.c */
long read_request(struct request *request, const struct seccomp_notif *notification);
void release_request(struct request *request);

/* lookup.c */
int look_up(struct request *request, struct operand *operand, bool follow);
void leave_folder(struct operand *operand);
int open_without_links(int folder, const char *path, int flags);

/* places.c */
void add_place(bool keeps_changes, const char *source, const char *host_path, const char *destination);
bool may_be_the_hosts(int fd, const struct stat *status);
int locate(struct spot *spot, int fd, const struct stat *status, const char *name);
void leave_spot(struct spot *spot);
void forget_recent_folders(void);
void close_recent_folders(void);
int stat_in_place(const struct place *place, const char *path, struct stat *status);

/* protection.c */
enum { ALLOWED = 0, STAGE = 1 };
void set_pattern(bool of_hidden, const char *pattern);
void pin_file(dev_t device, ino_t inode);
int may_read(const struct spot *spot, const struct stat *status);
int may_change(const char *act, const struct operand *operand, const struct operand *other, bool surely_ask);
int ask(const char *act, const char *path, const char *other, const char *detail);

/* announcing.c */
void announce(const struct operand *operand);
void note_own_folder(const struct spot *spot);

/* acts.c and opening.c */
long carry_out(struct request *request);
long carry_out_open(struct request *request);
int locate_operand(struct operand *operand, bool by_name);
bool operand_may_be_the_hosts(struct operand *operand, bool by_name);

/* undo_log.c */
enum content { NOT_NEEDED, INLINE, IN_A_FILE, OVER_BUDGET, UNREADABLE, NO_SPACE, STILL_OPEN };
enum { REWRITTEN = 1, HELD = 2, MIXED = 4, TOUCHED = 8 };
enum saving { METADATA, MOVING, OVERWRITING, DELETING, CONTINUING };
void start_log(int folder, uint64_t epoch, uint64_t room);
int open_to_save(int folder, const char *name, const struct stat *status);
uint64_t log_before(const char *path, int folder, const char *name, const struct stat *status,
		    enum saving saving, bool *is_saved);
void log_after(uint64_t number, const struct stat *status, int flags, int folder, const char *name);
void discard_saved_link(uint64_t number);

/* changes.c */
struct change;
struct open_file;
struct change *begin_change(const struct operand *operand, enum saving saving);
void end_change(struct change *change, const struct spot *spot, bool succeeded);
void begin_move(const struct spot *from, const struct spot *to, bool exchange);
void end_move(const struct spot *to, bool succeeded);
void end_open_changes(struct open_file *file);
void start_epoch(int folder, uint64_t epoch, uint64_t room);

/* open_files.c */
struct open_file {
	struct open_file *next;
	struct change *changes; /* one for each of its names */
	int fd, watch, folder_watch, opens, closes, own_opens_unread;
	dev_t device;
	ino_t inode;
	int64_t doubt_until;
	bool is_urgent, is_mixed, was_just_opened, was_maybe_anothers;
	int published; /* if it is staged: the file that gets its text, */
	char *path;    /* and that one's path */
};
extern struct open_file *open_files;
int watch_open_files(void);
struct open_file *note_writer(int fd);
void watch_closely(struct open_file *file, int folder);
struct open_file *find_open_file(const struct stat *status);
int has_writers(int fd);
bool has_other_writers(const struct operand *operand);
bool a_close_is_urgent(void);
bool settle_open_files(bool thoroughly);
void settle_in_passing(void);
int64_t time_ns(clockid_t clock);
