/* Accepts connections to the intake, and makes each a stream to the recorder. */
#include "init.h"
#include "intake.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CONNECTIONS 64

int intake_fd = -1;

void intake_listen(void)
{
	struct sockaddr_in address = { AF_INET, htons(INTAKE_PORT), { htonl(INADDR_LOOPBACK) }, { 0 } };
	intake_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (bind(intake_fd, (struct sockaddr *)&address, sizeof address) || listen(intake_fd, 256))
		end_sandbox();
}

bool intake_has_room(void)
{
	return streams_count(INTAKE_STREAM) < MAX_CONNECTIONS;
}

void intake_accept(void)
{
	static uint32_t accepted;
	int fd = accept4(intake_fd, NULL, NULL, SOCK_CLOEXEC);
	if (fd >= 0)
		stream_add(INTAKE_STREAM | accepted++, fd, true);
}
