/* Accepts connections to the intake and to the proxy, and makes each a stream to the recorder. */
#include "init.h"
#include "intake.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

static struct listener {
	int fd;
	uint32_t stream_bit, most;
} listeners[LISTENER_COUNT] = { { -1, INTAKE_STREAM, 64 }, { -1, PROXY_STREAM, 512 } };

void listener_open(uint16_t port)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, 1024))
		end_sandbox();
	listeners[port != INTAKE_PORT].fd = fd;
}

void listeners_prepare(struct pollfd *slots)
{
	for (int i = 0; i < LISTENER_COUNT; i++) {
		bool has_room = streams_count(listeners[i].stream_bit) < listeners[i].most;
		slots[i] = (struct pollfd){ has_room ? listeners[i].fd : -1, POLLIN, 0 };
	}
}

void listeners_serve(const struct pollfd *slots)
{
	static uint32_t accepted;
	for (int i = 0; i < LISTENER_COUNT; i++) {
		struct sockaddr_in peer;
		socklen_t size = sizeof peer;
		int fd = slots[i].revents ? accept4(listeners[i].fd, (void *)&peer, &size, SOCK_CLOEXEC) : -1;
		if (fd < 0)
			continue;
		uint32_t id = listeners[i].stream_bit | accepted++ % PROXY_STREAM;
		int32_t source_port = ntohs(peer.sin_port);
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
		stream_add(id, fd, true);
		if (id & PROXY_STREAM)
			line_send(FRAME_ACCEPTED, id, &source_port, sizeof source_port);
	}
}
