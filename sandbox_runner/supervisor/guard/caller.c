/* The thread whose syscall was trapped, and how a worker takes its place. */
#include "guard.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <time.h>

#define UMASK_DONE_NS 100000000

static _Atomic int64_t umask_changed_at;
static int mount_namespace = -1, network_namespace = -1;
static struct __user_cap_data_struct own_capabilities[2];
static __thread enum { INHERITED, OWN, WORKLOADS } rights;

int open_of_caller(const struct request *request, const char *name, int flags)
{
	char path[64];
	snprintf(path, sizeof path, "%d/%s", request->thread, name);
	return openat(settings.proc, path, flags | O_CLOEXEC);
}

bool read_callers_status(const struct request *request, const char *field, char *value, int size)
{
	char text[8192], label[32];
	CLOSES int fd = open_of_caller(request, "status", O_RDONLY);
	ssize_t length = read(fd, text, sizeof text - 1);
	text[length > 0 ? length : 0] = 0;
	int label_length = snprintf(label, sizeof label, "\n%s:\t", field);
	const char *found = strstr(text, label);
	if (found)
		snprintf(value, size, "%.*s", (int)strcspn(found + label_length, "\n"), found + label_length);
	return found;
}

/* Reading it is slow, so the last caller's is remembered. A umask syscall is let through, and is
 * surely done a while later. */
void take_callers_umask(const struct request *request)
{
	static __thread pid_t thread;
	static __thread int64_t read_at;
	char mask[16] = "77";
	if (!settings.shares_the_kernel || (thread == request->thread && read_at > umask_changed_at + UMASK_DONE_NS))
		return; /* gVisor applies it itself */
	thread = request->thread, read_at = time_ns(CLOCK_MONOTONIC);
	use_own_rights();
	read_callers_status(request, "Umask", mask, sizeof mask);
	umask(strtol(mask, NULL, 8));
}

void note_a_new_umask(void)
{
	umask_changed_at = time_ns(CLOCK_MONOTONIC);
}

/* Few paths need it. It is asked for in the middle of a lookup, with the workload's rights. */
int root_of_caller(struct request *request)
{
	if (request->root < 0 && settings.shares_the_kernel) {
		use_own_rights();
		request->root = open_of_caller(request, "root", O_PATH);
		use_workloads_rights();
	}
	return request->root;
}

bool caller_still_waits(const struct request *request)
{
	return !ioctl(settings.listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request->id);
}

/* A FIFO would still seem to have this end, and a program would be too busy to start. For these,
 * the guard takes a slower way, on which it closes its own copy before the caller goes on. */
static bool a_second_opener_shows(const struct request *request)
{
	const struct operand *operand = request->operands;
	mode_t mode = operand->object < 0 ? request->value : operand->status.st_mode;
	return (operand->object >= 0 && S_ISFIFO(mode)) || (request->flags & O_ACCMODE && mode & 0111);
}

/* Makes a copy of `fd` the result of the syscall. */
long give_descriptor(struct request *request, int fd)
{
	request->has_opened = true;
	struct seccomp_notif_addfd gift = { request->id, SECCOMP_ADDFD_FLAG_SEND, fd, 0, request->flags & O_CLOEXEC };
	if (!a_second_opener_shows(request))
		return OR_ERRNO(ioctl(settings.listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift)) ?: ANSWERED;
	gift.flags = 0;
	struct seccomp_notif_resp response = { request->id, ioctl(settings.listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift), 0, 0 };
	if (response.val < 0)
		return -errno;
	dup2(settings.proc, fd); /* lets go of the file; the number stays its owner's to close */
	return OR_ERRNO(ioctl(settings.listener, SECCOMP_IOCTL_NOTIF_SEND, &response)) ?: ANSWERED;
}

void enter_the_sandbox(pid_t init)
{
	struct request of_init = { .thread = init };
	if ((mount_namespace = open_of_caller(&of_init, "ns/mnt", O_RDONLY)) < 0 ||
	    (network_namespace = open_of_caller(&of_init, "ns/net", O_RDONLY)) < 0)
		die("cannot reach the sandbox's namespaces");
}

/* These change one thread, where the C library would change all. */
static void set_capabilities(bool all)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[2] = { own_capabilities[0], own_capabilities[1] };
	for (int i = 0; i < 2; i++)
		sets[i].effective = all ? sets[i].permitted : 0;
	if (syscall(SYS_capset, &header, sets))
		die("cannot change the guard's capabilities");
}

void become_a_worker(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	CLOSES int descriptors = openat(settings.proc, "self/fd", O_PATH | O_CLOEXEC);
	if (unshare(CLONE_FS) || syscall(SYS_capget, &header, own_capabilities) ||
	    ((settings.shares_the_kernel || settings.confines_reading) && syscall(SYS_setgroups, 0, NULL)))
		die("cannot start the guard");
	/* From outside the sandbox's mount namespace, its mount points could be renamed away. */
	if (settings.shares_the_kernel &&
	    (setns(mount_namespace, CLONE_NEWNS) || setns(network_namespace, CLONE_NEWNET) ||
	     syscall(SYS_setresgid, -1, settings.gid, -1) || syscall(SYS_setresuid, -1, settings.uid, -1)))
		die("cannot enter the sandbox");
	set_capabilities(true);
	umask(0);
	setpriority(PRIO_PROCESS, 0, -20); /* if it may: until it has received a syscall, a signal can fail that */
	if (fchdir(descriptors))
		die("/proc/self/fd");
}

void use_workloads_rights(void)
{
	if (rights == WORKLOADS)
		return;
	rights = WORKLOADS;
	if (!settings.shares_the_kernel)
		setfsgid(settings.gid), setfsuid(settings.uid);
	set_capabilities(false);
}

void use_own_rights(void)
{
	if (rights == OWN)
		return;
	int error = errno;
	rights = OWN;
	set_capabilities(true);
	if (!settings.shares_the_kernel)
		setfsgid(getegid()), setfsuid(geteuid());
	errno = error;
}
