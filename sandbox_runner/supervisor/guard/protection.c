/* Picks the syscalls that the recorder has to judge, and asks it. The rules themselves are there. */
#include "guard.h"

#include <regex.h>
#include <sys/uio.h>

#define MAX_PINS 4096
#define MAX_OPEN_FILES_TEXT 65536

static regex_t patterns[2]; /* of host paths: for changes, and for reads */
static bool has_pattern[2];
static struct stat pins[MAX_PINS]; /* protected under whatever name they have now */
static int pin_count;

void set_pattern(bool of_hidden, const char *pattern)
{
	if (has_pattern[of_hidden])
		regfree(&patterns[of_hidden]);
	if (regcomp(&patterns[of_hidden], pattern, REG_EXTENDED | REG_NOSUB | REG_ICASE))
		errno = EINVAL, die("the pattern of protected paths");
	has_pattern[of_hidden] = true;
}

void pin_file(dev_t device, ino_t inode)
{
	if (pin_count == MAX_PINS)
		errno = E2BIG, die("the protected files");
	pins[pin_count++] = (struct stat){ .st_dev = device, .st_ino = inode };
}

static bool is_of_interest(bool of_hidden, const struct spot *spot, const struct stat *status)
{
	if (!spot->place)
		return false;
	for (int i = 0; status && i < pin_count; i++)
		if (is_same_file(&pins[i], status))
			return true;
	return has_pattern[of_hidden] && !regexec(&patterns[of_hidden], spot->path, 0, NULL, 0);
}

/* Returns ALLOWED, STAGE or a negative errno. Without a recorder, nothing is allowed. */
int ask(const char *act, const char *path, const char *other, const char *detail)
{
	static char inodes[MAX_OPEN_FILES_TEXT];
	char *end = inodes;
	struct open_file *file = open_files;
	for (; file && end < inodes + sizeof inodes - 32; file = file->next)
		end += sprintf(end, "%lu ", file->inode);
	strcpy(end, file ? "any" : "");
	const char *fields[] = { act, path, other, inodes, detail };
	struct iovec parts[5];
	for (int i = 0; i < 5; i++)
		parts[i] = (struct iovec){ (void *)fields[i], strlen(fields[i]) + 1 };
	int32_t answer;
	let_another_listen();
	if (sendmsg(settings.questions, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 5 }, MSG_NOSIGNAL) < 0 ||
	    read(settings.questions, &answer, sizeof answer) != sizeof answer)
		return -EIO;
	return answer;
}

int may_read(const struct spot *spot, const struct stat *status)
{
	return settings.hides && is_of_interest(true, spot, status) ? ask("read", spot->path, "", "") : ALLOWED;
}

static bool operand_is_of_interest(const struct operand *operand)
{
	return operand && is_of_interest(false, &operand->spot, operand->object >= 0 ? &operand->status : NULL);
}

int may_change(const char *act, const struct operand *operand, const struct operand *other, bool surely_ask)
{
	if (!surely_ask && !operand_is_of_interest(operand) && !operand_is_of_interest(other))
		return ALLOWED;
	static const char *const names[EXEC + 1] = {
		[OPEN] = "open", [UNLINK] = "unlink", [MKDIR] = "mkdir", [MKNOD] = "mknod", [SYMLINK] = "symlink",
		[LINK] = "link", [RENAME] = "rename", [CHMOD] = "chmod", [TRUNCATE] = "truncate",
	};
	char syscall[64];
	sprintf(syscall, "%s %d %d %u", names[served->verb] ?: "other", served->thread, served->flags, (unsigned)served->value);
	return ask(act, operand->spot.place ? operand->spot.path : "", other ? other->spot.path : "", syscall);
}
