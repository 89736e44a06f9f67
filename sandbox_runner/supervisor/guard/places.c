/* Names a sandbox's file by its path on the host.
 *
 * The kernel gives the path in the sandbox's own mounts, which a workload can rearrange. So a path
 * is believed only if it leads to the same file on the host. */
#include "guard.h"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#define MAX_PLACES 4096
#define RECENT_FOLDERS 8
#define PIPEFS_MAGIC 0x50495045

static struct place places[MAX_PLACES];
static int place_count;

void add_place(bool keeps_changes, const char *source, const char *host_path, const char *destination)
{
	struct stat status;
	int fd = open(source, O_PATH | O_CLOEXEC);
	if (place_count == MAX_PLACES || strlen(host_path) >= PATH_MAX || fd < 0 || fstat(fd, &status))
		die(source);
	places[place_count++] = (struct place){ fd, status.st_dev, keeps_changes, or_die(strdup(host_path)),
						or_die(strdup(destination)) };
}

static bool has_a_place_on(dev_t device)
{
	for (int i = 0; i < place_count; i++)
		if (places[i].device == device)
			return true;
	return false;
}

/* A quick answer for /tmp, /proc and the like. */
bool may_be_the_hosts(int fd, const struct stat *status)
{
	struct statfs system;
	if (has_a_place_on(status->st_dev) || fstatfs(fd, &system))
		return true;
	long type = system.f_type;
	return type != TMPFS_MAGIC && type != PROC_SUPER_MAGIC && type != DEVPTS_SUPER_MAGIC && type != PIPEFS_MAGIC;
}

/* Of any length, for a path without links. */
static int open_folder(int start, char *path)
{
	char *cut = strlen(path) < PATH_MAX ? NULL : memrchr(path, '/', PATH_MAX);
	if (!cut)
		return open_without_links(start, *path ? path : ".", O_PATH | O_DIRECTORY);
	*cut = 0;
	CLOSES int part = open_folder(start, path);
	*cut = '/';
	return part < 0 ? -1 : open_folder(part, cut + 1);
}

void leave_spot(struct spot *spot)
{
	if (!spot->is_borrowed)
		close_if_open(&spot->folder);
	spot->folder = -1, spot->is_borrowed = false;
}

/* Fills in the folder and name of `spot->path`. */
static int reach(struct spot *spot)
{
	char *inside = spot->path + strlen(spot->place->host_path), *slash = strrchr(inside, '/');
	leave_spot(spot);
	spot->name = slash ? slash + 1 : inside;
	if (slash == inside || !slash)
		return spot->folder = fcntl(spot->place->fd, F_DUPFD_CLOEXEC, 0);
	*slash = 0;
	spot->folder = open_folder(spot->place->fd, inside + 1);
	*slash = '/';
	return spot->folder;
}

