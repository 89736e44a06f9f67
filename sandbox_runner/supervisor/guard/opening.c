/* Opens a file for the caller. */
#include "guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <time.h>

#define ERESTARTSYS 512
#define TERMINAL makedev(5, 0)
#define HIDDEN_FILE "sandtrail-hidden" /* as in sandtrail_probes/ebpf/views.py */
#define MAX_ATTEMPTS 16
#define BY_NAME_ONLY (O_CREAT | O_EXCL | O_NOFOLLOW)

static bool makes_a_nameless_file(const struct request *request)
{
	return (request->flags & O_TMPFILE) == O_TMPFILE;
}

static int open_as_caller(const struct request *request, int folder, const char *name, int flags)
{
	if (!settings.shares_the_kernel)
		return openat(folder, name, flags | O_NOCTTY | O_CLOEXEC, (mode_t)request->value);
	if (flags & O_CREAT || makes_a_nameless_file(request))
		take_callers_umask(request);
	use_workloads_rights();
	int fd = openat(folder, name, flags | O_NOCTTY | O_CLOEXEC, (mode_t)request->value);
	use_own_rights();
	return fd;
}

static int create(const struct request *request)
{
	const struct operand *operand = request->operands;
	return open_as_caller(request, operand->folder, operand->name, request->flags | O_EXCL);
}

static int reopen(const struct request *request, int without)
{
	int only_by_name = makes_a_nameless_file(request) ? O_NOFOLLOW : BY_NAME_ONLY;
	return open_as_caller(request, AT_FDCWD, NAME_OF(request->operands->object), request->flags & ~(only_by_name | without));
}

static long return_descriptor(struct request *request, int opened)
{
	CLOSES int fd = opened;
	return fd < 0 ? -errno : give_descriptor(request, fd);
}

static uint64_t signals_of(const struct request *request, const char *field)
{
	char bits[32] = "0";
	read_callers_status(request, field, bits, sizeof bits);
	return strtoull(bits, NULL, 16);
}

/* It waits for the other end. The caller can get no signal meanwhile, unless it is let go. */
static long open_a_fifo(struct request *request)
{
	struct sigevent alarm = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, ._sigev_un._tid = gettid() };
	struct timespec period = { 0, 20000000 };
	char group[16] = "";
	timer_t timer;
	read_callers_status(request, "Tgid", group, sizeof group);
	if (timer_create(CLOCK_MONOTONIC, &alarm, &timer))
		return -ENOMEM;
	timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL);
	int fd, error;
	let_another_listen();
	while ((error = OR_ERRNO(fd = reopen(request, 0))) == -EINTR && caller_still_waits(request)) {
		uint64_t pending = signals_of(request, "SigPnd");
		pending |= atoi(group) == request->thread ? signals_of(request, "ShdPnd") : 0;
		if (pending & ~signals_of(request, "SigBlk")) {
			error = -ERESTARTSYS;
			break;
		}
	}
	timer_delete(timer);
	return error ?: return_descriptor(request, fd);
}

static long open_own_terminal(struct request *request)
{
	char text[1024] = "";
	unsigned device = 0;
	CLOSES int fd = open_of_caller(request, "stat", O_RDONLY);
	if (read(fd, text, sizeof text - 1) > 0)
		sscanf(strrchr(text, ')'), ") %*c %*d %*d %*d %u", &device);
	sprintf(text, "/dev/pts/%u", minor(device));
	return device ? return_descriptor(request, open_as_caller(request, AT_FDCWD, text, request->flags & ~BY_NAME_ONLY)) : -ENXIO;
}

/* Nothing of it has to be saved. */
static long open_plainly(struct request *request)
{
	const struct operand *operand = request->operands;
	if (!settings.shares_the_kernel)
		return LET_THROUGH;
	if (operand->object < 0)
		return return_descriptor(request, create(request));
	if (S_ISFIFO(operand->status.st_mode))
		return open_a_fifo(request);
	if (S_ISCHR(operand->status.st_mode) && operand->status.st_rdev == TERMINAL)
		return open_own_terminal(request);
	return return_descriptor(request, reopen(request, 0));
}

/* The caller writes to a file that has lost its name. Its text is judged when it is closed. */
static int stage(const struct request *request, int fd)
{
	const struct operand *operand = request->operands;
	struct open_file *staged = note_writer(fd);
	watch_closely(staged, -1);
	if (unlinkat(operand->folder, operand->name, 0) || (staged->published = create(request)) < 0)
		return -errno;
	staged->path = or_die(strdup(operand->spot.path));
	note_writer(staged->published);
	return 0;
}

