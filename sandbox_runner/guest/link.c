/* One byte stream each way that outlasts its vsock connections. Bytes are numbered, and kept until
 * they are acknowledged; a new connection repeats those, and the other side skips what it has. */
#include "guest.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#define PORT 5000
#define TOKEN_BYTES 16
#define WINDOW_BYTES (1024 * 1024)
#define MESSAGE_BYTES (64 * 1024)
#define HEARTBEAT_NS 500000000ULL

struct message {
	uint64_t received, offset, clock_ns, length;
};

struct buffer link_inbox;
static struct buffer unacknowledged, wire_in, wire_out;
static uint64_t acknowledged, sent, received, reported, spoke_ns;
static int fd = -1;

void link_send(uint32_t type, uint32_t subject, const void *payload, uint32_t length)
{
	buffer_add(&unacknowledged, &(struct frame){ type, subject, length }, sizeof(struct frame));
	buffer_add(&unacknowledged, payload, length);
}

bool link_has_room(void)
{
	return unacknowledged.length < WINDOW_BYTES;
}

static void disconnect(void)
{
	close(fd);
	fd = -1;
}

/* The first connection is made before any workload runs, and later ones show the same token. */
static void connect_to_host(void)
{
	static char token[TOKEN_BYTES];
	static bool has_token;
	struct sockaddr_vm host = { .svm_family = AF_VSOCK, .svm_port = PORT, .svm_cid = VMADDR_CID_HOST };
	has_token = has_token || getrandom(token, sizeof token, GRND_INSECURE) == sizeof token;
	if (!has_token || (fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
		die("vsock");
	if (connect(fd, (struct sockaddr *)&host, sizeof host) && errno != EINPROGRESS)
		disconnect();
	wire_in.length = wire_out.length = spoke_ns = 0;
	sent = acknowledged;
	buffer_add(&wire_out, token, sizeof token);
}

static void stage_message(void)
{
	uint64_t waiting = acknowledged + unacknowledged.length - sent, now = boot_ns();
	struct message message = { received, sent, now, waiting < MESSAGE_BYTES ? waiting : MESSAGE_BYTES };
	if (!waiting && received == reported && spoke_ns && now - spoke_ns < HEARTBEAT_NS)
		return;
	buffer_add(&wire_out, &message, sizeof message);
	buffer_add(&wire_out, unacknowledged.bytes + (sent - acknowledged), message.length);
	sent += message.length;
	reported = received;
	spoke_ns = now;
}

struct pollfd link_prepare(void)
{
	if (fd < 0)
		connect_to_host();
	if (!wire_out.length)
		stage_message();
	return (struct pollfd){ fd, POLLIN | (wire_out.length ? POLLOUT : 0), 0 };
}

static void take_messages(void)
{
	struct message message;
	while (wire_in.length >= sizeof message) {
		memcpy(&message, wire_in.bytes, sizeof message);
		if (message.length > MESSAGE_BYTES || message.received > acknowledged + unacknowledged.length)
			errno = EPROTO, die("the recorder's bytes are numbered wrongly");
		if (wire_in.length < sizeof message + message.length)
			return;
		if (message.received > acknowledged) {
			buffer_drop(&unacknowledged, message.received - acknowledged);
			acknowledged = message.received;
			sent = sent > acknowledged ? sent : acknowledged;
		}
		uint64_t known = received - message.offset;
		if (known < message.length) {
			buffer_add(&link_inbox, wire_in.bytes + sizeof message + known, message.length - known);
			received += message.length - known;
		}
		buffer_drop(&wire_in, sizeof message + message.length);
	}
}

/* Call it when the descriptor is ready. */
void link_serve(void)
{
	static char chunk[MESSAGE_BYTES];
	ssize_t done = read(fd, chunk, sizeof chunk);
	if (done > 0) {
		buffer_add(&wire_in, chunk, done);
		take_messages();
	} else if (!done || errno != EAGAIN) {
		disconnect();
		usleep(1000);
		return;
	}
	if (wire_out.length && (done = send(fd, wire_out.bytes, wire_out.length, MSG_NOSIGNAL)) > 0)
		buffer_drop(&wire_out, done);
	else if (wire_out.length && errno != EAGAIN)
		disconnect();
}
