/* Prints an empty line when it is watching, and then a line for each change, until stdin ends. */
#include "tools.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHANGES (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB)

static struct folder {
	struct folder *next;
	int number;
	char *path;
} *folders;
static const char *top;
static int notifier;

static char *joined(const char *folder, const char *name)
{
	char *path;
	if (asprintf(&path, "%s%s%s", folder, *name ? "/" : "", name) < 0)
		exit(ENOMEM);
	return path;
}

static void report(const char *kind, const char *path)
{
	const char *below = path + strlen(top);
	printf("%s\t", kind);
	print_escaped(below + (*below == '/'), '\n');
}

static int add(const char *path, uint32_t more)
{
	int number = inotify_add_watch(notifier, path, CHANGES | more);
	struct folder *folder = number < 0 ? NULL : malloc(sizeof *folder);
	if (!folder)
		return errno;
	*folder = (struct folder){ folders, number, joined(path, "") };
	folders = folder;
	return 0;
}

static void add_tree(const char *path, bool is_new);

/* A new folder may have been filled before it was watched. */
static void add_contents(const char *path, bool is_new)
{
	DIR *listing = opendir(path);
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;
		char *inner = joined(path, entry->d_name);
		if (is_new)
			report("create", inner);
		if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
			add_tree(inner, is_new);
		free(inner);
	}
	if (listing)
		closedir(listing);
}

static void add_tree(const char *path, bool is_new)
{
	int error = add(path, IN_ONLYDIR | IN_DONT_FOLLOW);
	if (!error)
		add_contents(path, is_new);
	else if (error != ENOENT && error != ENOTDIR && error != EACCES)
		exit(error);
}

static void forget_tree(const char *path)
{
	size_t length = strlen(path);
	for (struct folder **link = &folders, *folder; (folder = *link);) {
		if (strncmp(folder->path, path, length) || (folder->path[length] && folder->path[length] != '/')) {
			link = &folder->next;
			continue;
		}
		inotify_rm_watch(notifier, folder->number);
		*link = folder->next;
		free(folder->path);
		free(folder);
	}
}

static void take(const struct inotify_event *event, bool is_recursive)
{
	uint32_t mask = event->mask;
	struct folder *folder = folders;
	if (mask & IN_Q_OVERFLOW)
		exit(EOVERFLOW);
	while (folder && folder->number != event->wd)
		folder = folder->next;
	/* What happens to an inner folder itself, its parent tells. */
	if (!folder || mask & (IN_IGNORED | IN_UNMOUNT) || (!event->len && strcmp(folder->path, top)))
		return;
	char *path = joined(folder->path, event->len ? event->name : "");
	bool has_come = mask & (IN_CREATE | IN_MOVED_TO), is_renamed = mask & (IN_MOVED_FROM | IN_MOVE_SELF);
	report(has_come ? "create" : is_renamed ? "rename" : mask & IN_MODIFY ? "write" : mask & IN_ATTRIB ? "chmod" : "remove", path);
	if (mask & (IN_DELETE_SELF | IN_MOVE_SELF))
		exit(0);
	if (is_recursive && mask & IN_ISDIR && has_come)
		add_tree(path, true);
	else if (mask & IN_ISDIR && mask & (IN_DELETE | IN_MOVED_FROM))
		forget_tree(path);
	free(path);
}

int watch(const char *path, bool is_recursive)
{
	static char events[64 * 1024] __attribute__((aligned(__alignof__(struct inotify_event))));
	top = path;
	if ((notifier = inotify_init()) < 0 || add(path, IN_DELETE_SELF | IN_MOVE_SELF))
		return errno;
	if (is_recursive)
		add_contents(path, false);
	putchar('\n');
	struct pollfd slots[] = { { 0, POLLIN, 0 }, { notifier, POLLIN, 0 } };
	while (!fflush(stdout) && poll(slots, 2, -1) > 0) {
		if (slots[0].revents)
			return 0;
		ssize_t length = read(notifier, events, sizeof events);
		for (struct inotify_event *event = (void *)events; (char *)event < events + length;
		     event = (void *)(event->name + event->len))
			take(event, is_recursive);
	}
	return errno;
}
