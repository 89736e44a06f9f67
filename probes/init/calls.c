/* The commands that the recorder asked for, from fork to the report of their exit. */
#include "init.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct call {
	struct call *next;
	uint32_t id;
	pid_t pid;
	int go_fd;
	bool exited;
	int32_t status;
};

/* Descriptors in pairs, of which the init keeps one and the child the other. */
enum { END_STDIN, END_STDOUT, END_STDERR, END_RESULTS, END_GO, END_COUNT };
struct ends {
	int init[END_COUNT], child[END_COUNT];
};

static struct call *calls;

static struct call *find_call(uint32_t id)
{
	struct call *call = calls;
	while (call && call->id != id)
		call = call->next;
	return call;
}

static void close_each(const int *fds)
{
	for (int i = 0; i < END_COUNT; i++)
		if (fds[i] >= 0)
			close(fds[i]);
}

static bool open_pipe(struct ends *ends, int index)
{
	int pair[2];
	bool child_writes = index != END_STDIN && index != END_GO;
	if (pipe2(pair, O_CLOEXEC))
		return false;
	ends->child[index] = pair[child_writes];
	ends->init[index] = pair[!child_writes];
	return true;
}

static bool open_stdio(struct ends *ends, const struct spawn_request *request)
{
	if (!(request->flags & SPAWN_TERMINAL))
		return open_pipe(ends, END_STDIN) && open_pipe(ends, END_STDOUT) &&
		       open_pipe(ends, END_STDERR) &&
		       (!(request->flags & SPAWN_RESULTS) || open_pipe(ends, END_RESULTS));
	int master = terminal_open(request->window, &ends->child[END_STDIN]);
	return (ends->init[END_STDOUT] = master) >= 0 &&
	       (ends->init[END_STDIN] = fcntl(master, F_DUPFD_CLOEXEC, 3)) >= 0;
}

static bool open_ends(struct ends *ends, const struct spawn_request *request)
{
	memset(ends, -1, sizeof *ends);
	/* Only their owner can open them again, as /dev/stdout. */
	bool opened = !act_as(request->uid) && open_stdio(ends, request);
	if (act_as(INIT_UID))
		end_sandbox();
	return opened && open_pipe(ends, END_GO);
}

static _Noreturn void run_child(struct ends *ends, struct spawn_request *request)
{
	bool on_terminal = request->flags & SPAWN_TERMINAL;
	setsid();
	int streams = ends->child[END_RESULTS] < 0 ? END_RESULTS : END_GO;
	for (int fd = 0; fd < streams; fd++)
		dup2(ends->child[on_terminal ? END_STDIN : fd], fd);
	if (on_terminal)
		ioctl(0, TIOCSCTTY, 0);
	close_all_but(streams, ends->child[END_GO]);

	/* Do nothing until the recorder knows which call this pid belongs to. */
	char go;
	if (read(ends->child[END_GO], &go, 1) != 1)
		_exit(125);
	run_command(request, (char *)(request + 1));
}

void call_spawn(uint32_t id, char *payload, size_t length)
{
	struct spawn_request *request = (struct spawn_request *)payload;
	struct ends ends;
	if (length < sizeof *request)
		end_sandbox();
	pid_t pid = open_ends(&ends, request) ? fork() : -1;
	if (pid == 0)
		run_child(&ends, request);

	int32_t pid_or_error = pid > 0 ? pid : -errno;
	close_each(ends.child);
	line_send(FRAME_SPAWNED, id, &pid_or_error, sizeof pid_or_error);
	if (pid < 0) {
		close_each(ends.init);
		return;
	}
	struct call *call = allocate(sizeof *call);
	*call = (struct call){ calls, id, pid, ends.init[END_GO], false, 0 };
	calls = call;
	for (int fd = 0; fd < END_GO; fd++)
		if (ends.init[fd] >= 0)
			stream_add(STREAM_OF(id, fd), ends.init[fd], fd != END_STDIN);
}

void call_go(uint32_t id)
{
	struct call *call = find_call(id);
	if (call && write(call->go_fd, "", 1) != 1 && !call->exited)
		kill(call->pid, SIGKILL);
}

void call_signal(uint32_t id, int number)
{
	struct call *call = find_call(id);
	if (call && !call->exited && kill(-call->pid, number))
		kill(call->pid, number);
}

void call_resize(uint32_t id, uint32_t window)
{
	struct stream *master = stream_find(STREAM_OF(id, END_STDOUT));
	if (master)
		terminal_resize(master->fd, window);
}

void calls_reap(void)
{
	int status;
	pid_t pid;
	while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
		for (struct call *call = calls; call; call = call->next) {
			if (call->pid != pid || call->exited)
				continue;
			call->exited = true;
			call->status = status;
			stream_close(STREAM_OF(call->id, END_STDIN));
			for (int fd = END_STDOUT; fd < END_GO; fd++)
				stream_start_draining(STREAM_OF(call->id, fd));
		}
	}
}

void calls_report_exits(void)
{
	for (struct call **link = &calls; *link;) {
		struct call *call = *link;
		bool is_over = call->exited;
		for (int fd = END_STDOUT; fd < END_GO; fd++)
			is_over = is_over && stream_is_drained(STREAM_OF(call->id, fd));
		if (!is_over) {
			link = &call->next;
			continue;
		}
		/* Closed only now: this traced call brings the count of dropped messages up to date. */
		close(call->go_fd);
		line_send(FRAME_EXITED, call->id, &call->status, sizeof call->status);
		*link = call->next;
		free(call);
	}
}
