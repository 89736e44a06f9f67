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
		*file = (struct open_file){ open_files, .device = status.st_dev, .inode = status.st_ino, .published = -1 };
		file->fd = open(NAME_OF(fd), O_RDONLY | O_CLOEXEC);
		if (file->fd < 0 && (file->fd = open(NAME_OF(fd), O_PATH | O_CLOEXEC)) < 0)
			die("the guard cannot follow another open file");
		/* Opens too, or two closes in a row would be reported as one. */
		file->watch = inotify_add_watch(inotify, NAME_OF(fd), IN_OPEN | IN_CLOSE_WRITE);
		open_files = file;
	}
	file->opens++;
	return file;
}

/* In any process. Returns -1 where that cannot be asked. */
int has_writers(int fd)
{
	if (fcntl(fd, F_SETLEASE, F_RDLCK))
		return errno == EAGAIN ? 1 : -1;
	return fcntl(fd, F_SETLEASE, F_UNLCK);
}

static void publish(struct open_file *staged)
{
	static char text[MAX_STAGED_BYTES + 1];
	struct stat status;
	ssize_t size = pread(staged->fd, text, MAX_STAGED_BYTES, 0);
	text[size > 0 ? size : 0] = 0;
	bool is_whole = size == (ssize_t)strlen(text) && size < MAX_STAGED_BYTES && !fstat(staged->fd, &status);
	if (ask(is_whole ? "publish" : "write", staged->path, "", text) == ALLOWED && is_whole &&
	    write(staged->published, text, size) != size)
		die(staged->path);
	close(staged->published);
	free(staged->path);
}

static void take_events(void)
{
	char events[16384] __attribute__((aligned(8)));
	for (ssize_t size = sizeof events; size == sizeof events && (size = read(inotify, events, sizeof events)) > 0;) {
		for (struct inotify_event *event = (void *)events; (char *)event < events + size; event++) {
			for (struct open_file *file = open_files; file && !(event->mask & (IN_OPEN | IN_IGNORED)); file = file->next) {
				if (file->watch == event->wd || event->mask & IN_Q_OVERFLOW)
					file->closes += file->watch == event->wd, file->doubt_until = time_ns(CLOCK_MONOTONIC) + DOUBT_NS;
			}
		}
	}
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
		file->is_mixed |= file->closes >= file->opens;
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
			is_in_doubt |= file->doubt_until && file->closes >= file->opens;
			link = &file->next;
			continue;
		}
		*link = file->next;
		file->is_mixed |= file->closes > file->opens;
		end_open_changes(file);
		if (file->published >= 0)
			publish(file), is_in_doubt = true;
		inotify_rm_watch(inotify, file->watch);
		close(file->fd);
		free(file);
	}
	return is_in_doubt;
}
