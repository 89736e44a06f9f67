/* The namespaces in which the init runs. Nothing of the agent, the disks or vsock shows in them. */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#ifndef OPEN_TREE_CLONE /* before glibc 2.36 */
#include <linux/mount.h>
#endif

#define INIT "/.sandtrail/init"
#define READ_ONLY (MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV)

static struct planned_mount {
	struct planned_mount *next;
	char *source, *destination;
	bool read_only;
	int fd;
} *plan, **plan_end = &plan;

/* A tree whose name starts with r is read-only. */
void sandbox_plan_mount(const char *tree, const char *destination)
{
	struct planned_mount *planned = calloc(1, sizeof *planned);
	if (!planned || asprintf(&planned->source, TREES "/%s", tree) < 0)
		die(destination);
	planned->destination = strdup(destination);
	planned->read_only = tree[0] == 'r';
	*plan_end = planned;
	plan_end = &planned->next;
}

static struct sockaddr as_address(uint32_t address)
{
	struct sockaddr generic;
	memcpy(&generic, &(struct sockaddr_in){ AF_INET, 0, { address }, { 0 } }, sizeof generic);
	return generic;
}

static void set_up_network(const struct start *start)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct rtentry route = { .rt_dst = as_address(0), .rt_genmask = as_address(0),
				 .rt_gateway = as_address(start->gateway), .rt_flags = RTF_UP | RTF_GATEWAY };
	if (ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP }))
		die("lo");
	if (start->address &&
	    (ioctl(fd, SIOCSIFADDR, &(struct ifreq){ .ifr_name = "eth0", .ifr_addr = as_address(start->address) }) ||
	     ioctl(fd, SIOCSIFNETMASK, &(struct ifreq){ .ifr_name = "eth0", .ifr_addr = as_address(start->netmask) }) ||
	     ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "eth0", .ifr_flags = IFF_UP }) ||
	     ioctl(fd, SIOCADDRT, &route)))
		die("eth0");
	close(fd);
}

static void enter_the_root(void)
{
	mkdir("/scratch/upper", 0755);
	mkdir("/scratch/work", 0755);
	mount_at("overlay", "/root", "overlay", MS_NOSUID | MS_NODEV,
		 "lowerdir=/lower,upperdir=/scratch/upper,workdir=/scratch/work");
	for (struct planned_mount *planned = plan; planned; planned = planned->next)
		if ((planned->fd = syscall(SYS_open_tree, AT_FDCWD, planned->source, OPEN_TREE_CLONE | O_CLOEXEC)) < 0)
			die(planned->destination);
	const char *own[] = { "/dev", "/proc", "/sys", "/cgroup", "/lower", "/scratch", NULL };
	for (const char **folder = own; *folder; folder++)
		if (umount2(*folder, MNT_DETACH))
			die(*folder);
	if (chdir("/root") || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") || chdir("/"))
		die("cannot enter the root disk");
}

static void make_devices(void)
{
	static const struct { const char *path; int major, minor; } devices[] = {
		{ "/dev/null", 1, 3 },	 { "/dev/zero", 1, 5 },	   { "/dev/full", 1, 7 },
		{ "/dev/random", 1, 8 }, { "/dev/urandom", 1, 9 }, { "/dev/tty", 5, 0 },
	};
	mount_at("tmpfs", "/dev", "tmpfs", MS_NOSUID, "mode=755");
	mount_at("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777");
	mount_at("devpts", "/dev/pts", "devpts", MS_NOSUID, "ptmxmode=666,mode=620");
	for (size_t i = 0; i < sizeof devices / sizeof *devices; i++)
		if (mknod(devices[i].path, S_IFCHR | 0666, makedev(devices[i].major, devices[i].minor)))
			die(devices[i].path);
	if (symlink("pts/ptmx", "/dev/ptmx") || symlink("/proc/self/fd", "/dev/fd") ||
	    symlink("/proc/self/fd/0", "/dev/stdin") || symlink("/proc/self/fd/1", "/dev/stdout") ||
	    symlink("/proc/self/fd/2", "/dev/stderr"))
		die("/dev");
}

static void attach(const struct planned_mount *planned)
{
	char *path = planned->destination;
	struct stat source;
	for (char *slash = path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		mkdir(path, 0755);
	}
	if (!fstat(planned->fd, &source) && S_ISDIR(source.st_mode))
		mkdir(path, 0755);
	else
		mknod(path, S_IFREG | 0644, 0);
	if (syscall(SYS_move_mount, planned->fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) ||
	    (planned->read_only && mount(NULL, path, NULL, READ_ONLY, NULL)))
		die(path);
}

static _Noreturn void become_the_init(const struct start *start, int init_fd)
{
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	write_file("/proc/self/oom_score_adj", "0");
	write_file(THROTTLED_CGROUP "/cgroup.procs", "0");
	enter_the_root();
	mount_at("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
	make_devices();
	if (start->usr_is_read_only) {
		mount_at("/usr", "/usr", NULL, MS_BIND, NULL);
		mount_at(NULL, "/usr", NULL, READ_ONLY, NULL);
	}
	for (struct planned_mount *planned = plan; planned; planned = planned->next)
		attach(planned);
	if (unshare(CLONE_NEWCGROUP) || sethostname("sandbox", 7) || setsid() < 0 || dup2(init_fd, 0) < 0 ||
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 65536, 65536 }))
		die("the sandbox's init");
	install_filter(start->forbidden_bits, true);
	execl(INIT, INIT, NULL);
	die(INIT);
}

/* Returns the init's connection. */
int sandbox_start(const struct start *start)
{
	char limit[32];
	int ends[2];
	snprintf(limit, sizeof limit, "%llu", (unsigned long long)start->memory_bytes);
	write_file(CGROUP "/memory.max", limit);
	set_up_network(start);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		die("socketpair");
	long child = syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | SIGCHLD, 0, 0, 0, 0);
	if (child < 0)
		die("clone");
	if (!child)
		become_the_init(start, ends[1]);
	close(ends[1]);
	return ends[0];
}
