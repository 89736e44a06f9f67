/* The recorder, the commands, and the clients of the intake and the proxy. */
#include "../harness.h"

#include "probes/init/init.h"

static int recorder, clients[4] = { -1, -1, -1, -1 };

/* There is only one user here. */
int fake_setresuid(uid_t real, uid_t effective, uid_t saved) { return 0; }
int fake_setresgid(gid_t real, gid_t effective, gid_t saved) { return 0; }
int fake_setgroups(size_t count, const gid_t *groups) { return 0; }
int fake_usleep(useconds_t time) { return 0; }

/* A command prints its arguments on each stream. One named cat goes on with its input. */
int fake_execvp(const char *program, char *const *argv)
{
	char bytes[4096];
	if (access(program, F_OK))
		return -1;
	for (char *const *word = argv; *word; word++)
		for (int fd = 1; fd <= 3; fd++)
			write(fd, *word, strlen(*word));
	for (ssize_t length; !strcmp(*argv, "cat") && (length = read(0, bytes, sizeof bytes)) > 0;)
		write(1, bytes, length);
	_exit(0);
}

/* The init believes a request's counts, which only the recorder writes. So these are never too
 * high: `spawn CALL FLAGS WINDOW ARGC STRINGS`. */
static void spawn(void)
{
	uint32_t strings = 1;
	for (size_t i = 0; i < step.lengths[5]; i++)
		strings += !step.words[5][i];
	uint32_t argc = number(4) % strings;
	struct spawn_request request = { number(2), number(3), 0, 0, 0, argc, strings - 1 - argc };
	struct frame_header header = { FRAME_SPAWN, number(1), sizeof request + step.lengths[5] };
	if (argc)
		write(recorder, &header, sizeof header), write(recorder, &request, sizeof request), send_word(recorder, 5);
}

static void take_a_step(void)
{
	int *client = &clients[number(1) % 4];
	if (step_is("spawn"))
		spawn();
	else if (step_is("frame") && (uint32_t)number(1) != FRAME_SPAWN)
		send_step(recorder);
	else if (step_is("connect"))
		close(*client), *client = connect_to(number(2));
	else if (step_is("say"))
		send_word(*client, 2);
	else if (step_is("hear"))
		drain(*client);
	else if (step_is("leave"))
		close(*client), *client = -1;
}

/* The script goes on when the init has nothing to do. `wait` gives the commands time. */
int fake_poll(struct pollfd *slots, nfds_t count, int timeout_ms)
{
	int ready;
	for (int wait_ms = 0; drain(recorder), !(ready = poll(slots, count, wait_ms)) && !wait_ms;) {
		if (next_step())
			take_a_step(), wait_ms = step_is("wait") ? 5 : 0;
		else
			shutdown(recorder, SHUT_WR);
	}
	return ready;
}

void play(void)
{
	MUST(!mkdir("/dev/pts", 0755) && !mount("devpts", "/dev/pts", "devpts", 0, "ptmxmode=666"));
	MUST(!symlink("pts/ptmx", "/dev/ptmx") && !mknod("/echo", S_IFREG | 0755, 0) && !mknod("/cat", S_IFREG | 0755, 0));
	recorder = peer_at(0);
	program_main(1, (char *[]){ "init", NULL });
}
