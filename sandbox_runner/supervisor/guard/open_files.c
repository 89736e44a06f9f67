/* The files that the sandbox has open for writing. What happens to any other is not its doing. */
#include "guard.h"

#include <sys/inotify.h>
#include <time.h>

/* A close is reported a moment before the file has one writer less. */
#define DOUBT_NS 50000000
#define MAX_STAGED_BYTES 65536

struct open_file *open_files;
static int inotify = -1;

int64_t time_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

int watch_open_files(void)
{
	return inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

struct open_file *find_open_file(const struct stat *status)
{
	struct open_file *file = open_files;
	while (file && (file->inode != status->st_ino || file->device != status->st_dev))
		file = file->next;
	return file;
}

struct open_file *note_writer(int fd)
{
	struct stat status;
	if (fstat(fd, &status))
		die("the guard");
	struct open_file *file = find_open_file(&status);
	if (!file) {
		file = or_die(malloc(sizeof *file));
		*file = (struct open_file){ open_files, .device = status.st_dev, .inode = status.st_ino, .published = -1, .folder_watch = -1 };
		file->fd = open(NAME_OF(fd), O_RDONLY | O_CLOEXEC);
		if (file->fd < 0 && (file->fd = open(NAME_OF(fd), O_PATH | O_CLOEXEC)) < 0)
			die("the guard cannot follow another open file");
		file->watch = inotify_add_watch(inotify, NAME_OF(fd), IN_OPEN | IN_CLOSE);
		open_files = file;
	}
	file->own_opens_unread += file->opens++ > 0;
	return file;
}

/* Its close has to be seen before the host's next edit, or before git reads what is staged.
 * Two closes in a row would be reported as one. With its folder watched, other events come between. */
void watch_closely(struct open_file *file, int folder)
{
	if (file->folder_watch < 0 && folder >= 0)
		file->folder_watch = inotify_add_watch(inotify, NAME_OF(folder), IN_CLOSE_WRITE | IN_ONLYDIR);
	file->is_urgent = true;
	end_the_rest();
}

bool a_close_is_urgent(void)
{
	struct open_file *file = open_files;
	while (file && !file->is_urgent)
		file = file->next;
	return file;
}

static void release(struct open_file *file)
{
	struct open_file *neighbour = open_files;
	while (neighbour && neighbour->folder_watch != file->folder_watch)
		neighbour = neighbour->next;
	if (!neighbour && file->folder_watch >= 0)
		inotify_rm_watch(inotify, file->folder_watch);
	inotify_rm_watch(inotify, file->watch);
	close(file->fd);
	free(file);
}

/* In any process. Returns -1 where that cannot be asked. */
int has_writers(int fd)
{
	if (fcntl(fd, F_SETLEASE, F_RDLCK))
		return errno == EAGAIN ? 1 : -1;
	return fcntl(fd, F_SETLEASE, F_UNLCK);
}

bool has_other_writers(const struct operand *operand)
{
	CLOSES int fd = find_open_file(&operand->status) ? -1 : open(NAME_OF(operand->object), O_RDONLY | O_CLOEXEC);
	return fd >= 0 && has_writers(fd) > 0;
}

static void publish(struct open_file *staged)
{
	static char text[MAX_STAGED_BYTES + 1];
	struct stat status;
	ssize_t size = pread(staged->fd, text, MAX_STAGED_BYTES, 0);
	text[size > 0 ? size : 0] = 0;
	bool is_whole = size == (ssize_t)strlen(text) && size < MAX_STAGED_BYTES && !fstat(staged->fd, &status);
	if (ask(is_whole ? "publish" : "write", staged->path, "", text) == ALLOWED && is_whole &&
	    (write(staged->published, text, size) != size ||
	     futimens(staged->published, (struct timespec[]){ status.st_atim, status.st_mtim })))
		die(staged->path);
	close(staged->published);
	free(staged->path);
}

/* Events name no process. A writer's close right after an open that was not the guard's is taken
 * for the host's, if the file then stays open. */
static void take_event(struct open_file *file, uint32_t mask)
{
	if (mask & IN_CLOSE_WRITE)
		file->closes++, file->was_maybe_anothers = file->was_just_opened;
	if (mask & (IN_CLOSE_WRITE | IN_Q_OVERFLOW))
		file->doubt_until = time_ns(CLOCK_MONOTONIC) + DOUBT_NS;
	file->was_just_opened = mask & IN_OPEN && !file->own_opens_unread;
	if (mask & IN_OPEN)
		file->own_opens_unread = 0; /* alike in a row, they come as one */
}

static void take_events(void)
{
	char events[16384] __attribute__((aligned(8)));
	for (ssize_t size = sizeof events; size > (ssize_t)sizeof events / 2 && (size = read(inotify, events, sizeof events)) > 0;) {
		for (char *next = events; next < events + size;) {
			struct inotify_event *event = (void *)next;
			next += sizeof *event + event->len;
			for (struct open_file *file = open_files; file; file = file->next)
				if (file->watch == event->wd || event->mask & IN_Q_OVERFLOW)
					take_event(file, event->mask);
		}
	}
}

static bool is_suspect(const struct open_file *file)
{
	return file->closes >= file->opens || file->was_maybe_anothers;
}

static bool is_closed(struct open_file *file, bool thoroughly)
{
	if (!thoroughly && !file->doubt_until && file->watch >= 0)
		return false;
	int writers = has_writers(file->fd);
	if (!writers || (writers < 0 && file->closes >= file->opens))
		return true;
	if (file->doubt_until && file->doubt_until < time_ns(CLOCK_MONOTONIC)) {
		/* One of those closes was the host's, or the writer that is left is. */
		file->is_mixed |= is_suspect(file);
		file->doubt_until = 0;
	}
	return false;
}

/* Ends the changes of those that are closed. Returns whether to ask again in a moment. */
bool settle_open_files(bool thoroughly)
{
	bool is_in_doubt = false;
	take_events();
	for (struct open_file **link = &open_files, *file; (file = *link);) {
		if (!is_closed(file, thoroughly)) {
			is_in_doubt |= file->doubt_until && is_suspect(file);
			link = &file->next;
			continue;
		}
		*link = file->next;
		file->is_mixed |= file->closes > file->opens;
		end_open_changes(file);
		if (file->published >= 0)
			publish(file), is_in_doubt = true;
		release(file);
	}
	return is_in_doubt;
}

/* For a worker. Events about no open file can wait for the thread that polls for them. */
void settle_in_passing(void)
{
	if (open_files)
		settle_open_files(false);
}
