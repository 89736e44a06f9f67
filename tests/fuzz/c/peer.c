/* The harness's ends of a program's connections. None of them blocks. */
#include "harness.h"

#include <netinet/in.h>

int out_of_the_way(int fd)
{
	int moved = fcntl(fd, F_DUPFD, 200);
	close(fd);
	return moved;
}

/* Makes `fd` a connection, and returns the other end. */
int peer_at(int fd)
{
	int pair[2];
	MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
	int ours = out_of_the_way(pair[0]), its = out_of_the_way(pair[1]);
	MUST(dup2(its, fd) == fd && !close(its));
	return ours;
}

void drain(int fd)
{
	static char ignored[64 * 1024];
	while (recv(fd, ignored, sizeof ignored, MSG_DONTWAIT) > 0)
		;
}

void send_word(int fd, int word)
{
	send(fd, step.words[word], step.lengths[word], MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Takes `frame TYPE SUBJECT PAYLOAD` and `raw BYTES`. Returns false for any other step. */
bool send_step(int fd)
{
	uint32_t header[] = { number(1), number(2), step.lengths[3] };
	if (step_is("frame"))
		send(fd, header, sizeof header, MSG_DONTWAIT | MSG_NOSIGNAL), send_word(fd, 3);
	else if (step_is("raw"))
		send_word(fd, 1);
	return step_is("frame") || step_is("raw");
}

/* It ends by a reset, which leaves the port free for the next input. */
static int open_tcp(uint16_t port, bool listens)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = out_of_the_way(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (listens)
		MUST(!bind(fd, (void *)&address, sizeof address) && !listen(fd, 2));
	else
		connect(fd, (void *)&address, sizeof address);
	return fd;
}

int listen_on(uint16_t port)
{
	return open_tcp(port, true);
}

int connect_to(uint16_t port)
{
	return open_tcp(port, false);
}
