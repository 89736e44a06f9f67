/* Paths from the kernel's own dentries, across mounts, up to the mount namespace's root. */
#pragma once

#include "output.h"

#define AT_FDCWD -100

struct walk {
	struct scratch *scratch;
	struct dentry *dentry, *root, *mountpoint; /* the last two are the mount's */
	struct mount *mount, *parent;
	u32 start; /* the path is built backwards, and ends at PATH_BYTES */
	char ending;
};

INLINE void enter_mount(struct walk *walk, struct mount *mount)
{
	struct mount *copy = COPY(walk->scratch->copy, mount, mnt_parent, mnt_mountpoint, mnt.mnt_root);
	walk->root = copy->mnt.mnt_root;
	walk->mountpoint = copy->mnt_mountpoint;
	walk->parent = copy->mnt_parent;
	walk->mount = mount;
}

static long walk_one_step(u32 step, struct walk *walk)
{
	struct dentry *dentry = walk->dentry;
	if (dentry == walk->root) {
		if (walk->parent == walk->mount || walk->mount == walk->scratch->top) {
			walk->ending = '/';
			return 1;
		}
		walk->dentry = walk->mountpoint;
		enter_mount(walk, walk->parent);
		return 0;
	}
	struct dentry *copy = COPY(walk->scratch->copy, dentry, d_parent, d_name.len, d_name.name);
	struct dentry *parent = copy->d_parent;
	u64 length = copy->d_name.len, start = walk->start;
	if (length >= 512 || length + 1 > start || (parent == dentry && step))
		return 1;
	walk->start = start -= length + 1;
	OPAQUE(start);
	OPAQUE(length);
	char *place = walk->scratch->path + (start & (PATH_BYTES - 1));
	*place = parent == dentry ? ':' : '/';
	read_kernel(place + 1, length & 511, copy->d_name.name);
	walk->dentry = parent;
	walk->ending = parent == dentry ? ':' : 0;
	return walk->ending != 0;
}

/* Not static: the verifier then checks it once, and not at every call. */
__attribute__((noinline)) int add_path(struct scratch *scratch, u32 index, u64 address)
{
	if (!scratch || !address)
		return 0;
	struct path *path = COPY(scratch->copy, (struct path *)address, mnt, dentry, dentry);
	struct walk walk = { .scratch = scratch, .dentry = path->dentry, .start = PATH_BYTES };
	struct mount *mount = (void *)path->mnt - (u64)&((struct mount *)0)->mnt;
	enter_mount(&walk, mount);
	repeat(PATH_BYTES, walk_one_step, &walk, 0);
	if (!walk.ending)
		return 0;
	u64 start = walk.start;
	if (start == PATH_BYTES) {
		scratch->top = mount;
		*free_text(scratch) = '/';
		add_length(scratch, index, 1);
		return 0;
	}
	u64 length = PATH_BYTES - start;
	OPAQUE(start);
	OPAQUE(length);
	read_kernel(free_text(scratch), length & (2 * PATH_BYTES - 1), scratch->path + (start & (PATH_BYTES - 1)));
	add_length(scratch, index, length);
	return 0;
}

INLINE struct file *file_at(int fd)
{
	struct files_struct *files = current_task()->files;
	struct fdtable *table = LOAD(files, fdt);
	struct file *file = 0;
	if (table && (u32)fd < table->max_fds)
		read_kernel(&file, sizeof file, READ(table->fd) + fd);
	return file;
}

INLINE u64 path_at(int fd)
{
	struct task_struct *task = current_task();
	if (fd == AT_FDCWD)
		return (u64)&READ(task->fs)->pwd;
	struct file *file = file_at(fd);
	return file ? (u64)&file->f_path : 0;
}

/* The N of a name that starts with /proc/self/fd/N or /dev/fd/N, or -1. */
INLINE int descriptor_named_by(const char *name)
{
	u64 first, second;
	__builtin_memcpy(&first, name, 8);
	__builtin_memcpy(&second, name + 6, 8);
	if (first == *(const u64 *)"/proc/se" && second == *(const u64 *)"self/fd/")
		name += 14;
	else if (first == *(const u64 *)"/dev/fd/")
		name += 8;
	else
		return -1;
	int fd = 0, digits = 0;
	for (; digits < 7 && name[digits] >= '0' && name[digits] <= '9'; digits++)
		fd = fd * 10 + name[digits] - '0';
	return digits && (!name[digits] || name[digits] == '/') ? fd : -1;
}

/* Adds a name as the program spelled it, then the real path of where it starts from. */
__attribute__((noinline)) int add_name(struct scratch *scratch, u32 index, int fd, u64 address)
{
	if (!scratch)
		return 0;
	struct task_struct *task = current_task();
	char *name = free_text(scratch);
	long length = address ? read_user_string(name, NAME_BYTES, (void *)address) - 1 : 0;
	add_length(scratch, index, length);
	if (length <= 0 || *name != '/')
		return add_path(scratch, index + 1, path_at(fd));
	if ((fd = descriptor_named_by(name)) >= 0)
		return add_path(scratch, index + 1, path_at(fd));
	return add_path(scratch, index + 1, (u64)&READ(task->fs)->root);
}
