/* Privileges, and the last steps from a child of the init to the user's command. */
#include "init.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STATUS_SANDTRAIL_FAILED 125

static int set_capabilities(bool keep)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[2] = { 0 };
	if (keep && syscall(SYS_capget, &header, sets))
		return -1;
	for (int i = 0; i < 2; i++)
		sets[i].effective = sets[i].permitted;
	return syscall(SYS_capset, &header, sets);
}

void become_init_user(void)
{
	if (prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) || setresuid(INIT_UID, INIT_UID, INIT_UID) ||
	    set_capabilities(true) || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)) {
		perror("init: cannot change user");
		_exit(1);
	}
}

/* Changes the owner of what the init creates. INIT_UID changes it back. */
int act_as(uid_t uid)
{
	return setresuid(-1, uid, -1) || set_capabilities(true) || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
}

/* Keeps those below `first` too. */
void close_all_but(int first, int keep)
{
	if (keep > first)
		syscall(SYS_close_range, first, keep - 1, 0);
	syscall(SYS_close_range, keep < first ? first : keep + 1, ~0U, 0);
}

static _Noreturn void fail(int status, const char *subject, const char *reason)
{
	dprintf(2, "sandtrail: %s: %s\n", subject, reason);
	_exit(status);
}

static void become_workload(const struct spawn_request *request)
{
	struct rlimit processes = { request->max_processes, request->max_processes };
	for (int capability = 0; !prctl(PR_CAPBSET_DROP, capability, 0, 0, 0); capability++)
		;
	if (errno != EINVAL || setgroups(0, NULL) ||
	    setresgid(request->gid, request->gid, request->gid) ||
	    setresuid(request->uid, request->uid, request->uid) ||
	    (request->max_processes && setrlimit(RLIMIT_NPROC, &processes)) ||
	    set_capabilities(false) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		fail(STATUS_SANDTRAIL_FAILED, "cannot drop privileges", strerror(errno));
}

/* Searches without trying each place, so that the record has one exec and not one for each. */
static const char *find_program(const char *name)
{
	static char candidate[PATH_MAX];
	const char *folders = getenv("PATH");
	if (strchr(name, '/'))
		return name;
	while (folders && *folders) {
		int length = strcspn(folders, ":");
		struct stat status;
		snprintf(candidate, sizeof candidate, "%.*s%s%s", length, folders, length ? "/" : "", name);
		if (!stat(candidate, &status) && S_ISREG(status.st_mode) && (status.st_mode & 0111))
			return candidate;
		folders += length + (folders[length] == ':');
	}
	/* Not found. Fail on a real exec all the same, to put the attempt on record. */
	snprintf(candidate, sizeof candidate, "/.sandtrail/not-on-path/%s", name);
	return candidate;
}

static char **take_strings(char **cursor, uint32_t count)
{
	char **list = allocate((count + 1) * sizeof *list);
	for (uint32_t i = 0; i < count; i++) {
		list[i] = *cursor;
		*cursor += strlen(*cursor) + 1;
	}
	return list;
}

_Noreturn void run_command(const struct spawn_request *request, char *strings)
{
	char *folder = *take_strings(&strings, 1);
	char **argv = take_strings(&strings, request->argc);
	environ = take_strings(&strings, request->envc);

	become_workload(request);
	umask(022);
	if (chdir(folder))
		fail(STATUS_SANDTRAIL_FAILED, folder, strerror(errno));

	sigset_t none;
	sigemptyset(&none);
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigprocmask(SIG_SETMASK, &none, NULL);

	/* Given a path, execvp only adds the shell for scripts that have no #! line. */
	execvp(find_program(argv[0]), argv);
	if (errno == ENOENT)
		fail(127, argv[0], "command not found in the sandbox");
	fail(126, argv[0], strerror(errno));
}
