/* Carries out a trapped syscall: looks up its paths, asks about them, and logs what it changes. */
#include "guard.h"

#include <sys/un.h>
#include <sys/xattr.h>

/* By name for a syscall that makes or removes the name, and else by the file that it led to. */
bool operand_may_be_the_hosts(struct operand *operand, bool by_name)
{
	if (!by_name)
		return may_be_the_hosts(operand->object, &operand->status);
	if (fstat(operand->folder, &operand->folder_status))
		operand->folder_status = (struct stat){ .st_nlink = 1 };
	return may_be_the_hosts(operand->folder, &operand->folder_status);
}

int locate_operand(struct operand *operand, bool by_name)
{
	int error = by_name ? 0 : locate(&operand->spot, operand->object, &operand->status, NULL);
	if (!by_name && (error != -ENAMETOOLONG || fstat(operand->folder, &operand->folder_status)))
		return error;
	return locate(&operand->spot, operand->folder, &operand->folder_status, operand->name);
}

static int locate_if_the_hosts(struct operand *operand, bool by_name)
{
	return operand_may_be_the_hosts(operand, by_name) ? locate_operand(operand, by_name) : 0;
}

static bool is_a_dot(const struct operand *operand)
{
	return !strcmp(operand->name, ".") || !strcmp(operand->name, "..");
}

/* A socket remembers its address as it was given, so that is used if it leads to the same folder. */
static int bind_to_a_name(struct request *request, struct operand *operand)
{
	struct sockaddr_un plain = { AF_UNIX, "" };
	struct stat wanted, found;
	char folder[PATH_MAX + 1];
	sprintf(folder, "%.*s.", (int)(strlen(operand->text) - strlen(operand->name)), operand->text);
	CLOSES int home = open(".", O_PATH | O_CLOEXEC);
	bool is_alike = (operand->start < 0 || !fchdir(operand->start)) && !strstr(folder, "/proc/") &&
			!stat(folder, &found) && !fstat(operand->folder, &wanted) && is_same_file(&found, &wanted);
	memcpy(plain.sun_path, operand->name, strnlen(operand->name, sizeof plain.sun_path));
	int error = is_alike ? OR_ERRNO(bind(request->socket, (void *)request->data, request->value)) :
			       OR_ERRNO(fchdir(operand->folder) ?: bind(request->socket, (void *)&plain, sizeof plain));
	if (fchdir(home))
		die("/proc/self/fd");
	return error;
}

static int make_the_syscall(struct request *request)
{
	struct operand *first = request->operands, *second = first + 1;
	const char *object = NAME_OF(first->object);
	switch (request->verb) {
	case UNLINK:
		return OR_ERRNO(unlinkat(first->folder, first->name, request->flags));
	case MKDIR:
		return OR_ERRNO(mkdirat(first->folder, first->name, request->value));
	case MKNOD:
		return OR_ERRNO(mknodat(first->folder, first->name, request->value, request->second_value));
	case SYMLINK:
		return OR_ERRNO(symlinkat(request->text, first->folder, first->name));
	case LINK:
		return OR_ERRNO(linkat(AT_FDCWD, object, second->folder, second->name, AT_SYMLINK_FOLLOW));
	case RENAME:
		return OR_ERRNO(renameat2(first->folder, first->name, second->folder, second->name, request->flags));
	case CHMOD:
		return S_ISLNK(first->status.st_mode) ? -EOPNOTSUPP : OR_ERRNO(chmod(object, request->value));
	case CHOWN:
		return OR_ERRNO(fchownat(first->object, "", request->value, request->second_value, AT_EMPTY_PATH));
	case TRUNCATE:
		return OR_ERRNO(truncate(object, request->value));
	case SET_TIMES:
		return OR_ERRNO(utimensat(AT_FDCWD, object, request->has_times ? request->times : NULL, 0));
	case SET_XATTR:
		return OR_ERRNO(setxattr(object, request->text, request->data, request->value, request->second_value));
	case REMOVE_XATTR:
		return OR_ERRNO(removexattr(object, request->text));
	case BIND:
		return *first->text ? bind_to_a_name(request, first) :
				      OR_ERRNO(bind(request->socket, (void *)request->data, request->value));
	default:
		return -ENOSYS;
	}
}

/* gVisor has checked the workload's rights itself. */
static int act(struct request *request)
{
	if (!settings.shares_the_kernel)
		return make_the_syscall(request);
	use_workloads_rights();
	int error = make_the_syscall(request);
	use_own_rights();
	return error;
}

static long act_elsewhere(struct request *request)
{
	return settings.shares_the_kernel ? act(request) : LET_THROUGH;
}

static long change_a_name(struct request *request)
{
	struct operand *operand = request->operands;
	enum verb verb = request->verb;
	bool exists = operand->object >= 0;
	if (verb == UNLINK ? !exists : exists)
		return verb == UNLINK ? -ENOENT : verb == BIND ? -EADDRINUSE : -EEXIST;
	if (operand->ends_in_a_slash && verb != UNLINK && verb != MKDIR)
		return -ENOENT;
	int error = is_a_dot(operand) ? 0 : locate_if_the_hosts(operand, true);
	if (verb != UNLINK && verb != SYMLINK)
		take_callers_umask(request);
	else if (exists && S_ISDIR(operand->status.st_mode))
		forget_recent_folders();
	if (error || !operand->spot.place)
		return error ?: act_elsewhere(request);
	const char *name = verb == UNLINK ? "delete" : verb == MKDIR ? "mkdir" : verb == SYMLINK ? "symlink" : "mknod";
	if ((error = may_change(name, operand, NULL, false)))
		return error;
	announce(operand);
	struct change *change = begin_change(operand, DELETING);
	if (!(error = act(request)) && verb == MKDIR)
		note_own_folder(&operand->spot);
	end_change(change, &operand->spot, !error);
	return error;
}

