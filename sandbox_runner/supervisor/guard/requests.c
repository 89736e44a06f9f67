/* Which syscalls the guard traps, and a private copy of what each one asks for. */
#include "guard.h"

#include <linux/filter.h>
#include <stddef.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/un.h>

/* Alike on every architecture, and too new for some headers. */
enum { FCHMODAT2 = 452, SETXATTRAT = 463, REMOVEXATTRAT = 466, FILE_SETATTR = 469 };
#define PIDFD_OF_A_THREAD O_EXCL
#define WRITE_FLAGS (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)
#define KEEPS_THE_FILE_SYSTEM (MS_BIND | MS_REMOUNT | MS_MOVE | MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE)

/* A letter for each argument: d a folder or file descriptor, p a path, f flags, t a text, b bytes
 * whose count is the next value, v a value, h openat2's structure, s a socket, and times in
 * n nanoseconds, u microseconds or w whole seconds. */
static const struct trap {
	int number;
	enum verb verb;
	const char *arguments;
	int flags;
} traps[] = {
	{ SYS_openat, OPEN, "dpfv", 0 },
	{ SYS_openat2, OPEN, "dphv", 0 },
	{ SYS_unlinkat, UNLINK, "dpf", 0 },
	{ SYS_mkdirat, MKDIR, "dpv", 0 },
	{ SYS_mknodat, MKNOD, "dpvv", 0 },
	{ SYS_symlinkat, SYMLINK, "tdp", 0 },
	{ SYS_linkat, LINK, "dpdpf", 0 },
	{ SYS_renameat, RENAME, "dpdp", 0 },
	{ SYS_renameat2, RENAME, "dpdpf", 0 },
	{ SYS_fchmod, CHMOD, "dv", AT_EMPTY_PATH },
	{ SYS_fchmodat, CHMOD, "dpv", 0 },
	{ FCHMODAT2, CHMOD, "dpvf", 0 },
	{ SYS_fchown, CHOWN, "dvv", AT_EMPTY_PATH },
	{ SYS_fchownat, CHOWN, "dpvvf", 0 },
	{ SYS_truncate, TRUNCATE, "pv", 0 },
	{ SYS_utimensat, SET_TIMES, "dpnf", 0 },
	{ SYS_setxattr, SET_XATTR, "ptbvv", 0 },
	{ SYS_lsetxattr, SET_XATTR, "ptbvv", AT_SYMLINK_NOFOLLOW },
	{ SYS_fsetxattr, SET_XATTR, "dtbvv", AT_EMPTY_PATH },
	{ SYS_removexattr, REMOVE_XATTR, "pt", 0 },
	{ SYS_lremovexattr, REMOVE_XATTR, "pt", AT_SYMLINK_NOFOLLOW },
	{ SYS_fremovexattr, REMOVE_XATTR, "dt", AT_EMPTY_PATH },
	{ SYS_bind, BIND, "sbv", 0 },
	{ SYS_execve, EXEC, "p", 0 },
	{ SYS_execveat, EXEC, "dpvvf", 0 },
#ifdef SYS_open
	{ SYS_open, OPEN, "pfv", 0 },
	{ SYS_creat, OPEN, "pv", O_CREAT | O_WRONLY | O_TRUNC },
	{ SYS_unlink, UNLINK, "p", 0 },
	{ SYS_rmdir, UNLINK, "p", AT_REMOVEDIR },
	{ SYS_mkdir, MKDIR, "pv", 0 },
	{ SYS_mknod, MKNOD, "pvv", 0 },
	{ SYS_symlink, SYMLINK, "tp", 0 },
	{ SYS_link, LINK, "pp", 0 },
	{ SYS_rename, RENAME, "pp", 0 },
	{ SYS_chmod, CHMOD, "pv", 0 },
	{ SYS_chown, CHOWN, "pvv", 0 },
	{ SYS_lchown, CHOWN, "pvv", AT_SYMLINK_NOFOLLOW },
	{ SYS_utime, SET_TIMES, "pw", 0 },
	{ SYS_utimes, SET_TIMES, "pu", 0 },
	{ SYS_futimesat, SET_TIMES, "dpu", 0 },
#endif
};
#define TRAP_COUNT (sizeof traps / sizeof *traps)

static struct sock_filter rules[256], *next_rule = rules;
#define EMIT(...)                                                                  \
	(next_rule = mempcpy(next_rule, (struct sock_filter[]){ __VA_ARGS__ }, \
			     sizeof((struct sock_filter[]){ __VA_ARGS__ })))
#define LOAD(field, half) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + 4 * half)
#define IF_IS(value, yes, no) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, yes, no)
#define IF_HAS(bits, yes, no) BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, yes, no)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define NOTIFY RETURN(SECCOMP_RET_USER_NOTIF)
#define ALLOW RETURN(SECCOMP_RET_ALLOW)

