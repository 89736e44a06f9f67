/* The SDK's file operations. sandtrail/sdk/file_operations.py reads what they print. */
#include "tools.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

void print_escaped(const char *text, char end)
{
	for (; *text; text++)
		strchr("%\t\n", *text) ? printf("%%%02X", *text) : putchar(*text);
	putchar(end);
}

static int copy(int from, int to)
{
	static char chunk[64 * 1024];
	ssize_t length;
	while ((length = read(from, chunk, sizeof chunk)) > 0)
		if (write_all(to, chunk, length))
			return -1;
	return length;
}

static void make_parents(char *path)
{
	for (char *slash = path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		if (access(path, F_OK))
			mkdir(path, 0777);
	}
}

static int transfer(char *path, bool writing)
{
	struct stat status;
	if (writing)
		make_parents(path);
	/* Not blocking, in case it is a FIFO. */
	int fd = open(path, O_NONBLOCK | (writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY), 0666);
	if (fd < 0 || fstat(fd, &status))
		return errno;
	if (!S_ISREG(status.st_mode))
		return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
	return (writing ? copy(0, fd) : copy(fd, 1)) || close(fd) ? errno : 0;
}

static int describe(const char *path, const char *name, bool follows, struct stat *status)
{
	char target[PATH_MAX] = "";
	if ((follows ? stat : lstat)(path, status) ||
	    (S_ISLNK(status->st_mode) && readlink(path, target, sizeof target - 1) < 0))
		return errno;
	printf("%o\t%lld\t%u\t%u\t%lld\t%ld\t", status->st_mode, (long long)status->st_size, status->st_uid,
	       status->st_gid, (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
	print_escaped(name, '\t');
	print_escaped(target, '\n');
	return 0;
}

/* Names are printed without their first `skipped` bytes. */
static int list(const char *folder, size_t skipped, int depth)
{
	struct dirent **entries;
	int count = scandir(folder, &entries, NULL, alphasort), error = 0;
	if (count < 0)
		return errno;
	for (int i = 0; i < count; free(entries[i++])) {
		const char *name = entries[i]->d_name;
		struct stat status;
		char *path;
		if (error || !strcmp(name, ".") || !strcmp(name, ".."))
			continue;
		if (asprintf(&path, "%s/%s", folder, name) < 0)
			exit(ENOMEM);
		error = describe(path, path + skipped, false, &status);
		if (!error && depth > 1 && S_ISDIR(status.st_mode) && (error = list(path, skipped, depth - 1)) == EACCES)
			error = 0; /* as in os.walk */
		if (error == ENOENT)
			error = 0; /* it has gone meanwhile */
		free(path);
	}
	free(entries);
	return error;
}

static int exists(const char *path)
{
	struct stat status;
	bool is_there = !stat(path, &status);
	if (!is_there && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
		return errno;
	puts(is_there ? "yes" : "no");
	return 0;
}

static int make_folder(char *path)
{
	struct stat status;
	if (!stat(path, &status))
		return S_ISDIR(status.st_mode) ? 0 : EEXIST;
	for (char *last = path + strlen(path) - 1; last > path && *last == '/'; last--)
		*last = 0;
	make_parents(path);
	if (!mkdir(path, 0777))
		puts("made");
	else if (errno != EEXIST || stat(path, &status) || !S_ISDIR(status.st_mode))
		return errno == ENOENT && !lstat(path, &status) ? EEXIST : errno;
	return 0;
}

/* Between file systems, such as /tmp and the workspace, the sandbox's `mv` copies. */
static int move(char *old, char *new)
{
	char *argv[] = { "mv", "-fT", "--", old, new, NULL };
	int status;
	pid_t pid;
	if (!rename(old, new))
		return 0;
	if (errno != EXDEV || access(old, F_OK))
		return errno;
	return posix_spawnp(&pid, "mv", NULL, NULL, argv, environ) || wait(&status) < 0 || status ? EXDEV : 0;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)place;
	return (kind == FTW_DP || kind == FTW_DNR ? rmdir : unlink)(path) ? errno : 0;
}

static int remove_path(const char *path, bool is_recursive)
{
	struct stat status;
	if (lstat(path, &status))
		return errno;
	if (!is_recursive || !S_ISDIR(status.st_mode))
		return remove_one(path, &status, S_ISDIR(status.st_mode) ? FTW_DP : FTW_F, NULL);
	/* With a slash at its end, a link passes for its folder. */
	char *bare = strdupa(path);
	for (char *last = bare + strlen(bare) - 1; last > bare && *last == '/'; last--)
		*last = 0;
	if (lstat(bare, &status) || !S_ISDIR(status.st_mode))
		return ENOTDIR;
	int error = nftw(bare, remove_one, 32, FTW_DEPTH | FTW_PHYS);
	return error < 0 ? errno : error;
}

int file_operation(const char *verb, int count, char **words)
{
	struct stat status;
	char *path = words[0];
#define IS(name, arguments) (count == arguments && !strcmp(verb, name))
	if (IS("read", 1) || IS("write", 1))
		return transfer(path, *verb == 'w');
	if (IS("stat", 1) || IS("lstat", 1))
		return describe(path, "", *verb == 's', &status);
	if (IS("list", 2))
		return list(path, strlen(path) + 1, atoi(words[1]));
	if (IS("exists", 1))
		return exists(path);
	if (IS("mkdir", 1))
		return make_folder(path);
	if (IS("move", 2))
		return move(path, words[1]);
	if (IS("remove", 1) || IS("remove-tree", 1))
		return remove_path(path, IS("remove-tree", 1));
	if (IS("watch", 1) || IS("watch-tree", 1))
		return watch(path, IS("watch-tree", 1));
	return NO_SUCH_VERB;
}
