/* Execs and mount calls whose results are known. Each step is a process of its own. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *no_env[] = { NULL }, *odd_env[] = { "ODD=\xff", NULL };

static void try(char *path, char *word, char **env)
{
	execve(path, (char *[]){ path, word, NULL }, env);
}

static void try_from(int fd, char *path, char *word)
{
	syscall(SYS_execveat, fd, path, (char *[]){ "name", word, NULL }, no_env, AT_EMPTY_PATH);
}

static void *in_a_thread(void *word)
{
	try("/bin/one", word, strcmp(word, "thread") ? odd_env : no_env);
	return NULL;
}

static void step(int number)
{
	pthread_t thread;
	int memory;
	switch (number) {
	case 0:
		return try("/bin/one", "again", no_env);
	case 1:
		try("/usr/bin/one", "search", no_env);
		return try("/bin/one", "search", no_env);
	case 2:
		try("/bin/closed", "fail", no_env);
		try("/bin/text", "fail", no_env);
		try("/bin/empty", "fail", no_env);
		try("/bin/orphan", "fail", no_env);
		try("/bin/loop", "fail", no_env);
		return try("/bin/one/below", "fail", no_env);
	case 3:
		try("/bin/orphan", "odd-env", odd_env);
		return try("/bin/script", "odd-env", odd_env);
	case 4:
	case 5:
		pthread_create(&thread, NULL, in_a_thread, number == 4 ? "thread" : "odd-thread");
		pause();
		return;
	case 6:
		return try_from(open("/bin/two", O_RDONLY), "", "descriptor");
	case 7:
		try_from(open("/bin", O_PATH), "gone", "folder");
		return try_from(open("/bin", O_PATH), "two", "folder");
	case 8:
		memory = memfd_create("payload", 0);
		sendfile(memory, open("/bin/one", O_RDONLY), NULL, 1 << 30);
		return try_from(memory, "", "memory");
	case 9:
		ptrace(PTRACE_ATTACH, getpid(), 0, 0);
		unshare(CLONE_NEWUSER | CLONE_NEWNS);
		openat(syscall(SYS_open_tree, AT_FDCWD, "/bin", 1 /* a clone */), "text", O_RDONLY);
	}
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		close(open("/bin/empty", O_RDONLY));
		if (!strcmp(argv[1], "again"))
			try("/bin/two", "second", no_env);
		return 0;
	}
	for (int number = 0; number <= 9; number++) {
		if (!fork()) {
			if (number == 9)
				try("/bin/missing", "mounts", no_env);
			step(number);
			_exit(0);
		}
		wait(NULL);
	}
}