static void close_the_ways_around(void)
{
	/* Landlock would not bind the syscalls that the guard makes for a process. */
	static const int absent[] = { SETXATTRAT, REMOVEXATTRAT, FILE_SETATTR, SYS_fsopen, SYS_landlock_create_ruleset };
	for (size_t i = 0; i < sizeof absent / sizeof *absent; i++)
		EMIT(IF_IS(absent[i], 0, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS));
	/* An overlay reads and writes the folders that its options name. So after the runtime's own,
	 * a new file system that has options is refused. */
	EMIT(IF_IS(SYS_mount, 0, 8), LOAD(args[3], 0), IF_HAS(KEEPS_THE_FILE_SYSTEM, 5, 0), LOAD(args[4], 0),
	     IF_IS(0, 0, 2), LOAD(args[4], 1), IF_IS(0, 1, 0), NOTIFY, ALLOW);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
}

/* In the runtime's process. Returns the descriptor that the notifications come on. */
int guard_install_traps(void)
{
	EMIT(LOAD(nr, 0));
	for (const struct trap *trap = traps; trap < traps + TRAP_COUNT; trap++) {
		const char *flags = trap->verb == OPEN ? strchr(trap->arguments, 'f') : NULL;
		int index = flags ? flags - trap->arguments : 0;
		if ((trap->verb == BIND || trap->verb == EXEC) && !settings.shares_the_kernel)
			continue;
		/* gVisor gives each new file to its maker. Its other users must own none on the host. */
		if (trap->verb == CHOWN && settings.has_one_owner)
			EMIT(IF_IS(trap->number, 0, 6), LOAD(args[0], 2 * strcspn(trap->arguments, "v")), IF_IS(-1U, 3, 0),
			     IF_IS(0, 2, 0), IF_IS(settings.uid, 1, 0), RETURN(SECCOMP_RET_ERRNO | EPERM), LOAD(nr, 0));
		if (trap->verb == CHOWN && !settings.shares_the_kernel && !settings.protects)
			continue; /* gVisor makes one for each new file */
		if (flags && !settings.hides)
			EMIT(IF_IS(trap->number, 0, 4), LOAD(args[0], 2 * index), IF_HAS(WRITE_FLAGS, 0, 1), NOTIFY, ALLOW);
		else if (trap->verb != EXEC || settings.hides)
			EMIT(IF_IS(trap->number, 0, 1), NOTIFY);
	}
	if (settings.shares_the_kernel)
		EMIT(IF_IS(SYS_umask, 0, 1), NOTIFY), close_the_ways_around();
	/* Linux allows one listener. A runsc that is told this goes on without its own. */
	EMIT(IF_IS(SYS_seccomp, 0, 3), LOAD(args[1], 0), IF_HAS(SECCOMP_FILTER_FLAG_NEW_LISTENER, 0, 1),
	     RETURN(SECCOMP_RET_ERRNO | EINVAL), ALLOW);
	struct sock_fprog program = { next_rule - rules, rules };
	/* Without the second flag, a signal would repeat a syscall that the guard has made. */
	int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
	int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
	if (listener < 0 && errno == EINVAL) /* before Linux 5.19 */
		listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
	if (listener < 0)
		die("cannot guard the workspace");
	return listener;
}

static int read_bytes(const struct request *request, uint64_t address, void *buffer, size_t size)
{
	struct iovec here = { buffer, size }, there = { (void *)address, size };
	ssize_t count = size ? process_vm_readv(request->thread, &here, 1, &there, 1, 0) : 0;
	return count == (ssize_t)size ? 0 : count < 0 ? -errno : -EFAULT;
}

/* In pieces that end with a page, because the next one may be absent. Most texts fit the first. */
static int read_text(const struct request *request, uint64_t address, char *text)
{
	for (size_t done = 0, size; done < PATH_MAX; done += size) {
		size = 4096 - (address + done) % 4096;
		size = size > 256 && !done ? 256 : size > PATH_MAX - done ? PATH_MAX - done : size;
		int error = read_bytes(request, address + done, text + done, size);
		if (error || memchr(text + done, 0, size))
			return error;
	}
	return -ENAMETOOLONG;
}

static int read_times(struct request *request, uint64_t address, char unit)
{
	int64_t given[4] = { 0 };
	if (!(request->has_times = address))
		return 0;
	int error = read_bytes(request, address, given, unit == 'w' ? 16 : 32);
	for (int i = 0; i < 2; i++) {
		if (unit == 'u' && (uint64_t)given[2 * i + 1] >= 1000000)
			return -EINVAL;
		request->times[i].tv_sec = given[unit == 'w' ? i : 2 * i];
		request->times[i].tv_nsec = unit == 'w' ? 0 : given[2 * i + 1] * (unit == 'u' ? 1000 : 1);
	}
	return error;
}

