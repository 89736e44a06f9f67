/* Writes down each file as it was before a change, and as the change left it.
 * sandtrail/record/undo_log.py reads it, and describes the format. */
#include "guard.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

#define PREAMBLE "SANDTRAIL UNDO\0\1"
#define MAX_INLINE_BYTES (1 << 20)
#define MAX_CONTINUING_BYTES (16 << 20)
#define SPARED_BYTES (64 << 20) /* of the disk, for the journal */

enum { BEFORE = 1, AFTER };

struct record {
	uint8_t type, content, flags, unused;
	uint32_t path_bytes;
	uint64_t number;
	int64_t time_ns;
	uint64_t inode, size;
	int64_t modified_ns;
	uint32_t mode, uid, gid, links, inline_bytes, padding;
};

static int log_folder = -1, log_fd = -1;
static uint64_t next_number, room;
static off_t log_size;
static char content[MAX_INLINE_BYTES];

/* They belong to the home's owner, who reads them if the recorder dies. */
static int create_in_the_folder(const char *name)
{
	struct stat folder;
	int fd = openat(log_folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd >= 0 && (fchmod(fd, 0600) || fstat(log_folder, &folder) || (!getuid() && fchown(fd, folder.st_uid, folder.st_gid))))
		close_if_open(&fd);
	return fd;
}

void start_log(int folder, uint64_t epoch, uint64_t new_room)
{
	char name[32];
	sprintf(name, "%lu.log", epoch);
	close_if_open(&log_fd);
	log_folder = folder, next_number = epoch << 32, room = new_room, log_size = sizeof PREAMBLE - 1;
	if (folder >= 0 && ((log_fd = create_in_the_folder(name)) < 0 || write(log_fd, PREAMBLE, log_size) != log_size))
		die("cannot write the undo log");
}

static bool try_to_append(struct record *record, const char *path)
{
	struct iovec parts[] = { { record, sizeof *record }, { (void *)path, record->path_bytes }, { content, record->inline_bytes } };
	ssize_t size = sizeof *record + record->path_bytes + record->inline_bytes;
	if (pwritev(log_fd, parts, 3, log_size) == size)
		return log_size += size;
	if (ftruncate(log_fd, log_size))
		die("cannot write the undo log");
	return false;
}

/* A change that cannot even be named must not happen, so that ends the sandbox. */
static void append(struct record *record, const char *path, const struct stat *status)
{
	record->path_bytes = strlen(path), record->time_ns = time_ns(CLOCK_REALTIME);
	record->inode = status->st_ino, record->size = status->st_size, record->mode = status->st_mode;
	record->modified_ns = file_time_ns(status->st_mtim);
	record->uid = status->st_uid, record->gid = status->st_gid, record->links = status->st_nlink;
	if (try_to_append(record, path))
		return;
	record->content = record->inline_bytes ? NO_SPACE : record->content, record->inline_bytes = 0;
	if (!try_to_append(record, path))
		errno = ENOSPC, die("cannot write the undo log");
}

/* In system mode, a deleted file must not show its user what they could not read. */
int open_to_save(int folder, const char *name, const struct stat *status)
{
	bool is_confined = settings.confines_reading && status->st_uid != settings.uid;
	int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_DIRECTORY * S_ISDIR(status->st_mode);
	struct stat opened;
	if (is_confined)
		use_workloads_rights();
	int fd = *name ? openat(folder, name, flags | O_NOFOLLOW) : open(NAME_OF(folder), flags);
	if (is_confined)
		use_own_rights();
	if (fd >= 0 && (fstat(fd, &opened) || !is_same_file(&opened, status)))
		close_if_open(&fd);
	return fd;
}

static enum content read_inline(struct record *record, int folder, const char *name, const struct stat *status)
{
	CLOSES int fd = S_ISLNK(status->st_mode) ? -1 : open_to_save(folder, name, status);
	ssize_t size = S_ISLNK(status->st_mode) ? readlinkat(folder, name, content, sizeof content) :
						  read(fd, content, sizeof content);
	record->inline_bytes = size < 0 ? 0 : size;
	return size < 0 ? UNREADABLE : INLINE;
}

