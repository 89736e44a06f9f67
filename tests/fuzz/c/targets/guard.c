/* A workload whose syscalls really are trapped, and the recorder. The first step has the settings:
 * SHARES_THE_KERNEL PROTECTS HIDES CONFINES_READING ANSWERS. Then a step is `order WORDS`,
 * `name TEXT` for its name in /proc, or a syscall and its arguments. One that starts with a digit
 * or - is a number, and any other a pointer. */
#include "../harness.h"

#include "sandbox_runner/supervisor/supervisor.h"

#include <pthread.h>
#include <regex.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>

#define CALL(name) { #name, SYS_##name }
#define ORDER(words) write(orders, words, sizeof words)
#define FIRST_OWN_FD 200

static const struct {
	const char *name;
	long number;
} calls[] = {
	CALL(openat), CALL(openat2), CALL(unlinkat), CALL(mkdirat), CALL(mknodat), CALL(symlinkat), CALL(linkat),
	CALL(renameat2), CALL(fchmod), CALL(fchmodat), CALL(fchown), CALL(fchownat), CALL(truncate), CALL(utimensat),
	CALL(setxattr), CALL(lsetxattr), CALL(fsetxattr), CALL(removexattr), CALL(bind), CALL(execveat), CALL(umask),
	CALL(mount), CALL(write), CALL(close), CALL(ftruncate), CALL(chdir), CALL(fchdir), CALL(chroot), CALL(socket),
#ifdef SYS_open
	CALL(open), CALL(creat), CALL(rmdir), CALL(rename), CALL(utime), CALL(utimes), CALL(futimesat),
#endif
};
static int orders, questions;

_Noreturn void die(const char *subject) { _exit(STATUS_FAILED); }
int fake_usleep(useconds_t time) { return usleep(100); }

/* A user namespace of one user has no groups to drop. */
long fake_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	return number == SYS_setgroups ? 0 : syscall(number, a, b, c, d, e, f);
}

/* No device can be made here, so a file of this mode passes for /dev/tty. */
int fake_fstat(int fd, struct stat *status)
{
	int failed = fstat(fd, status);
	if (!failed && status->st_mode == (S_IFREG | 01600))
		status->st_mode = S_IFCHR | 0666, status->st_rdev = makedev(5, 0);
	return failed;
}

/* A mutated pattern would only fuzz the C library. */
int fake_regcomp(regex_t *compiled, const char *pattern, int flags)
{
	return regcomp(compiled, "secret", flags);
}

/* In turn: s stages, n refuses, w lets it wait once, and any other letter allows. */
static void *answer_questions(void *answers)
{
	static char question[512 * 1024];
	for (const char *next = answers; read(questions, question, sizeof question) > 0;) {
		char letter = *next ? *next++ : 'y';
		bool may_wait = strcmp(question, "publish") && strcmp(question, "announce");
		int32_t answer = letter == 's' && !strcmp(question, "create") ? 1 : letter == 'n' ? -EACCES :
				 letter == 'w' && may_wait ? -4096 : 0;
		write(questions, &answer, sizeof answer);
	}
	return NULL;
}

static void confirm(void)
{
	char done;
	ORDER("confirm");
	read(orders, &done, 1);
}

static void interrupt(int number) {}

static void take_a_step(void)
{
	long arguments[6];
	for (int i = 0; i < 6; i++) {
		const char *word = step.words[i + 1];
		arguments[i] = *word && strchr("-0123456789", *word) ? (long)number(i + 1) : (long)word;
	}
	/* Those are the harness's. */
	if ((step_is("write") || step_is("close")) && (unsigned)arguments[0] >= FIRST_OWN_FD)
		return;
	if (step_is("name"))
		prctl(PR_SET_NAME, step.words[1]);
	if (step_is("order") && step.lengths[1])
		send_word(orders, 1), confirm();
	for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
		if (!step_is(calls[i].name))
			continue;
		ualarm(5000, 5000); /* out of a FIFO */
		fake_syscall(calls[i].number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
		ualarm(0, 0);
	}
}

static _Noreturn void be_the_workload(int handover)
{
	int listener = guard_install_traps();
	write(handover, &listener, sizeof listener);
	ORDER("keep\0/w\0/home/project\0/w");
	ORDER("keep\0/w/inner\0/home/project/inner\0/w/inner");
	ORDER("place\0/lent\0/lent\0/lent");
	ORDER("changes\0");
	ORDER("reads\0");
	ORDER("log\0/log");
	ORDER("epoch\0" "1\0" "4000000");
	ORDER("begin");
	ORDER("arm\0/empty");
	confirm();
	syscall(SYS_close_range, 3, FIRST_OWN_FD - 1, 0);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	signal(SIGPIPE, SIG_IGN);
	while (next_step())
		take_a_step();
	_exit(0);
}

static int open_pair(int *its)
{
	int pair[2];
	MUST(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
	*its = pair[0];
	return out_of_the_way(pair[1]);
}

void play(void)
{
	char description[64];
	int its_orders, its_questions, handover[2], listener;
	pthread_t recorder;
	next_step();
	mount_scratch("/w"), mount_scratch("/w/inner"), mount_scratch("/lent");
	MUST(!mkdir("/log", 0700) && !mkdir("/empty", 0755));
	orders = open_pair(&its_orders), questions = open_pair(&its_questions);
	sprintf(description, "%d,%d,0,0,%d,%d,%d,0", its_orders, its_questions, !!number(1), !!number(2), !!number(3));
	guard_configure(description, number(0), 06000);
	MUST(!pipe(handover));
	pid_t workload = fork();
	if (!workload)
		be_the_workload(handover[1]);
	close(handover[1]);
	MUST(read(handover[0], &listener, sizeof listener) == sizeof listener);
	MUST((listener = syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, workload, 0), listener, 0)) >= 0);
	MUST(!pthread_create(&recorder, NULL, answer_questions, step.words[4]));
	guard_start(listener, getpid());
	TEMP_FAILURE_RETRY(waitpid(workload, NULL, 0));
	guard_finish();
}