static int read_open_how(struct request *request, uint64_t address, uint64_t size)
{
	struct open_how how;
	int error = size < sizeof how ? -EINVAL : read_bytes(request, address, &how, sizeof how);
	if (error || how.mode & settings.forbidden_bits)
		return error ?: -EPERM;
	request->flags = how.flags, request->value = how.mode, request->resolve = how.resolve;
	if (how.flags & O_PATH) /* such a descriptor cannot be handed over */
		request->flags = (how.flags & (O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW)) | O_NONBLOCK;
	return 0;
}

static int take_socket(struct request *request, int fd)
{
	char group[16] = "";
	read_callers_status(request, "Tgid", group, sizeof group);
	CLOSES int process = syscall(SYS_pidfd_open, request->thread, PIDFD_OF_A_THREAD);
	if (process < 0) /* before Linux 6.9 */
		process = syscall(SYS_pidfd_open, atoi(group), 0);
	return OR_ERRNO(request->socket = syscall(SYS_pidfd_getfd, process, fd, 0));
}

static int open_start(struct request *request, struct operand *operand, int fd)
{
	char name[24] = "cwd";
	if (*operand->text == '/' && !(request->resolve & RESOLVE_IN_ROOT))
		return 0;
	if (fd != AT_FDCWD)
		sprintf(name, "fd/%d", fd);
	operand->start = open_of_caller(request, name, O_PATH);
	return operand->start >= 0 ? 0 : errno == ENOENT ? -EBADF : -errno;
}

/* Returns 0, or the syscall's outcome. */
long read_request(struct request *request, const struct seccomp_notif *notification)
{
	const struct trap *trap = traps;
	while (trap < traps + TRAP_COUNT - 1 && trap->number != notification->data.nr)
		trap++;
	memset(request, 0, offsetof(struct request, text));
	request->id = notification->id, request->thread = notification->pid;
	request->verb = trap->verb, request->flags = trap->flags, request->root = request->socket = -1;
	for (struct operand *operand = request->operands; operand < request->operands + 2; operand++) {
		operand->start = operand->folder = operand->object = operand->spot.folder = -1;
		*operand->text = 0, operand->spot.place = NULL, operand->spot.is_borrowed = false;
	}
	if (notification->data.nr == SYS_mount)
		return -EPERM;
	if (notification->data.nr == SYS_umask)
		return note_a_new_umask(), LET_THROUGH;
	int starts[2] = { AT_FDCWD, AT_FDCWD }, paths = 0, values = 0, error = 0;
	for (int i = 0; trap->arguments[i] && !error; i++) {
		uint64_t argument = notification->data.args[i];
		char kind = trap->arguments[i];
		if (kind == 'd')
			starts[paths] = argument;
		else if (kind == 'p' && !argument && trap->verb == SET_TIMES && *starts != AT_FDCWD)
			request->flags |= AT_EMPTY_PATH;
		else if (kind == 'p')
			error = read_text(request, argument, request->operands[paths++].text);
		else if (kind == 'f')
			request->flags |= argument;
		else if (kind == 't')
			error = read_text(request, argument, request->text);
		else if (kind == 'v')
			*(values++ ? &request->second_value : &request->value) = argument;
		else if (kind == 'h')
			error = read_open_how(request, argument, notification->data.args[i + 1]), values++;
		else if (kind == 's')
			error = take_socket(request, argument);
		else if (kind == 'b' && notification->data.args[i + 1] >= sizeof request->data)
			error = trap->verb == BIND ? -EINVAL : -E2BIG;
		else if (kind == 'b')
			error = read_bytes(request, argument, request->data, notification->data.args[i + 1]);
		else
			error = read_times(request, argument, kind);
	}
	if (error)
		return error;
	/* gVisor reaches a mount's files one name at a time. A longer path is the runtime's own. */
	if (!settings.shares_the_kernel && strchr(request->operands[0].text, '/'))
		return LET_THROUGH;
	if (trap->verb == BIND) {
		struct sockaddr_un *address = (void *)request->data;
		int length = request->value - offsetof(struct sockaddr_un, sun_path);
		if (length > 0 && request->value <= sizeof *address && address->sun_family == AF_UNIX)
			sprintf(request->operands[0].text, "%.*s", length, address->sun_path);
	}
	for (int i = 0; i < (paths ?: 1) && !error; i++)
		error = open_start(request, &request->operands[i], starts[i]);
	if (!error && (request->resolve & RESOLVE_IN_ROOT || *request->operands->text == '/'))
		error = OR_ERRNO(request->root = request->resolve & RESOLVE_IN_ROOT ?
					 dup(request->operands[0].start) : open_of_caller(request, "root", O_PATH));
	/* Its number may be another thread's by now. */
	return caller_still_waits(request) ? error : -EINTR;
}

void release_request(struct request *request)
{
	close_if_open(&request->root);
	close_if_open(&request->socket);
	for (struct operand *operand = request->operands; operand < request->operands + 2; operand++) {
		leave_folder(operand);
		close_if_open(&operand->start);
		close_if_open(&operand->object);
		leave_spot(&operand->spot);
	}
}
