/* A process that moves files between the transfer disk and the trees. firecracker/archive.py
 * describes the format. */
#include "guest.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define TRANSFER_DISK "/dev/vdc"
#define MAX_DEPTH 256
#define SPARE_BYTES (1LL << 30) /* of the disk, for the entries that follow a large file */
#define CLOCK_TICK_US 20000

enum state { END = 0, WHOLE = 1, SAME = 2, LEFT_OUT = 3 };

struct archive_entry {
	uint8_t state, name_length;
	uint16_t depth;
	uint32_t mode;
	uint64_t size;
	int64_t modified_ns;
};

static FILE *disk;
static off_t disk_bytes;
/* Stamps of the files that the host has, as of the last walk and of this one. */
static void *delivered, *delivering;

static int compare(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

static void keep(void *stamp)
{
	(void)stamp;
}

static uint64_t mix(uint64_t hash, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
	return hash;
}

static void take(void *bytes, size_t length)
{
	if (fread(bytes, 1, length, disk) != length)
		die("cannot read the workspace");
}

static void give(const void *bytes, size_t length)
{
	if (disk && fwrite(bytes, 1, length, disk) != length)
		die("cannot write the workspace back");
}

static void copy(int fd, uint64_t size, bool inwards)
{
	static char chunk[256 * 1024];
	for (ssize_t length; size; size -= length) {
		length = size < sizeof chunk ? size : sizeof chunk;
		if (inwards)
			take(chunk, length);
		if ((inwards ? write(fd, chunk, length) : read(fd, chunk, length)) != length)
			die("cannot copy a file");
		if (!inwards)
			give(chunk, length);
	}
	close(fd);
}

/* Before 1970 too, its nanoseconds count forwards. */
static struct timespec as_timespec(int64_t ns)
{
	bool borrows = ns % 1000000000 < 0;
	return (struct timespec){ ns / 1000000000 - borrows, ns % 1000000000 + borrows * 1000000000 };
}

static void unpack(const struct start *start)
{
	int folders[MAX_DEPTH + 2] = { open(TREES, O_RDONLY) };
	struct archive_entry entry;
	while (take(&entry, sizeof entry), entry.state != END) {
		char name[NAME_MAX + 1] = "", link[PATH_MAX + 1] = "";
		if (entry.depth > MAX_DEPTH || (S_ISLNK(entry.mode) && entry.size > PATH_MAX))
			errno = EPROTO, die("cannot read the workspace");
		int parent = folders[entry.depth], *own = &folders[entry.depth + 1];
		struct timespec modified = as_timespec(entry.modified_ns);
		take(name, entry.name_length);
		if (S_ISDIR(entry.mode)) {
			if (*own)
				close(*own);
			if (mkdirat(parent, name, entry.mode & 01777) || (*own = openat(parent, name, O_RDONLY)) < 0)
				die(name);
		} else if (S_ISLNK(entry.mode)) {
			take(link, entry.size);
			if (symlinkat(link, parent, name))
				die(name);
		} else {
			int fd = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL, entry.mode & 0777);
			if (fd < 0)
				die(name);
			copy(fd, entry.size, true);
		}
		if (fchownat(parent, name, start->uid, start->gid, AT_SYMLINK_NOFOLLOW))
			die(name);
		utimensat(parent, name, (struct timespec[]){ modified, modified }, AT_SYMLINK_NOFOLLOW);
	}
}

static void pack_folder(int fd, int depth, uint64_t path_hash);

/* Without a disk, it only takes the stamps. */
static void pack_entry(int parent, const char *name, int depth, uint64_t path_hash)
{
	struct stat status;
	char link[PATH_MAX];
	if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW))
		die(name);
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
		return;
	path_hash = mix(path_hash, name, strlen(name) + 1);
	uint64_t stamp = mix(mix(path_hash, &status.st_ino, sizeof status.st_ino), &status.st_ctim, sizeof status.st_ctim);
	struct archive_entry entry = { WHOLE, strlen(name), depth, status.st_mode, 0, file_time_ns(status.st_mtim) };
	if (S_ISDIR(status.st_mode))
		entry.state = depth < MAX_DEPTH ? WHOLE : LEFT_OUT;
	else if (!disk || tfind((void *)stamp, &delivered, compare))
		entry.state = SAME;
	else if (status.st_size > disk_bytes - SPARE_BYTES - ftello(disk))
		entry.state = LEFT_OUT;
	else
		entry.size = status.st_size;
	give(&entry, sizeof entry);
	give(name, entry.name_length);

	if (entry.state == LEFT_OUT)
		return;
	if (S_ISDIR(status.st_mode))
		return pack_folder(openat(parent, name, O_RDONLY | O_NOFOLLOW), depth + 1, path_hash);
	tsearch((void *)stamp, &delivering, compare);
	if (entry.state != WHOLE)
		return;
	if (!S_ISLNK(status.st_mode))
		return copy(openat(parent, name, O_RDONLY | O_NOFOLLOW), entry.size, false);
	if (readlinkat(parent, name, link, sizeof link) != status.st_size)
		die(name);
	give(link, entry.size);
}

static void pack_folder(int fd, int depth, uint64_t path_hash)
{
	DIR *folder = fdopendir(fd);
	struct dirent *found;
	while (errno = 0, folder && (found = readdir(folder)))
		if (strcmp(found->d_name, ".") && strcmp(found->d_name, "..") && (depth || found->d_name[0] == 'w'))
			pack_entry(fd, found->d_name, depth, path_hash);
	if (!folder || errno)
		die("cannot list a folder");
	closedir(folder);
}

static void pack(void)
{
	pack_folder(open(TREES, O_RDONLY), 0, 0xcbf29ce484222325);
	give(&(struct archive_entry){ 0 }, sizeof(struct archive_entry));
	tdestroy(delivered, keep);
	delivered = delivering;
	delivering = NULL;
}

static void open_disk(const char *mode)
{
	if (!(disk = fopen(TRANSFER_DISK, mode)) || (disk_bytes = lseek(fileno(disk), 0, SEEK_END)) < 0)
		die(TRANSFER_DISK);
	setvbuf(disk, NULL, _IOFBF, 1024 * 1024);
	rewind(disk);
}

static _Noreturn void serve(int orders, const struct start *start)
{
	bool is_last = false;
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	open_disk("r");
	unpack(start);
	fclose(disk);
	disk = NULL;
	pack();
	for (;;) {
		usleep(CLOCK_TICK_US); /* so that any later change has a later time */
		if (write(orders, "", 1) != 1 || read(orders, &is_last, 1) != 1)
			die("the transfer process's orders");
		if (!is_last)
			sync(); /* or the next write to a mapped page would change no time */
		open_disk("r+");
		pack();
		if (fflush(disk) || fsync(fileno(disk)) || fclose(disk))
			die("cannot write the workspace back");
	}
}

/* It sends a byte when it has unpacked. Then, for each byte that it gets, it packs and answers. */
int transfer_start(const struct start *start)
{
	int ends[2];
	pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? -1 : fork();
	if (child < 0)
		die("cannot start the transfer process");
	if (!child)
		serve(ends[1], start);
	close(ends[1]);
	return ends[0];
}
