/* The workload's files, the recorder, and the servers that `sandtrail` talks to in a sandbox.
 * `sandtrail WORD...` runs it. While it waits, the steps after that go on. */
#include "../harness.h"

#include "probes/init/intake.h"

#define SERVER_PORT 8000

static int input, output, server, intake, accepted[4] = { -1, -1, -1, -1 };

/* The sandbox's `mv` is not ours. */
int fake_posix_spawnp(pid_t *pid, const char *program, const void *actions, const void *attributes,
		      char *const *argv, char *const *environment) { return ENOENT; }

/* Returns false when the script has ended. */
static bool take_a_step(void)
{
	drain(output);
	if (!next_step())
		return false;
	int *connection = &accepted[number(1) % 4];
	if (step_is("accept"))
		close(*connection), *connection = accept4(number(2) ? intake : server, NULL, NULL, SOCK_NONBLOCK);
	else if (step_is("say"))
		send_word(*connection, 2);
	else if (step_is("hear"))
		drain(*connection);
	else if (step_is("leave"))
		close(*connection), *connection = -1;
	else if (step_is("end"))
		shutdown(input, SHUT_WR);
	else if (!send_step(input))
		change_files();
	return true;
}

int fake_poll(struct pollfd *slots, nfds_t count, int timeout_ms)
{
	int ready;
	while (!(ready = poll(slots, count, 0)))
		if (!take_a_step())
			exit(0);
	return ready;
}

ssize_t fake_read(int fd, void *bytes, size_t length)
{
	fake_poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, -1);
	return read(fd, bytes, length);
}

ssize_t fake_write(int fd, const void *bytes, size_t length)
{
	drain(output);
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	return write(fd, bytes, length);
}

/* The kernel lays the arguments out one after the other. */
static void run(void)
{
	char *argv[MAX_WORDS + 1] = { 0 };
	size_t size = 0;
	for (int i = 0; i < step.count; i++)
		size += strlen(step.words[i]) + 1;
	char *end = malloc(size);
	for (int i = 0; i < step.count; i++)
		end = stpcpy(argv[i] = end, step.words[i]) + 1;
	program_main(step.count, argv);
}

void play(void)
{
	input = peer_at(0), output = peer_at(1);
	server = listen_on(SERVER_PORT), intake = listen_on(INTAKE_PORT);
	mount_scratch("/other");
	while (take_a_step())
		if (step_is("sandtrail"))
			run();
}
