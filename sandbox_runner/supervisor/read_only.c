/* Read-only views of the host's folders, in a mount namespace that only the runtime has.
 *
 * gVisor enforces "ro" only in its own kernel, and runsc of 2024 obeys O_TRUNC before it checks. */
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOUNT_SETATTR 442 /* on every architecture */
#define RECURSIVE 0x8000

static void map_to_itself(const char *file, unsigned id)
{
	int fd = open(file, O_WRONLY | O_CLOEXEC);
	if (fd < 0 || dprintf(fd, "%u %u 1", id, id) < 0 || close(fd))
		die(file);
}

/* In it a plain user may mount, and the guard may read all of that user's files. */
void enter_a_user_namespace(void)
{
	unsigned uid = geteuid(), gid = getegid();
	if (unshare(CLONE_NEWUSER))
		die("cannot make a mount namespace");
	int fd = open("/proc/self/setgroups", O_WRONLY | O_CLOEXEC);
	if (fd < 0 || write(fd, "deny", 4) != 4 || close(fd))
		die("/proc/self/setgroups");
	map_to_itself("/proc/self/uid_map", uid);
	map_to_itself("/proc/self/gid_map", gid);
}

/* Before Linux 5.12 it cannot cover the mounts below. */
static int make_read_only(const char *place)
{
	uint64_t attributes[4] = { MS_RDONLY };
	struct statvfs status;
	if (!syscall(MOUNT_SETATTR, AT_FDCWD, place, RECURSIVE, attributes, sizeof attributes))
		return 0;
	if (errno != ENOSYS || statvfs(place, &status))
		return -1;
	unsigned long locked = status.f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
	return mount(NULL, place, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | locked, NULL);
}

void show_read_only(char **sources, int count)
{
	if (unshare(CLONE_NEWNS))
		die("cannot make a mount namespace");
	if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL))
		die("cannot leave the host's mounts");
	for (int i = 0; i < count; i++) {
		char place[32];
		snprintf(place, sizeof place, "read-only/%d", i);
		if (mount(sources[i], place, NULL, MS_BIND | MS_REC, NULL) || make_read_only(place))
			die(sources[i]);
	}
}
