/* The guard's threads: workers that answer notifications, and one that takes the recorder's orders. */
#include "guard.h"

#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#define SET_NOTIFICATION_FLAGS SECCOMP_IOW(4, __u64)
#define WAKE_ON_THIS_CORE 1 /* Linux 6.6 */
#define REST_MS 50
#define ASK_AGAIN_US 50000
#define REMEMBERED_SYSCALLS 64
#define MAX_WORKERS 1024
#define MAX_ORDER_BYTES (1 << 20)

struct settings settings;
__thread const struct request *served;
pthread_mutex_t names_lock = PTHREAD_MUTEX_INITIALIZER;

static int orders, alarm_clock, log_folder = -1;
static pid_t runtime;
static bool has_its_orders, is_resting;
static atomic_bool is_armed;
static atomic_int workers = 1, resting_workers;
static sem_t turn_to_listen;
static __thread bool is_listening;

/* Takes "ORDERS_FD,QUESTIONS_FD,UID,GID,PROTECTS,HIDES,CONFINES_READING,HAS_ONE_OWNER". */
void guard_configure(const char *description, bool shares_the_kernel, unsigned forbidden_bits)
{
	int protects, hides, confines_reading, has_one_owner = 0;
	if (sscanf(description, "%d,%d,%u,%u,%d,%d,%d,%d", &orders, &settings.questions, &settings.uid, &settings.gid,
		   &protects, &hides, &confines_reading, &has_one_owner) < 7 ||
	    fcntl(orders, F_SETFD, FD_CLOEXEC) || fcntl(settings.questions, F_SETFD, FD_CLOEXEC))
		die(description);
	settings.protects = protects, settings.hides = hides, settings.confines_reading = confines_reading;
	settings.shares_the_kernel = shares_the_kernel, settings.forbidden_bits = forbidden_bits;
	settings.has_one_owner = has_one_owner;
}

static void start_thread(void *(*work)(void *), void *argument)
{
	pthread_t thread;
	if ((errno = pthread_create(&thread, NULL, work, argument) ?: pthread_detach(thread)))
		die("cannot start a thread of the guard");
}

