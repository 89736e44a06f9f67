#include "guest.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define GATHER_NS 10000000 /* a wake-up for each record would cost more than the record */
#define IDLE_MS 250

static struct start start;
static struct buffer rules, for_the_init;
static int init_fd = -1, transfer_fd = -1;
static bool has_started, freezing;

/* A frame that waits until the records from before it have gone, so that the recorder knows of a
 * process before it hears that it started or ended. */
static struct {
	uint32_t type, length;
	unsigned long after;
	char payload[64 * 1024];
} held;

static void hold(uint32_t type, uint32_t length)
{
	held.type = type;
	held.length = length;
	held.after = probes_position();
}

static void send_counts(void)
{
	static struct counts sent;
	struct counts now = { .memory_kills = read_figure(CGROUP "/memory.events", "oom_kill ") };
	probes_count(&now);
	if (memcmp(&now, &sent, sizeof now))
		link_send(GUEST_COUNTS, 0, &now, sizeof now);
	sent = now;
}

static bool is_whole(const struct frame *frame, const char *payload)
{
	if (frame->type == GUEST_MOUNT) /* two strings */
		return frame->length && !payload[frame->length - 1] && strlen(payload) + 1 < frame->length;
	return frame->length >= (frame->type == GUEST_CLOCK ? sizeof(struct timespec) : frame->type == GUEST_START ? sizeof start : 0);
}

static void obey(const struct frame *frame, const char *payload)
{
	struct timespec now;
	if (!is_whole(frame, payload))
		errno = EPROTO, die("a frame of the recorder's is cut short");
	switch (frame->type) {
	case GUEST_CLOCK:
		memcpy(&now, payload, sizeof now);
		clock_settime(CLOCK_REALTIME, &now);
		break;
	case GUEST_SEED:
		reseed(payload, frame->length);
		break;
	case GUEST_RULES:
		buffer_add(&rules, payload, frame->length);
		break;
	case GUEST_MOUNT:
		sandbox_plan_mount(payload, payload + strlen(payload) + 1);
		break;
	case GUEST_START:
		memcpy(&start, payload, sizeof start);
		transfer_fd = transfer_start(&start);
		if (rules.length)
			probes_load(rules.bytes, rules.length);
		break;
	case GUEST_INIT:
		buffer_add(&for_the_init, payload, frame->length);
		break;
	case GUEST_FREEZE:
	case GUEST_THAW:
		freezing = frame->type == GUEST_FREEZE;
		write_file(CGROUP "/cgroup.freeze", freezing ? "1" : "0");
		if (!freezing)
			link_send(GUEST_THAW, 0, NULL, 0);
		break;
	case GUEST_PACK:
		if (write(transfer_fd, &(bool){ frame->subject }, 1) != 1)
			die("the transfer process");
	}
}

static void obey_the_recorder(void)
{
	struct frame frame;
	while (link_inbox.length >= sizeof frame) {
		memcpy(&frame, link_inbox.bytes, sizeof frame);
		if (link_inbox.length < sizeof frame + frame.length)
			return;
		obey(&frame, link_inbox.bytes + sizeof frame);
		buffer_drop(&link_inbox, sizeof frame + frame.length);
	}
}

static void serve_the_transfer(void)
{
	char done;
	if (read(transfer_fd, &done, 1) != 1)
		die("the transfer process");
	if (has_started)
		link_send(GUEST_PACK, 0, NULL, 0);
	else
		init_fd = sandbox_start(&start);
	has_started = true;
}

static void serve_the_init(void)
{
	ssize_t done = send(init_fd, for_the_init.bytes, for_the_init.length, MSG_DONTWAIT | MSG_NOSIGNAL);
	buffer_drop(&for_the_init, done >= 0 ? (size_t)done : errno == EAGAIN ? 0 : for_the_init.length);
	if (held.type || !link_has_room())
		return;
	if ((done = recv(init_fd, held.payload, sizeof held.payload, MSG_DONTWAIT)) > 0) {
		hold(GUEST_INIT, done);
	} else if (!done || errno != EAGAIN) {
		close(init_fd);
		init_fd = -1;
		hold(GUEST_INIT_CLOSED, 0);
	}
}

/* Returns whether records are left. */
static bool forward(void)
{
	if (freezing && !held.type && read_figure(CGROUP "/cgroup.events", "frozen ")) {
		freezing = false;
		hold(GUEST_FREEZE, 0);
	}
	bool all_gone = probes_forward(held.type ? held.after : probes_position());
	send_counts();
	if (held.type && all_gone) {
		link_send(held.type, 0, held.payload, held.length);
		held.type = 0;
	}
	return !all_gone;
}

int main(void)
{
	if (getpid() != 1) {
		fputs("This is Sandtrail's guest agent. It runs only as pid 1 of a microVM.\n", stderr);
		return 2;
	}
	boot();
	link_send(GUEST_HELLO, 0, NULL, 0);
	/* It has milliseconds in which to freeze the sandbox, however busy that is. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 });

	bool records_wait = false, throttling = false;
	for (uint64_t forwarded_ns = 0;;) {
		short wanted = (held.type || !link_has_room() ? 0 : POLLIN) | (for_the_init.length ? POLLOUT : 0);
		enum { LINK, INIT, TRANSFER, RECORDS, ALARMS, COUNT };
		struct pollfd slots[] = {
			[LINK] = link_prepare(),
			[INIT] = { wanted ? init_fd : -1, wanted, 0 },
			[TRANSFER] = { transfer_fd, POLLIN, 0 },
			[RECORDS] = { records_wait ? -1 : records_fd, POLLIN, 0 },
			[ALARMS] = { throttling ? -1 : alarms_fd, POLLIN, 0 },
		};
		bool is_busy = records_wait || throttling || freezing || held.type;
		poll(slots, COUNT, is_busy ? GATHER_NS / 1000000 : IDLE_MS);

		if (alarms_fd >= 0)
			throttling = backpressure_update();
		if (slots[LINK].revents)
			link_serve();
		obey_the_recorder();
		if (slots[TRANSFER].revents)
			serve_the_transfer();
		if (slots[INIT].revents)
			serve_the_init();
		records_wait |= slots[RECORDS].revents != 0;
		if (held.type || freezing || boot_ns() - forwarded_ns >= GATHER_NS) {
			records_wait = forward();
			forwarded_ns = boot_ns();
		}
	}
}
