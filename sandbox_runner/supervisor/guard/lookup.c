/* Follows a path as the kernel would for the caller, whose root and /proc/self are not the guard's. */
#include "guard.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#define MAX_LINKS 40
#define PROC_ROOT_INODE 1

int open_without_links(int folder, const char *path, int flags)
{
	struct open_how how = { flags | O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS };
	return syscall(SYS_openat2, folder, path, &how, sizeof how);
}

static int move_to(int *fd, int next)
{
	if (next < 0)
		return -errno;
	close_if_open(fd);
	*fd = next;
	return 0;
}

void leave_folder(struct operand *operand)
{
	if (operand->folder != operand->start)
		close_if_open(&operand->folder);
	operand->folder = -1;
}

static int enter_folder(struct operand *operand, int next)
{
	if (next < 0)
		return -errno;
	leave_folder(operand);
	operand->folder = next;
	return 0;
}

static bool is_at_the_root(struct request *request, int folder)
{
	struct stat here, root;
	return !fstat(folder, &here) && !fstat(root_of_caller(request), &root) && is_same_file(&here, &root);
}

/* Its number in the innermost namespace, whose /proc a process almost always has. */
static const char *own_number(const struct request *request, const char *field, char numbers[static 256])
{
	if (!read_callers_status(request, field, numbers, 256))
		return "0";
	return strrchr(numbers, '\t') ? strrchr(numbers, '\t') + 1 : numbers;
}

/* Returns 1 for a link in /proc that leads to a file and not to a path. */
static int read_link(const struct request *request, const struct operand *link, char text[static PATH_MAX])
{
	struct statfs system;
	struct stat folder;
	char numbers[2][256];
	if (fstatfs(link->object, &system) || fstat(link->folder, &folder))
		return -errno;
	if (system.f_type == PROC_SUPER_MAGIC && folder.st_ino != PROC_ROOT_INODE)
		return 1;
	if (system.f_type == PROC_SUPER_MAGIC && (!strcmp(link->name, "self") || !strcmp(link->name, "thread-self"))) {
		sprintf(text, *link->name == 's' ? "%s" : "%s/task/%s", own_number(request, "NStgid", numbers[0]),
			own_number(request, "NSpid", numbers[1]));
		return 0;
	}
	ssize_t length = readlinkat(link->object, "", text, PATH_MAX - 1);
	text[length > 0 ? length : 0] = 0;
	return OR_ERRNO(length);
}

/* Most paths have no link and no `..` in their folders, and the kernel goes there in one step. */
static int take_start(struct operand *operand, int start, char **rest)
{
	char *path = *rest += strspn(*rest, "/"), *slash = strrchr(path, '/');
	if (slash && slash[1] && !strstr(path, "..")) {
		*slash = 0;
		int error = enter_folder(operand, open_without_links(start, path, O_PATH | O_DIRECTORY));
		*slash = '/';
		if (!error)
			return *rest = slash + 1, 0;
	}
	if (start == operand->folder)
		return 0;
	return enter_folder(operand, start >= 0 && start == operand->start ? start : fcntl(start, F_DUPFD_CLOEXEC, 0));
}

/* Fills in the operand's folder, name and object. The object is -1 if nothing has that name, and
 * the folder is -1 if the object was reached without one. */
int look_up(struct request *request, struct operand *operand, bool follow)
{
	static __thread char path[(MAX_LINKS + 1) * PATH_MAX];
	char link[PATH_MAX], *rest = strcpy(path + sizeof path - strlen(operand->text) - 1, operand->text);
	close_if_open(&operand->object);
	*operand->name = 0, operand->ends_in_a_slash = false;
	if (!*rest && (request->verb == OPEN || !(request->flags & AT_EMPTY_PATH) || operand != request->operands))
		return -ENOENT;
	if (!*rest)
		return move_to(&operand->object, dup(operand->start)) ?: OR_ERRNO(fstat(operand->object, &operand->status));
	for (int links = 0, is_new = true, error = 0;;) {
		int start = links ? operand->folder : operand->start;
		if (is_new && (error = take_start(operand, *rest == '/' ? root_of_caller(request) : start, &rest)))
			return error;
		rest += strspn(rest, "/");
		size_t length = strcspn(rest, "/");
		if (length > NAME_MAX)
			return -ENAMETOOLONG;
		sprintf(operand->name, "%.*s", (int)length ?: 1, length ? rest : ".");
		rest += length, is_new = false;
		bool is_last = !rest[strspn(rest, "/")];
		operand->ends_in_a_slash = is_last && *rest;
		const char *name = !strcmp(operand->name, "..") && is_at_the_root(request, operand->folder) ? "." : operand->name;
		close_if_open(&operand->object);
		if ((operand->object = openat(operand->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)) < 0)
			return is_last && errno == ENOENT ? 0 : -errno;
		if (fstat(operand->object, &operand->status))
			return -errno;
		if (S_ISLNK(operand->status.st_mode) && (follow || !is_last)) {
			if (++links > MAX_LINKS || (error = read_link(request, operand, link)) < 0)
				return error ?: -ELOOP;
			if (!error) {
				rest = memcpy(rest - strlen(link), link, strlen(link)), is_new = true;
				continue;
			}
			error = move_to(&operand->object, openat(operand->folder, name, O_PATH | O_CLOEXEC)) ?:
					OR_ERRNO(fstat(operand->object, &operand->status));
			leave_folder(operand);
		}
		if (is_last || error)
			return error ?: *rest && !S_ISDIR(operand->status.st_mode) ? -ENOTDIR : 0;
		enter_folder(operand, operand->object);
		operand->object = -1;
	}
}
