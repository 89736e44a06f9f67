/* Carries many connections to one port over stdin and stdout, until stdin ends.
 * sandtrail_runner/sandbox/ports.py is the other end, and says what each frame means. */
#include "tools.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define CONNECT_MICROSECONDS 20000

static struct connection {
	uint32_t id; /* 0 if it is free */
	int fd;
	bool is_connecting, may_read;
	char *unwritten;
	size_t written, length;
} connections[MAX_CONNECTIONS];
static struct sockaddr_in server;
static struct frame outgoing;

static void tell(uint32_t type, const struct connection *connection, uint32_t length)
{
	outgoing.type = type, outgoing.subject = connection->id, outgoing.length = length;
	if (write_all(1, (char *)&outgoing, HEADER_BYTES + length))
		exit(errno);
}

static void answer(struct connection *connection, int32_t error)
{
	connection->is_connecting = false;
	connection->may_read = !error;
	memcpy(outgoing.payload, &error, sizeof error);
	tell(REPLY, connection, sizeof error);
}

static void wake(int number)
{
	(void)number;
}

/* It blocks, so that the record has the outcome, but only briefly: the server's queue may be full. */
static void begin(struct connection *connection)
{
	struct timeval soon = { 0, CONNECT_MICROSECONDS };
	int fd = connection->fd = socket(AF_INET, SOCK_STREAM, 0);
	if (fd < 0)
		return answer(connection, errno);
	setitimer(ITIMER_REAL, &(struct itimerval){ soon, soon }, NULL);
	int error = connect(fd, (struct sockaddr *)&server, sizeof server) ? errno : 0;
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	fcntl(fd, F_SETFL, O_NONBLOCK);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	if (!(connection->is_connecting = error == EINTR))
		answer(connection, error);
}

static void finish_connecting(struct connection *connection)
{
	struct sockaddr_in peer;
	int error = 0;
	getsockopt(connection->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
	if (error || !getpeername(connection->fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof peer }))
		return answer(connection, error);
	close(connection->fd); /* it was interrupted before it began */
	begin(connection);
}

static void write_some(struct connection *connection)
{
	size_t rest = connection->length - connection->written;
	ssize_t done = write(connection->fd, connection->unwritten + connection->written, rest);
	if (done < 0 ? errno == EAGAIN : (connection->written += done) < connection->length)
		return;
	free(connection->unwritten);
	connection->unwritten = NULL;
	tell(done < 0 ? ERROR : ACK, connection, 0);
}

static void read_some(struct connection *connection)
{
	ssize_t length = read(connection->fd, outgoing.payload, sizeof outgoing.payload);
	if (length < 0 && errno == EAGAIN)
		return;
	connection->may_read = false;
	tell(length > 0 ? DATA : CLOSE, connection, length > 0 ? length : 0);
}

static void obey(const struct frame *frame)
{
	struct connection *connection = connections;
	while (connection->id != (frame->type == REQUEST ? 0 : frame->subject))
		if (++connection == connections + MAX_CONNECTIONS)
			return;
	if (frame->type == REQUEST) {
		connection->id = frame->subject;
		begin(connection);
	} else if (frame->type == DATA && !connection->unwritten) {
		if (!(connection->unwritten = malloc(frame->length)))
			exit(ENOMEM);
		memcpy(connection->unwritten, frame->payload, connection->length = frame->length);
		connection->written = 0;
		write_some(connection);
	} else if (frame->type == ACK) {
		connection->may_read = true;
	} else if (frame->type == CLOSE) {
		shutdown(connection->fd, SHUT_WR);
	} else if (frame->type == ERROR) {
		close(connection->fd);
		free(connection->unwritten);
		*connection = (struct connection){ 0 };
	}
}

int forward(uint16_t port)
{
	static struct frame incoming;
	struct pollfd slots[1 + MAX_CONNECTIONS] = { { 0, POLLIN, 0 } };
	struct connection *polled[1 + MAX_CONNECTIONS];
	server = (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	signal(SIGPIPE, SIG_IGN);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = wake }, NULL);
	for (;;) {
		int count = 1;
		for (struct connection *each = connections; each < connections + MAX_CONNECTIONS; each++) {
			short events = (each->may_read ? POLLIN : 0) | (each->is_connecting || each->unwritten ? POLLOUT : 0);
			if (events)
				polled[count] = each, slots[count++] = (struct pollfd){ each->fd, events, 0 };
		}
		if (poll(slots, count, -1) < 0)
			continue;
		for (int i = 1; i < count; i++) {
			if (slots[i].revents && polled[i]->is_connecting)
				finish_connecting(polled[i]);
			if (slots[i].revents && polled[i]->unwritten)
				write_some(polled[i]);
			if (slots[i].revents && polled[i]->may_read)
				read_some(polled[i]);
		}
		if (!slots[0].revents)
			continue;
		if (!read_frame(0, &incoming))
			return 0;
		obey(&incoming);
	}
}
