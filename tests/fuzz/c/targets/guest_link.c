/* The recorder at the other end of the guest agent's link, and the init. Nothing here may reach
 * the real vsock, clock or mounts, so those calls are replaced, as are the agent's other parts. */
#include "../harness.h"

#include "sandbox_runner/guest/guest.h"

#include <time.h>

static int recorder = -1, init = -1, transfer = -1;
static uint64_t offset;
int records_fd = -1, alarms_fd = -1;

static int open_pair(int *ours)
{
	int its = dup(0);
	close(*ours);
	*ours = peer_at(its);
	return its;
}

static void read_through(const void *bytes, size_t length)
{
	free(memcpy(malloc(length), bytes, length));
}

int fake_socket(int family, int type, int protocol) { return open_pair(&recorder); }
int fake_connect(int fd, const struct sockaddr *address, socklen_t size) { return 0; }
int fake_mount(const char *source, const char *folder, const char *kind, unsigned long flags, const void *options) { return 0; }
int fake_mkdir(const char *path, mode_t mode) { return 0; }
int fake_reboot(int how) { return 0; }
int fake_ioctl(int fd, unsigned long request, ...) { return 0; }
int fake_usleep(useconds_t time) { return 0; }
int fake_clock_settime(clockid_t clock, const struct timespec *time) { return 0; }
int fake_sched_setscheduler(pid_t pid, int policy, const void *parameters) { return 0; }
int fake_open(const char *path, int flags, ...) { return open(flags & O_WRONLY ? "/dev/null" : "/figures", flags); }

bool backpressure_update(void) { return false; }
void probes_load(const char *rules, size_t length) { read_through(rules, length); }
unsigned long probes_position(void) { return 0; }
bool probes_forward(unsigned long up_to) { return true; }
void probes_count(struct counts *counts) {}
void sandbox_plan_mount(const char *tree, const char *destination) { free(strdup(tree)), free(strdup(destination)); }
int sandbox_start(const struct start *start) { return open_pair(&init); }
int transfer_start(const struct start *start) { return open_pair(&transfer); }

/* `frame TYPE SUBJECT PAYLOAD [RECEIVED]` goes in a message that has the right numbers. */
static void take_a_step(void)
{
	uint64_t message[] = { number(4), offset, 0, sizeof(struct frame) + step.lengths[3] };
	if (step_is("frame"))
		send(recorder, message, sizeof message, MSG_NOSIGNAL), offset += message[3];
	if (send_step(recorder) || change_files())
		return;
	int *peer = step_is("init") ? &init : step_is("transfer") ? &transfer : step_is("recorder") ? &recorder : NULL;
	if (peer && step.lengths[1])
		drain(*peer), send_word(*peer, 1);
	else if (peer)
		close(*peer), *peer = -1;
}

int fake_poll(struct pollfd *slots, nfds_t count, int timeout_ms)
{
	drain(recorder);
	if (!poll(slots, count, 0))
		next_step() ? take_a_step() : exit(0);
	return poll(slots, count, 0);
}

void play(void)
{
	MUST(!mknod("/figures", S_IFREG | 0644, 0));
	program_main(1, (char *[]){ "guest", NULL });
}