int stat_in_place(const struct place *place, const char *path, struct stat *status)
{
	static struct spot spot;
	spot.place = place, spot.folder = -1;
	strcpy(spot.path, path);
	CLOSES int folder = reach(&spot);
	return fstatat(folder, spot.name, status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}

/* The kernel names nothing beyond PATH_MAX, so a deeper folder is looked for in its parent. */
static int path_of(int fd, char *path, int size)
{
	struct stat own, other;
	int length = readlink(NAME_OF(fd), path, size - 1);
	if (length >= 0 || errno != ENAMETOOLONG || size < 2 * PATH_MAX)
		return length < 0 ? -1 : (path[length] = 0, length);
	DIR *parent = fdopendir(openat(fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	int above = parent && !fstat(fd, &own) ? path_of(dirfd(parent), path, size - NAME_MAX - 1) : -1;
	for (struct dirent *entry; above >= 0 && length < 0 && (entry = readdir(parent));)
		if (!fstatat(dirfd(parent), entry->d_name, &other, AT_SYMLINK_NOFOLLOW) && is_same_file(&own, &other))
			length = above + sprintf(path + above, "/%s", entry->d_name);
	if (parent)
		closedir(parent);
	errno = ENAMETOOLONG;
	return length;
}

static bool leads_to(struct spot *spot, const struct stat *wanted, bool is_its_folder)
{
	struct stat found;
	return reach(spot) >= 0 &&
	       !fstatat(spot->folder, is_its_folder ? "" : spot->name, &found, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) &&
	       is_same_file(&found, wanted);
}

static bool is_at(struct spot *spot, const char *inside, const char *name, const struct stat *status)
{
	sprintf(spot->path, "%s%s%s%s", spot->place->host_path, inside, name ? "/" : "", name ?: "");
	return (!*inside || *inside == '/') && leads_to(spot, status, name);
}

/* For a mount that is not at its destination, as when a link leads there. It is remembered. */
static bool search_all_places(struct spot *spot, const char *seen, const char *name, const struct stat *status)
{
	for (spot->place = places; spot->place < places + place_count; spot->place++) {
		for (const char *inside = seen; *inside && spot->place->device == status->st_dev;) {
			if (!is_at(spot, inside = strchrnul(inside + 1, '/'), name, status))
				continue;
			if (place_count < MAX_PLACES) {
				places[place_count] = *spot->place;
				places[place_count++].destination = or_die(strndup(seen, inside - seen));
			}
			return true;
		}
	}
	return false;
}

static int search(struct spot *spot, const char *seen, const char *name, const struct stat *status)
{
	for (spot->place = places; spot->place < places + place_count; spot->place++) {
		/* A runtime puts a folder of its own before the destination. */
		for (const char *found = seen; *found && (found = strstr(found, spot->place->destination)); found++)
			if (is_at(spot, found + strlen(spot->place->destination), name, status))
				return 0;
	}
	if (search_all_places(spot, seen, name, status))
		return 0;
	spot->place = NULL;
	/* One that the sandbox is writing may have lost the name that it was opened by. */
	return settings.shares_the_kernel && has_a_place_on(status->st_dev) && !find_open_file(status) ? -EACCES : 0;
}

/* Syscalls come in runs within a few folders. Their places hold until the sandbox moves or removes one.
 * The last used comes first, so a syscall's second path never displaces its first. */
static struct recent_folder {
	const struct place *place;
	struct stat status;
	int fd;
	char *seen, *path;
} recent[RECENT_FOLDERS];
static int recent_count;

static void forget_the_oldest(void)
{
	struct recent_folder *oldest = &recent[--recent_count];
	close(oldest->fd);
	free(oldest->seen), free(oldest->path);
}

/* They stay open, as the syscall that is being served may have borrowed one. */
void forget_recent_folders(void)
{
	for (int i = 0; i < recent_count; i++)
		recent[i].place = NULL;
}

/* Between syscalls only. */
void close_recent_folders(void)
{
	while (recent_count)
		forget_the_oldest();
}

static void put_first(struct recent_folder folder, int former_index)
{
	memmove(recent + 1, recent, former_index * sizeof *recent);
	*recent = folder;
}

static bool recall(struct spot *spot, const char *seen, const char *name, const struct stat *status)
{
	for (int i = 0; i < recent_count; i++) {
		if (!recent[i].place || !is_same_file(status, &recent[i].status) || strcmp(seen, recent[i].seen))
			continue;
		put_first(recent[i], i);
		leave_spot(spot);
		spot->place = recent->place, spot->folder = recent->fd, spot->is_borrowed = true;
		spot->name = strcpy(stpcpy(stpcpy(spot->path, recent->path), "/"), name);
		return true;
	}
	return false;
}

static void remember(struct spot *spot, const char *seen, const struct stat *status)
{
	if (recent_count == RECENT_FOLDERS)
		forget_the_oldest();
	char *path = or_die(strndup(spot->path, spot->name - spot->path - 1));
	put_first((struct recent_folder){ spot->place, *status, spot->folder, or_die(strdup(seen)), path }, recent_count++);
	spot->is_borrowed = true;
}

/* The spot of `name` in the folder `fd`, or without a name, of `fd` itself. `status` is that of `fd`. */
int locate(struct spot *spot, int fd, const struct stat *status, const char *name)
{
	static char seen[HOST_PATH_MAX / 2];
	spot->place = NULL;
	if (path_of(fd, seen, sizeof seen) < 0)
		return -errno;
	if (!status->st_nlink || (name && recall(spot, seen, name, status)))
		return 0;
	int error = search(spot, seen, name, status);
	if (name && spot->place)
		remember(spot, seen, status);
	return error;
}
