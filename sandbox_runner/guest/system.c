/* From a bare kernel to mounted disks, and the helpers that everything here uses. */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/random.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

/* The recorder looks for these words on the console. */
_Noreturn void die(const char *subject)
{
	dprintf(2, "sandtrail-guest: %s: %s\n", subject, strerror(errno));
	tcdrain(2);
	reboot(RB_AUTOBOOT);
	_exit(STATUS_FAILED);
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t length)
{
	if (!length) /* then either pointer may be NULL */
		return;
	if (buffer->length + length > buffer->capacity) {
		buffer->capacity = 2 * (buffer->length + length);
		if (!(buffer->bytes = realloc(buffer->bytes, buffer->capacity)))
			die("buffer");
	}
	memcpy(buffer->bytes + buffer->length, bytes, length);
	buffer->length += length;
}

void buffer_drop(struct buffer *buffer, size_t length)
{
	buffer->length -= length;
	if (length)
		memmove(buffer->bytes, buffer->bytes + length, buffer->length);
}

uint64_t boot_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		die(path);
	close(fd);
}

/* The number after `name` in a cgroup's file. */
uint64_t read_figure(const char *path, const char *name)
{
	char text[512] = "";
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
		die(path);
	close(fd);
	char *found = strstr(text, name);
	return found ? strtoull(found + strlen(name), NULL, 10) : 0;
}

void mount_at(const char *source, const char *folder, const char *kind, unsigned long flags,
	      const char *options)
{
	mkdir(folder, 0755);
	if (mount(source, folder, kind, flags, options))
		die(folder);
}

void reseed(const void *bytes, size_t length)
{
	int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	if (fd < 0 || write(fd, bytes, length) < 0 || (ioctl(fd, RNDRESEEDCRNG) && errno != ENODATA))
		die("/dev/urandom");
	close(fd);
}

/* Their names sort in the order in which they depend on each other. */
static void load_modules(void)
{
	glob_t found = { 0 };
	glob("/modules/*", 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int fd = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
		if (syscall(SYS_finit_module, fd, "", 0) && errno != EEXIST && errno != ENODEV)
			die(found.gl_pathv[i]);
		close(fd);
	}
}

void boot(void)
{
	umask(0);
	mount_at("devtmpfs", "/dev", "devtmpfs", 0, NULL);
	mount_at("proc", "/proc", "proc", 0, NULL);
	mount_at("sysfs", "/sys", "sysfs", 0, NULL);
	mount_at("cgroup2", "/cgroup", "cgroup2", 0, NULL);
	load_modules();
	mount_at("/dev/vda", "/lower", "ext4", MS_RDONLY, NULL);
	mount_at("/dev/vdb", "/scratch", "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME, "noinit_itable");
	write_file("/cgroup/cgroup.subtree_control", "+memory");
	/* So that too large a request hits the limit, which is recorded, and does not just fail. */
	write_file("/proc/sys/vm/overcommit_memory", "1");
	write_file("/proc/self/oom_score_adj", "-1000");
	if (mkdir(CGROUP, 0755) || mkdir(THROTTLED_CGROUP, 0755) || mkdir(TREES, 0755))
		die("mkdir");
}