static long change_a_file(struct request *request)
{
	struct operand *operand = request->operands;
	if (operand->object < 0)
		return -ENOENT;
	int error = locate_if_the_hosts(operand, false);
	/* The kernel has to make an exec, so that check can be outrun. */
	if (request->verb == EXEC)
		return error ?: may_read(&operand->spot, &operand->status) ?: LET_THROUGH;
	if (error || !operand->spot.place)
		return error ?: act_elsewhere(request);
	if ((error = may_change(request->verb == TRUNCATE ? "write" : "alter", operand, NULL, false)))
		return error;
	if (request->verb == CHOWN && !settings.shares_the_kernel) /* its ids are gVisor's namespace's */
		return LET_THROUGH;
	struct change *change = begin_change(operand, request->verb == TRUNCATE ? OVERWRITING : METADATA);
	error = act(request);
	end_change(change, &operand->spot, !error);
	return error;
}

static long add_a_link(struct request *request)
{
	struct operand *existing = request->operands, *new = existing + 1;
	if (existing->object < 0 || new->object >= 0 || new->ends_in_a_slash)
		return existing->object >= 0 && new->object >= 0 ? -EEXIST : -ENOENT;
	int error = locate_if_the_hosts(new, true) ?: locate_if_the_hosts(existing, false);
	if (error || !new->spot.place)
		return error ?: act_elsewhere(request);
	if ((error = may_change("link", existing, new, false)))
		return error;
	announce(new);
	struct change *change = begin_change(new, DELETING);
	error = act(request);
	end_change(change, &new->spot, !error);
	return error;
}

static bool holds(const struct spot *folder, const struct spot *other)
{
	size_t length = strlen(folder->path);
	return !strncmp(folder->path, other->path, length) && other->path[length] == '/';
}

/* Before all that the folder holds is saved. */
static int obstacle_to_a_move(const struct operand *from, const struct operand *to, bool exchange)
{
	struct statx itself, old, new;
	if (statx(from->object, "", AT_EMPTY_PATH, STATX_MNT_ID, &itself) || statx(from->folder, "", AT_EMPTY_PATH, STATX_MNT_ID, &old) ||
	    statx(to->folder, "", AT_EMPTY_PATH, STATX_MNT_ID, &new))
		return -errno;
	if (old.stx_mnt_id != new.stx_mnt_id)
		return -EXDEV;
	if (holds(&from->spot, &to->spot) || holds(&to->spot, &from->spot))
		return exchange || holds(&from->spot, &to->spot) ? -EINVAL : -ENOTEMPTY;
	return itself.stx_mnt_id != old.stx_mnt_id ? -EBUSY : 0;
}

static long move(struct request *request)
{
	struct operand *from = request->operands, *to = from + 1;
	bool exchange = request->flags & RENAME_EXCHANGE;
	if (from->object < 0 || (exchange && to->object < 0))
		return -ENOENT;
	if (is_a_dot(from) || is_a_dot(to) || (to->object >= 0 && request->flags & RENAME_NOREPLACE))
		return is_a_dot(from) || is_a_dot(to) ? -EBUSY : -EEXIST;
	if (to->ends_in_a_slash && !S_ISDIR(from->status.st_mode))
		return -ENOTDIR;
	int error = locate_if_the_hosts(from, true) ?: locate_if_the_hosts(to, true);
	if (error || !(from->spot.place || to->spot.place))
		return error ?: act_elsewhere(request);
	if (!(from->spot.place && to->spot.place) || request->flags & RENAME_WHITEOUT)
		return request->flags & RENAME_WHITEOUT ? -EINVAL : -EXDEV;
	if (to->object >= 0 && is_same_file(&from->status, &to->status))
		return act(request);
	bool moves_a_folder = S_ISDIR(from->status.st_mode) || (exchange && S_ISDIR(to->status.st_mode));
	if (moves_a_folder && (error = obstacle_to_a_move(from, to, exchange)))
		return error;
	if ((error = may_change(exchange ? "exchange" : "rename", from, to, moves_a_folder)))
		return error;
	announce(from), announce(to);
	if (moves_a_folder)
		forget_recent_folders();
	begin_move(&from->spot, &to->spot, exchange);
	error = act(request);
	end_move(&to->spot, !error);
	return error;
}

static long carry_out_locked(struct request *request)
{
	enum verb verb = request->verb;
	bool is_on_a_name = verb == UNLINK || verb == MKDIR || verb == MKNOD || verb == SYMLINK || verb == BIND;
	bool follow = verb == LINK ? request->flags & AT_SYMLINK_FOLLOW :
				     !is_on_a_name && verb != RENAME && !(request->flags & AT_SYMLINK_NOFOLLOW);
	if (settings.shares_the_kernel)
		use_workloads_rights();
	int error = look_up(request, request->operands, follow);
	if (!error && (verb == LINK || verb == RENAME))
		error = look_up(request, request->operands + 1, false);
	if (settings.shares_the_kernel)
		use_own_rights();
	if (error)
		return error == -ENOTDIR && is_on_a_name && verb != UNLINK && request->operands->ends_in_a_slash ? -EEXIST : error;
	settle_in_passing();
	return is_on_a_name ? change_a_name(request) : verb == LINK ? add_a_link(request) :
	       verb == RENAME ? move(request) : change_a_file(request);
}

long carry_out(struct request *request)
{
	if (request->verb == OPEN)
		return carry_out_open(request);
	if (request->verb == BIND && !*request->operands->text)
		return act(request);
	lock_names();
	long outcome = carry_out_locked(request);
	pthread_mutex_unlock(&names_lock);
	return outcome;
}
