/* Node's kernel, and the callers of its socket: `cell DESCRIPTORS TRACEPARENT CODE`. */
#include "../harness.h"

#include <sys/un.h>

enum { CELLS = 4, INTERRUPTS };

/* In the code, 1 to 3 write much to that stream, a to c close one, ! waits for an interrupt and
 * x ends the kernel. */
static void run_code(const char *code, uint32_t length)
{
	static char output[5000];
	for (uint32_t i = 0; i < length && i < 64; i++) {
		if (code[i] >= '1' && code[i] <= '3')
			write(code[i] - '0', output, sizeof output);
		else if (code[i] >= 'a' && code[i] <= 'c')
			close(code[i] - 'a' + 1);
		else if (code[i] == '!')
			poll(&(struct pollfd){ INTERRUPTS, POLLIN, 0 }, 1, 2);
		else if (code[i] == 'x')
			_exit(3);
	}
}

int fake_execvp(const char *program, char *const *argv)
{
	static char chunk[64 * 1024], code[64];
	if (!*program)
		return errno = ENOENT, -1;
	for (uint32_t length; write(CELLS, "", 1) == 1; run_code(code, sizeof code)) {
		do {
			if (recv(CELLS, &length, sizeof length, MSG_WAITALL) != sizeof length)
				_exit(0);
			MUST(length <= sizeof chunk && (!length || recv(CELLS, chunk, length, MSG_WAITALL) == length));
		} while (length && strncpy(code, chunk, sizeof code));
	}
	_exit(0);
}

static void call(const char *name)
{
	struct sockaddr_un address = { AF_UNIX, "\0sandtrail-kernel" };
	char *end = stpncpy(strchr(address.sun_path + 1, 0), name, 32), status;
	int caller = socket(AF_UNIX, SOCK_STREAM, 0), code = open("/code", O_RDWR | O_CREAT | O_TRUNC, 0600);
	size_t size = number(1) % 9 * sizeof(int);
	struct {
		struct cmsghdr header;
		int fds[8];
	} lent = { { CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS }, { code, 1, 1, 1, 1, 1, 1, 1 } };
	struct msghdr request = { NULL, 0, &(struct iovec){ step.words[2], step.lengths[2] }, 1, &lent, CMSG_SPACE(size), 0 };
	pwrite(code, step.words[3], step.lengths[3], 0);
	if (!connect(caller, (void *)&address, end - (char *)&address)) {
		sendmsg(caller, &request, MSG_NOSIGNAL);
		if (!step.lengths[2] || strchr(step.words[3], '!'))
			shutdown(caller, SHUT_WR);
		read(caller, &status, 1);
	}
	close(caller), close(code);
}

/* The first step is the kernel's program, and its name. */
void play(void)
{
	if (!next_step())
		return;
	const char *name = step.words[1];
	setenv("SANDTRAIL_KERNEL", name, true);
	if (program_main(2, (char *[]){ "relay", step.words[0], NULL }) || getpid() != 1)
		return;
	while (next_step())
		call(name);
}