static long open_for_writing(struct request *request)
{
	struct operand *operand = request->operands;
	bool is_new = operand->object < 0;
	int verdict = may_change(is_new ? "create" : "write", operand, NULL, false);
	if (verdict < 0)
		return verdict;
	if (is_new)
		announce(operand);
	bool is_mixed = !is_new && operand->spot.place->keeps_changes && has_other_writers(operand);
	struct change *change = is_new ? begin_change(operand, OVERWRITING) : NULL;
	CLOSES int fd = is_new ? create(request) : reopen(request, O_TRUNC);
	int error = OR_ERRNO(fd);
	if (!error && !is_new) {
		change = begin_change(operand, OVERWRITING);
		if (request->flags & O_TRUNC && (request->flags & O_ACCMODE) != O_RDONLY) {
			error = OR_ERRNO(ftruncate(fd, 0));
		} else if (request->flags & O_TRUNC) {
			close(fd);
			error = OR_ERRNO(fd = reopen(request, 0));
		}
	}
	if (!error && verdict == STAGE)
		error = stage(request, fd);
	else if (fd >= 0 && request->flags & O_ACCMODE)
		note_writer(fd)->is_mixed |= is_mixed;
	end_change(change, &operand->spot, !error);
	return error ?: give_descriptor(request, fd);
}

/* gVisor first opens a name without blocking, to stat it. Refused, it takes O_PATH for that. */
static bool is_a_lookup(const struct request *request)
{
	return !settings.shares_the_kernel && request->flags & O_NONBLOCK;
}

/* What is hidden reads as empty, but keeps its size and times, so git does not take it for changed. */
static long open_a_stand_in(struct request *request)
{
	mode_t mode = request->operands->status.st_mode;
	if (!(S_ISDIR(mode) || S_ISREG(mode)) || is_a_lookup(request))
		return -EACCES;
	if (S_ISDIR(mode))
		return return_descriptor(request, open(NAME_OF(settings.empty_folder), O_RDONLY | O_CLOEXEC));
	if (request->flags & O_DIRECTORY)
		return -ENOTDIR;
	CLOSES int file = memfd_create(HIDDEN_FILE, MFD_CLOEXEC);
	return return_descriptor(request, file < 0 || fchmod(file, mode & 0777) ? -1 : open(NAME_OF(file), O_RDONLY | O_CLOEXEC));
}

/* Returns 0 if it is to be opened plainly. */
static long open_the_hosts(struct request *request)
{
	struct operand *operand = request->operands;
	bool is_new = operand->object < 0;
	int error = locate_operand(operand, is_new);
	if (error || !operand->spot.place)
		return error;
	bool writes = request->flags & (O_ACCMODE | O_TRUNC);
	if (!is_new && (error = may_read(&operand->spot, &operand->status)))
		return writes || (error != -EACCES && !is_a_lookup(request)) ? error : open_a_stand_in(request);
	if (!is_new && !(writes && (S_ISREG(operand->status.st_mode) || makes_a_nameless_file(request))))
		return 0;
	settle_in_passing();
	if (!makes_a_nameless_file(request))
		return open_for_writing(request);
	CLOSES int fd = reopen(request, 0);
	return fd < 0 ? -errno : (note_writer(fd), give_descriptor(request, fd));
}

/* If the kernel is shared, it leaves the workload's rights in force. */
static int look_up_for_open(struct request *request)
{
	struct operand *operand = request->operands;
	int flags = request->flags, error = 0;
	bool is_exclusive = flags & O_CREAT && flags & O_EXCL;
	if (settings.shares_the_kernel)
		use_workloads_rights();
	if (request->resolve) { /* openat2's restrictions */
		struct open_how how = { O_PATH | O_CLOEXEC | (flags & O_NOFOLLOW), 0, request->resolve };
		CLOSES int fd = syscall(SYS_openat2, operand->start, operand->text, &how, sizeof how);
		error = fd < 0 && errno != ENOENT ? -errno : 0;
	}
	error = error ?: look_up(request, operand, !is_exclusive && !(flags & O_NOFOLLOW));
	if (flags & O_CREAT && operand->ends_in_a_slash && (!error || error == -ENOTDIR))
		return -EISDIR;
	if (error || operand->object < 0)
		return error ?: flags & O_CREAT ? 0 : -ENOENT;
	if (is_exclusive || (flags & O_CREAT && S_ISDIR(operand->status.st_mode)))
		return is_exclusive ? -EEXIST : -EISDIR;
	return S_ISLNK(operand->status.st_mode) ? flags & O_DIRECTORY ? -ENOTDIR : -ELOOP : 0;
}

long carry_out_open(struct request *request)
{
	struct operand *operand = request->operands;
	long outcome = -EEXIST;
	if (request->flags & O_PATH)
		return LET_THROUGH;
	/* Another thread may make the file between the lookup and the act. */
	for (int attempt = 0; attempt < MAX_ATTEMPTS && outcome == -EEXIST; attempt++) {
		outcome = look_up_for_open(request);
		bool is_new = operand->object < 0, may_be_saved = !outcome && operand_may_be_the_hosts(operand, is_new);
		/* A plain file in /tmp is opened next, with the same rights. */
		if (settings.shares_the_kernel && (outcome || may_be_saved || !(is_new || S_ISREG(operand->status.st_mode))))
			use_own_rights();
		if (outcome)
			return outcome;
		if (may_be_saved) {
			lock_names();
			outcome = open_the_hosts(request);
			pthread_mutex_unlock(&names_lock);
		}
		outcome = outcome ?: open_plainly(request);
	}
	return outcome;
}
