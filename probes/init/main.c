#include "init.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* The recorder starts nothing until it has seen this open and this chdir. */
static int prove_tracing(void)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	return chdir("/") ? -1 : null;
}

static void obey_one_frame(void)
{
	struct frame_header header;
	char *payload = line_receive(&header);
	struct stream *stream;
	uint32_t number = 0;
	if (header.length == sizeof number)
		memcpy(&number, payload, sizeof number);

	switch (header.type) {
	case FRAME_HELLO:
		close(prove_tracing());
		line_send(FRAME_HELLO, 0, NULL, 0);
		break;
	case FRAME_SPAWN:
		call_spawn(header.subject, payload, header.length);
		break;
	case FRAME_GO:
		call_go(header.subject);
		break;
	case FRAME_DATA:
		stream_take(header.subject, payload, header.length);
		break;
	case FRAME_ACK:
		if ((stream = stream_find(header.subject)))
			stream->awaiting_ack = false;
		break;
	case FRAME_CLOSE:
		stream_close(header.subject);
		break;
	case FRAME_SIGNAL:
		call_signal(header.subject, number);
		break;
	case FRAME_KILL:
		if ((pid_t)header.subject > 1)
			kill(header.subject, SIGKILL);
		break;
	case FRAME_RESIZE:
		call_resize(header.subject, number);
		break;
	case FRAME_LISTEN:
		listener_open(header.subject);
		break;
	case FRAME_SHUTDOWN:
	default:
		end_sandbox();
	}
	free(payload);
}

static _Noreturn void serve(int child_signals)
{
	for (;;) {
		size_t first_stream = 2 + LISTENER_COUNT, count = first_stream + streams_count(0);
		struct pollfd *slots = allocate(count * sizeof *slots);
		slots[0] = (struct pollfd){ line_fd, POLLIN, 0 };
		slots[1] = (struct pollfd){ child_signals, POLLIN, 0 };
		listeners_prepare(slots + 2);
		poll(slots, count, streams_prepare(slots + first_stream));

		struct signalfd_siginfo ignored;
		streams_serve(slots + first_stream);
		if (slots[1].revents && read(child_signals, &ignored, sizeof ignored) > 0)
			calls_reap();
		listeners_serve(slots + 2);
		if (slots[0].revents)
			obey_one_frame();
		calls_report_exits();
		free(slots);
	}
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "terminal"))
		run_on_host_terminal();

	/* Anywhere else, ending "the sandbox" would kill all of the user's processes. */
	if (getpid() != 1) {
		fputs("This is Sandtrail's init. It runs only as pid 1 of a sandbox.\n", stderr);
		return 2;
	}
	become_init_user();

	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	int child_signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);

	int null = prove_tracing();
	line_fd = fcntl(0, F_DUPFD_CLOEXEC, 3);
	if (child_signals < 0 || null < 0 || line_fd < 0) {
		perror("init: cannot start");
		return 1;
	}
	for (int fd = 0; fd < 3; fd++)
		dup2(null, fd);
	line_send(FRAME_HELLO, 0, NULL, 0);
	serve(child_signals);
}
