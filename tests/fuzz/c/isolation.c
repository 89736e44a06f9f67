/* libFuzzer's entry. The programs kill, mount and delete, so each input runs in a new process with
 * pid and mount namespaces of its own. There it has none of the host's files, descriptors or
 * networks, and it is never the host's root. */
#include "harness.h"

#include <grp.h>
#include <net/if.h>
#include <sanitizer/common_interface_defs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define NOBODY 65534
#define REPORT_BYTES (64 * 1024)

extern char __start___sancov_cntrs[], __stop___sancov_cntrs[];
/* Shared, because a program may have closed its stderr, or be a child that nobody waits for. */
static char *report;
static bool is_in_an_input;

const char *__asan_default_options(void)
{
	return "symbolize=0:detect_leaks=0:quarantine_size_mb=4";
}

const char *__ubsan_default_options(void)
{
	return "symbolize=0:print_stacktrace=1";
}

/* The sanitizers call it with all that they print. */
void __sanitizer_on_print(const char *text)
{
	if (is_in_an_input)
		strncat(report, text, REPORT_BYTES - 1 - strlen(report));
}

_Noreturn void fail(const char *expectation)
{
	dprintf(2, "The harness expected %s (%m)\n", expectation);
	if (is_in_an_input)
		snprintf(report, REPORT_BYTES, "The harness expected %s (%m)\n", expectation);
	_exit(1);
}

static void write_setting(const char *path, const char *format, int id)
{
	int fd = open(path, O_WRONLY);
	MUST(dprintf(fd, format, id) > 0 && !close(fd));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	if (!geteuid())
		MUST(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY) && !prctl(PR_SET_DUMPABLE, 1));
	int uid = geteuid(), gid = getegid();
	MUST(!unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS));
	write_setting("/proc/self/setgroups", "deny", 0);
	write_setting("/proc/self/uid_map", "0 %d 1", uid);
	write_setting("/proc/self/gid_map", "0 %d 1", gid);
	MUST(!ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP }));

	/* So that libFuzzer sees the coverage of every process. counters.ld gives them whole pages. */
	int shared = MAP_SHARED | MAP_ANONYMOUS, rights = PROT_READ | PROT_WRITE;
	size_t size = __stop___sancov_cntrs - __start___sancov_cntrs;
	MUST(mmap(__start___sancov_cntrs, size, rights, shared | MAP_FIXED, -1, 0) != MAP_FAILED);
	MUST((report = mmap(NULL, REPORT_BYTES, rights, shared, -1, 0)) != MAP_FAILED);
	return 0;
}

void mount_scratch(const char *folder)
{
	mkdir(folder, 0755);
	MUST(!mount("tmpfs", folder, "tmpfs", MS_NOEXEC | MS_NODEV, "size=16m,nr_inodes=4096"));
}

static void isolate(void)
{
	MUST(!prctl(PR_SET_PDEATHSIG, SIGKILL) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	mount_scratch("/tmp");
	MUST(!chdir("/tmp") && !mkdir("proc", 0755) && !mount("proc", "proc", "proc", 0, NULL));
	MUST(!syscall(SYS_pivot_root, ".", ".") && !umount2(".", MNT_DETACH) && !chdir("/"));
	MUST(!syscall(SYS_close_range, 0, ~0U, 0) && setsid() == 1 && !clearenv());
	MUST(!mkdir("/dev", 0755) && open("/dev/null", O_RDWR | O_CREAT, 0666) == 0 && dup(0) == 1 && dup(0) == 2);

	/* libFuzzer's would write its files in here. */
	__sanitizer_set_death_callback(NULL);
	const int handled[] = { SIGALRM, SIGINT, SIGTERM, SIGXFSZ, SIGUSR1, SIGUSR2, SIGABRT, SIGILL };
	for (size_t i = 0; i < sizeof handled / sizeof *handled; i++)
		signal(handled[i], SIG_DFL);
}

/* Before libFuzzer's own, which would take it for a fault. */
static void leave(void)
{
	_exit(0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	int status;
	long child = syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0);
	MUST(child >= 0);
	if (!child) {
		is_in_an_input = true;
		isolate();
		atexit(leave);
		script_begin(bytes, length);
		play();
		leave();
	}
	MUST(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
	if (*report || WIFSIGNALED(status)) {
		fprintf(stderr, "%s\nThe input ended with the wait status %d.\n", report, status);
		abort();
	}
	return 0;
}