/* Returns false if the caller no longer waits. */
static bool answer(uint64_t id, long outcome)
{
	struct seccomp_notif_resp response = { .id = id };
	if (outcome == LET_THROUGH)
		response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
	else
		response.error = outcome;
	return outcome == ANSWERED || !ioctl(settings.listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

/* It waits without the lock, so that other changes go on. Then it begins anew, as names may have changed. */
static long carry_out_when_decided(struct request *request, const struct seccomp_notif *notification)
{
	long outcome;
	while ((outcome = carry_out(request)) == ASK_LATER) {
		release_request(request);
		usleep(ASK_AGAIN_US);
		outcome = read_request(request, notification);
		if (outcome || !caller_still_waits(request))
			return outcome ?: -EINTR;
	}
	return outcome;
}

/* Before Linux 5.19 a signal takes the caller away even now, and its syscall comes again. */
static void serve(struct request *request, const struct seccomp_notif *notification)
{
	static __thread struct seccomp_notif unanswered[REMEMBERED_SYSCALLS];
	struct seccomp_notif *last = &unanswered[notification->pid % REMEMBERED_SYSCALLS];
	bool is_done = last->pid == notification->pid && !memcmp(&last->data, &notification->data, sizeof last->data);
	long outcome = read_request(request, notification);
	if (is_done && request->verb == OPEN)
		request->flags &= ~O_EXCL;
	served = request;
	if (!outcome && !(is_done && request->verb != OPEN))
		outcome = carry_out_when_decided(request, notification), is_done |= !outcome || request->has_opened;
	bool is_answered = answer(notification->id, outcome);
	if (!is_answered && is_done)
		*last = *notification;
	else if (last->pid == notification->pid)
		last->pid = 0;
	release_request(request);
}

static bool receive(struct seccomp_notif *notification)
{
	struct pollfd listener = { settings.listener, 0, 0 };
	do {
		*notification = (struct seccomp_notif){ 0 };
		if (!ioctl(settings.listener, SECCOMP_IOCTL_NOTIF_RECV, notification))
			return true;
	} while (poll(&listener, 1, 0) <= 0);
	return false;
}

static void *work(void *is_ready);

/* One worker listens at a time, as more would all be woken for each syscall. But until a syscall is
 * received, a signal can make it fail with EINTR, so a worker that has to wait is relieved. */
void let_another_listen(void)
{
	if (!is_listening || (!resting_workers && workers == MAX_WORKERS))
		return;
	is_listening = false;
	if (resting_workers) {
		resting_workers--;
		sem_post(&turn_to_listen);
	} else {
		workers++;
		start_thread(work, &workers);
	}
}

void lock_names(void)
{
	if (pthread_mutex_trylock(&names_lock))
		let_another_listen(), pthread_mutex_lock(&names_lock);
}

static void *work(void *is_ready)
{
	struct request *request = or_die(malloc(sizeof *request));
	struct seccomp_notif notification;
	if (unshare(CLONE_FS))
		die("cannot start the guard");
	if (is_ready) /* the worker that started it may have had other rights just then */
		use_own_rights();
	for (is_listening = true; receive(&notification); is_listening = true) {
		if (is_armed && !is_ready)
			become_a_worker(), is_ready = request;
		if (!is_ready) {
			answer(notification.id, LET_THROUGH);
			continue;
		}
		serve(request, &notification);
		if (!is_listening) {
			resting_workers++;
			while (sem_wait(&turn_to_listen))
				;
		}
	}
	return NULL;
}

/* The empty folder is the sandbox's own if it shares the kernel, or `..` would lead out. */
static void arm(const char *empty_folder)
{
	char path[PATH_MAX];
	pid_t init = 0;
	sprintf(path, "/proc/%d/task/%d/children", runtime, runtime);
	FILE *children = settings.shares_the_kernel ? fopen(path, "re") : NULL;
	if (children && fscanf(children, "%d", &init) == 1)
		fclose(children);
	if (settings.shares_the_kernel)
		enter_the_sandbox(init);
	snprintf(path, sizeof path, "/proc/%d/root%s", init ?: getpid(), empty_folder);
	if (settings.hides && (settings.empty_folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
		die(path);
	is_armed = true;
}

static void settle_all(void)
{
	while (settle_open_files(true))
		usleep(200);
}

/* An order is a word and its arguments, each ended by NUL. Returns false at the recorder's end. */
static bool take_order(void)
{
	static char order[MAX_ORDER_BYTES];
	ssize_t size = read(orders, order, sizeof order - 4);
	if (size <= 0)
		return false;
	memset(order + size, 0, 4);
	char *first = strchr(order, 0) + 1, *second = strchr(first, 0) + 1, *third = strchr(second, 0) + 1;
	if (!strcmp(order, "keep") || !strcmp(order, "place")) {
		add_place(*order == 'k', first, second, third);
	} else if (!strcmp(order, "changes") || !strcmp(order, "reads")) {
		set_pattern(*order == 'r', first);
	} else if (!strcmp(order, "pin")) {
		pin_file(strtoull(first, NULL, 10), strtoull(second, NULL, 10));
	} else if (!strcmp(order, "log")) {
		if ((log_folder = open(first, O_DIRECTORY | O_CLOEXEC)) < 0)
			die(first);
	} else if (!strcmp(order, "epoch")) {
		settle_all();
		close_recent_folders();
		start_epoch(log_folder, strtoull(first, NULL, 10), strtoull(second, NULL, 10));
	} else if (!strcmp(order, "announce")) {
		settings.announces = true;
	} else if (!strcmp(order, "begin")) {
		has_its_orders = true;
	} else if (!strcmp(order, "arm")) {
		arm(first);
	} else if (!strcmp(order, "confirm")) {
		send(orders, "", 1, MSG_NOSIGNAL);
	}
	return true;
}

void end_the_rest(void)
{
	if (is_resting)
		eventfd_write(alarm_clock, 1);
}

/* While new files are being written, the workers settle them in passing, and this thread rests. */
static void *serve_the_recorder(void *inotify)
{
	struct pollfd watched[] = { { orders, POLLIN, 0 }, { alarm_clock, POLLIN, 0 }, { (intptr_t)inotify, POLLIN, 0 } };
	setpriority(PRIO_PROCESS, 0, -20);
	for (bool is_in_doubt = false, goes_on = true; goes_on;) {
		watched[2].revents = 0;
		poll(watched, is_resting ? 2 : 3, is_in_doubt ? 1 : is_resting ? REST_MS : -1);
		pthread_mutex_lock(&names_lock);
		if (watched[1].revents)
			eventfd_read(alarm_clock, &(eventfd_t){ 0 });
		goes_on = !watched[0].revents || take_order();
		is_in_doubt = settle_open_files(false);
		is_resting = watched[2].revents && !a_close_is_urgent();
		pthread_mutex_unlock(&names_lock);
	}
	return NULL;
}

static void interrupt(int signal)
{
	(void)signal;
}

void guard_start(int listener, pid_t runtimes_pid)
{
	struct rlimit files;
	settings.listener = listener, runtime = runtimes_pid;
	ioctl(listener, SET_NOTIFICATION_FLAGS, WAKE_ON_THIS_CORE);
	if ((alarm_clock = eventfd(0, EFD_CLOEXEC)) < 0 || (settings.proc = open("/proc", O_PATH | O_CLOEXEC)) < 0 ||
	    chdir("/proc/self/fd") || getrlimit(RLIMIT_NOFILE, &files) ||
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }))
		die("cannot start the guard");
	signal(SIGIO, SIG_IGN); /* for a lease that somebody waits for */
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	while (!has_its_orders) /* a restored sandbox goes to work at once */
		if (!take_order())
			die("the recorder has left");
	sem_init(&turn_to_listen, 0, 0);
	start_thread(serve_the_recorder, (void *)(intptr_t)watch_open_files());
	start_thread(work, NULL);
}

/* The sandbox is gone. The lock stays taken until the supervisor exits. */
void guard_finish(void)
{
	shutdown(settings.questions, SHUT_RDWR);
	pthread_mutex_lock(&names_lock);
	settle_all();
	start_epoch(-1, 0, 0);
}
