/* Runs a sandbox's runtime on the host, and outlives it.
 *
 *     supervisor -l LIFELINE_FD -m FORBIDDEN_MODE_BITS [-c CGROUP]... [-n NETWORK] [-k] [-b BACKPRESSURE]
 *                [-g GUARD] [-r SOURCE]... [-d STATUS_FD -p PID_FILE -s SIGNAL] -- PROGRAM...
 *
 * The runtime joins the cgroups and is barred from giving any file the forbidden mode bits. With -k
 * the sandbox shares this kernel. The nth SOURCE appears at read-only/N. guard/guard.h describes -g.
 * When the lifeline closes, the recorder is dead: the supervisor kills the sandbox, even a paused
 * one, and removes the cgroups. A byte on it leaves them for the next runtime.
 *
 * With -d the runtime only creates the sandbox, whose process a container engine then inherits. The
 * runtime's status goes to STATUS_FD, and the supervisor goes on to watch the process in PID_FILE.
 * That process gets SIGNAL when the supervisor dies. */
#include "supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_CGROUPS 8

_Noreturn void die(const char *subject)
{
	fprintf(stderr, "%s: %s\n", subject, strerror(errno));
	_exit(STATUS_FAILED);
}

static void join_cgroup(const char *folder)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/cgroup.procs", folder);
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0 || write(fd, "0", 1) != 1)
		die(path);
}

/* As a subreaper, the supervisor inherits each layer of the runtime when the one above it dies. */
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

/* Sends `fd`, or receives one if it is -1. */
static int pass_descriptor(int socket, int fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof fd)];
	} control = { { CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { NULL, 0, &(struct iovec){ &(char){ 0 }, 1 }, 1, &control, sizeof control, 0 };
	memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
	if ((fd < 0 ? recvmsg(socket, &message, MSG_CMSG_CLOEXEC) : sendmsg(socket, &message, 0)) != 1)
		return -1;
	return *(int *)memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
}

/* A parent's death signal, for a process that is no child: whichever end of this pipe is closed
 * first, the kernel signals the owner of the other. SIGKILL would not do, as the init of a pid
 * namespace ignores it from this source. */
static bool signal_at_our_death(int pid, int number)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC))
		return false;
	for (int i = 0; i < 2; i++)
		if (fcntl(ends[i], F_SETOWN, pid) || fcntl(ends[i], F_SETSIG, number) || fcntl(ends[i], F_SETFL, O_ASYNC))
			return false;
	return true;
}

static int watch_what_was_created(int status, int status_fd, const char *pid_file, int death_signal, int lifeline,
				  bool is_guarded)
{
	FILE *file = status ? NULL : fopen(pid_file, "re");
	int pid, sandbox = file && fscanf(file, "%d", &pid) == 1 ? syscall(SYS_pidfd_open, pid, 0) : -1;
	struct pollfd watched[] = { { sandbox, POLLIN, 0 }, { lifeline, POLLIN, 0 } };
	signal(SIGPIPE, SIG_IGN);
	if (sandbox >= 0 && signal_at_our_death(pid, death_signal) && write(status_fd, "", 1) == 1)
		while (poll(watched, 2, -1) < 0)
			;
	if (sandbox >= 0 && !syscall(SYS_pidfd_send_signal, sandbox, SIGKILL, NULL, 0))
		poll(watched, 1, -1);
	if (is_guarded)
		guard_finish();
	return 0;
}

