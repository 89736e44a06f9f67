/* Runs a sandbox's runtime on the host, and outlives it.
 *
 *     keeper LIFELINE_FD FORBIDDEN_MODE_BITS [CGROUP_FOLDER...] -- PROGRAM ARGUMENT...
 *
 * The runtime joins the cgroups and is barred from giving any file the forbidden mode bits. When
 * the lifeline closes, the recorder is dead: the keeper kills the sandbox, even a paused one, and
 * removes the cgroups. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "Sandtrail runs on x86-64 and arm64"
#endif
#define SYSCALL_FCHMODAT2 452

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define CHECK_MODE(number, argument, bits)                                              \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4), LOAD(args[argument]),        \
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, 1),                       \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), ALLOW

static _Noreturn void die(const char *subject)
{
	fprintf(stderr, "%s: %s\n", subject, strerror(errno));
	_exit(125);
}

/* On the host and not in the sandbox, so that the refused call is still seen and recorded. */
static void forbid_mode_bits(unsigned bits)
{
	struct sock_filter rules[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		LOAD(nr),
#ifdef SYS_open
		CHECK_MODE(SYS_open, 2, bits),
		CHECK_MODE(SYS_creat, 1, bits),
		CHECK_MODE(SYS_chmod, 1, bits),
		CHECK_MODE(SYS_mknod, 1, bits),
#endif
		CHECK_MODE(SYS_openat, 3, bits),
		CHECK_MODE(SYS_fchmod, 1, bits),
		CHECK_MODE(SYS_fchmodat, 2, bits),
		CHECK_MODE(SYSCALL_FCHMODAT2, 2, bits),
		CHECK_MODE(SYS_mknodat, 2, bits),
		ALLOW,
	};
	struct sock_fprog program = { sizeof rules / sizeof *rules, rules };
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		die("cannot install the filter against setuid files");
}

static void join_cgroup(const char *folder)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/cgroup.procs", folder);
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0 || write(fd, "0", 1) != 1)
		die(path);
}

/* As a subreaper, the keeper inherits each layer of the runtime when the one above it dies. */
static void kill_descendants(void)
{
	do {
		FILE *children = fopen("/proc/thread-self/children", "re");
		for (int pid; children && fscanf(children, "%d", &pid) == 1;)
			kill(pid, SIGKILL);
		if (children)
			fclose(children);
	} while (waitpid(-1, NULL, __WALL) > 0);
}

int main(int argc, char **argv)
{
	int separator = 3;
	while (separator < argc && strcmp(argv[separator], "--"))
		separator++;
	if (separator + 1 >= argc) {
		fputs("usage: keeper LIFELINE_FD MODE_BITS [CGROUP...] -- PROGRAM ARGUMENT...\n", stderr);
		return 2;
	}
	int lifeline = atoi(argv[1]);
	sigset_t child_signal, before;
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_signal, &before);
	int child_signals = signalfd(-1, &child_signal, SFD_CLOEXEC);
	if (child_signals < 0 || fcntl(lifeline, F_SETFD, FD_CLOEXEC) || prctl(PR_SET_CHILD_SUBREAPER, 1))
		die("keeper");

	pid_t runtime = fork();
	if (runtime < 0)
		die("cannot start the sandbox");
	if (runtime == 0) {
		sigprocmask(SIG_SETMASK, &before, NULL);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		for (int i = 3; i < separator; i++)
			join_cgroup(argv[i]);
		forbid_mode_bits(strtoul(argv[2], NULL, 8));
		execv(argv[separator + 1], argv + separator + 1);
		die(argv[separator + 1]);
	}
	close(0); /* the init's line, which must close when the sandbox ends */

	struct pollfd watched[] = { { lifeline, POLLIN, 0 }, { child_signals, POLLIN, 0 } };
	struct signalfd_siginfo ignored;
	int status;
	while (poll(watched, 2, -1) < 0 || !watched[0].revents) {
		if (watched[1].revents && read(child_signals, &ignored, sizeof ignored) > 0 &&
		    waitpid(runtime, &status, WNOHANG) == runtime) {
			kill_descendants();
			return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
		}
	}
	kill(runtime, SIGKILL);
	kill_descendants();
	for (int i = 3; i < separator; i++)
		rmdir(argv[i]);
	return 128 + SIGKILL;
}