static enum content save_in_a_file(uint64_t number, int folder, const char *name, const struct stat *status, enum saving saving)
{
	char own_name[32];
	struct statvfs disk;
	sprintf(own_name, "%lu", number);
	CLOSES int source = open_to_save(folder, name, status), copy = -1;
	if (source < 0)
		return UNREADABLE;
	let_another_listen();
	if (saving == DELETING && status->st_nlink == 1 && !has_writers(source) &&
	    !linkat(AT_FDCWD, NAME_OF(source), log_folder, own_name, AT_SYMLINK_FOLLOW))
		return IN_A_FILE;
	ssize_t sent = (copy = create_in_the_folder(own_name)) < 0 ? -1 : ioctl(copy, FICLONE, source) ? 1 : 0;
	if (sent > 0 && !fstatvfs(copy, &disk) && disk.f_bavail * disk.f_frsize < (uint64_t)status->st_size + SPARED_BYTES)
		sent = -1;
	for (off_t left = status->st_size; sent > 0; left -= sent)
		sent = left ? sendfile(copy, source, NULL, left) : 0;
	if (sent)
		unlinkat(log_folder, own_name, 0);
	return sent ? NO_SPACE : IN_A_FILE;
}

static enum content save(struct record *record, int folder, const char *name, const struct stat *status, enum saving saving)
{
	bool is_small = status->st_size <= MAX_INLINE_BYTES;
	if (S_ISLNK(status->st_mode))
		return read_inline(record, folder, name, status);
	/* A large file that moves is found again by its inode, and saved if it is touched after all. */
	if (!S_ISREG(status->st_mode) || saving == METADATA || (saving == MOVING && !is_small))
		return NOT_NEEDED;
	if (saving == CONTINUING && (status->st_size > MAX_CONTINUING_BYTES || (uint64_t)status->st_size > room / 2))
		return STILL_OPEN;
	if ((uint64_t)status->st_size > room)
		return saving == MOVING ? NOT_NEEDED : OVER_BUDGET;
	enum content saved = is_small ? read_inline(record, folder, name, status) :
					save_in_a_file(record->number, folder, name, status, saving);
	room -= saved == INLINE || saved == IN_A_FILE ? status->st_size : 0;
	return saved == UNREADABLE && saving == MOVING ? NOT_NEEDED : saved;
}

/* Returns the change's number. `is_saved` is false if the content may still be needed. */
uint64_t log_before(const char *path, int folder, const char *name, const struct stat *status, enum saving saving, bool *is_saved)
{
	static const char *const causes[] = { [OVER_BUDGET] = "budget", [UNREADABLE] = "unreadable", [NO_SPACE] = "space" };
	struct record record = { .type = BEFORE, .flags = HELD * (saving == CONTINUING), .number = next_number++ };
	record.content = save(&record, folder, name, status, saving);
	append(&record, path, status);
	if (record.content >= OVER_BUDGET && record.content <= NO_SPACE && saving != CONTINUING)
		ask("unsaved", path, "", causes[record.content]);
	*is_saved = record.content != NOT_NEEDED || !S_ISREG(status->st_mode);
	return record.number;
}

/* With a `folder`, small content is kept too: the host's next edit is merged against it. */
void log_after(uint64_t number, const struct stat *status, int flags, int folder, const char *name)
{
	struct record record = { .type = AFTER, .flags = flags, .number = number };
	bool fits = S_ISREG(status->st_mode) && status->st_size <= MAX_INLINE_BYTES && (uint64_t)status->st_size <= room / 2;
	if (folder >= 0 && (fits || S_ISLNK(status->st_mode)) && read_inline(&record, folder, name, status) == INLINE)
		record.content = INLINE, room -= fits ? status->st_size : 0; /* it may have grown beyond the room */
	append(&record, "", status);
}

/* The file was not deleted after all, and would go on changing under both names. */
void discard_saved_link(uint64_t number)
{
	char name[32];
	struct stat status;
	sprintf(name, "%lu", number);
	if (!fstatat(log_folder, name, &status, 0) && status.st_nlink > 1 && !unlinkat(log_folder, name, 0))
		room += status.st_size;
}