int main(int argc, char **argv)
{
	const char *cgroups[MAX_CGROUPS], *network = NULL, *guard = NULL, *pid_file = NULL;
	int cgroup_count = 0, lifeline = -1, alarms = -1, status_fd = -1, death_signal = 0;
	char *read_only[argc];
	int read_only_count = 0;
	unsigned forbidden_bits = 0;
	bool shares_the_kernel = false;
	for (int option; (option = getopt(argc, argv, "+l:m:c:n:kb:g:r:d:p:s:")) != -1;) {
		if (option == 'l')
			lifeline = atoi(optarg);
		else if (option == 'm')
			forbidden_bits = strtoul(optarg, NULL, 8);
		else if (option == 'c' && cgroup_count < MAX_CGROUPS)
			cgroups[cgroup_count++] = optarg;
		else if (option == 'n')
			network = optarg;
		else if (option == 'k')
			shares_the_kernel = true;
		else if (option == 'r')
			read_only[read_only_count++] = optarg;
		else if (option == 'g')
			guard = optarg;
		else if (option == 'd')
			status_fd = atoi(optarg);
		else if (option == 'p')
			pid_file = optarg;
		else if (option == 's')
			death_signal = atoi(optarg);
		else if (option == 'b')
			alarms = backpressure_open(optarg);
		else
			return 2;
	}
	sigset_t child_signal, before;
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_signal, &before);
	int child_signals = signalfd(-1, &child_signal, SFD_CLOEXEC);
	if (child_signals < 0 || optind == argc || fcntl(lifeline, F_SETFD, FD_CLOEXEC) ||
	    (pid_file ? fcntl(status_fd, F_SETFD, FD_CLOEXEC) : prctl(PR_SET_CHILD_SUBREAPER, 1)))
		die("supervisor");

	int listener_socket[2];
	if (geteuid() && (guard || read_only_count))
		enter_a_user_namespace();
	if (guard) {
		guard_configure(guard, shares_the_kernel, forbidden_bits);
		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, listener_socket))
			die("supervisor");
	}

	pid_t runtime = fork();
	if (runtime < 0)
		die("cannot start the sandbox");
	if (runtime == 0) {
		sigprocmask(SIG_SETMASK, &before, NULL);
		for (int i = 0; i < cgroup_count; i++)
			join_cgroup(cgroups[i]);
		if (read_only_count)
			show_read_only(read_only, read_only_count);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (network && setns(open(network, O_RDONLY | O_CLOEXEC), CLONE_NEWNET))
			die(network);
		install_filter(forbidden_bits, shares_the_kernel);
		if (guard && pass_descriptor(listener_socket[1], guard_install_traps()) < 0)
			die("cannot guard the workspace");
		execv(argv[optind], argv + optind);
		die(argv[optind]);
	}
	close(0); /* the init's connection, which must close when the sandbox ends */
	if (pid_file && (!freopen("runtime.log", "a", stderr) || setvbuf(stderr, NULL, _IONBF, 0) || dup2(2, 1) < 0))
		die("supervisor"); /* those were the container's */
	if (guard) {
		close(listener_socket[1]);
		int listener = pass_descriptor(listener_socket[0], -1);
		if (listener >= 0) /* or else the runtime has said why */
			guard_start(listener, runtime);
	}
	int status = -1;
	/* If the recorder dies meanwhile, runsc fails for want of its handshake, or the status cannot be sent. */
	if (pid_file) {
		waitpid(runtime, &status, 0);
		return watch_what_was_created(status, status_fd, pid_file, death_signal, lifeline, guard);
	}
	if (alarms >= 0)
		setpriority(PRIO_PROCESS, 0, -20); /* it has milliseconds in which to freeze the sandbox */

	struct pollfd watched[] = { { lifeline, POLLIN, 0 }, { child_signals, POLLIN, 0 }, { alarms, POLLIN, 0 } };
	struct signalfd_siginfo ignored;
	bool throttling = false;
	while (poll(watched, throttling ? 2 : 3, throttling ? 2 : -1) < 0 || !watched[0].revents) {
		if (alarms >= 0)
			throttling = backpressure_update();
		if (watched[1].revents && read(child_signals, &ignored, sizeof ignored) > 0 &&
		    waitpid(runtime, &status, WNOHANG) == runtime) {
			kill_descendants();
			if (guard)
				guard_finish();
			return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
		}
	}
	kill(runtime, SIGKILL);
	kill_descendants();
	if (guard)
		guard_finish();
	if (read(lifeline, &ignored, 1) == 1)
		cgroup_count = 0;
	while (cgroup_count)
		rmdir(cgroups[--cgroup_count]);
	return 128 + SIGKILL;
}
