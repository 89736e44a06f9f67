/* The commonest file events, and what each does to the model. The others are in
 * sandtrail_probes/syscalls/files.py. */
#include <stdio.h>

#include "native.h"

/* What its handler needs of a syscall that names one or two files. */
struct change {
	Ref processes, syscall, tree, kind;
	const char *name;
	ssize_t first_path, last_path;
	int64_t error;
};

Ref access_of(uint64_t flags)
{
	bool may_write = flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC) && !(flags & O_PATH);
	return may_write ? TEXT("write") : TEXT("read");
}

Ref operation_of(uint64_t flags)
{
	return (flags & (O_ACCMODE | O_TRUNC | O_PATH)) == O_RDWR ? TEXT("read-write") : NULL;
}

/* Whether the name was unused before the syscall, or None if the model cannot say. */
static Ref was_free(Ref place)
{
	Ref folder = get(place, Place_folder);
	if (!is_true(place, Place_sure) || !folder)
		return NULL;
	bool is_known = is_true(folder, Node_listed) ||
			truth(METHOD(get(folder, Node_announced), "__contains__", get(place, Place_name)));
	if (!is_known && (is_true(folder, Node_shared) || !truth(get(folder, Node_origin))))
		return NULL;
	return BOOL(!get(place, Place_node));
}

static Ref add_at(Ref tree, Ref place, bool is_folder, Ref link)
{
	return add_node(tree, get(place, Place_folder), get(place, Place_name), is_folder, link);
}

void record_open(Ref processes, Ref resolver, Ref task, Ref start, Ref spelled, uint64_t flags,
		 struct outcome outcome)
{
	if (flags & O_PATH)
		flags &= O_PATH | O_NOFOLLOW | O_DIRECTORY | O_CLOEXEC; /* the kernel ignores the rest */
	bool is_exclusive = flags & O_CREAT && flags & O_EXCL;
	int how = (is_exclusive || flags & O_NOFOLLOW ? 0 : FOLLOW) | (outcome.error ? 0 : SUCCEEDED) |
		  (flags & O_CREAT ? CREATES : 0);
	Ref place = resolve(resolver, task, start, spelled, how), node = get(place, Place_node);
	Ref event = record_event(processes, get(task, Task_process), TEXT("file.open"), outcome.time_ns,
				 outcome.error);
	describe(place, event);
	set(event, Event_access, access_of(flags));
	set(event, Event_operation, operation_of(flags));
	if (outcome.error || !(flags & O_CREAT))
		set(event, Event_created, Py_False);
	else
		set(event, Event_created, is_exclusive ? Py_True : was_free(place));
	if (outcome.error)
		return;
	if (is_exclusive || !node)
		node = add_at(get(resolver, Resolver_tree), place, false, NULL);
	if (flags & O_DIRECTORY || is_real_folder(node))
		set(event, Event_directory, Py_True);
	put_descriptor(get(task, Task_fds), number(outcome.result), is_true(place, Place_sure) ? node : NULL, flags);
}

static struct change change_of(Ref processes, Ref syscall)
{
	Ref spec = get(syscall, FinishedSyscall_spec), layout = item(spec, SPEC_LOGGED);
	ssize_t first = find(layout, 'p', 0), second = find(layout, 'p', first + 1);
	return (struct change){
		processes,
		syscall,
		.tree = get(get(syscall, FinishedSyscall_resolver), Resolver_tree),
		.kind = item(item(spec, SPEC_KINDS), 0),
		.name = word(item(spec, SPEC_NAME)),
		.first_path = first,
		.last_path = second < length(layout) ? second : first,
		.error = value_of(get(syscall, FinishedSyscall_error)),
	};
}

/* The argument at `index` if it is the syscall of that name, and else no flags. */
static uint64_t flags_of(struct change *change, const char *name, ssize_t index)
{
	return strcmp(change->name, name) ? 0 : value_of(item(get(change->syscall, FinishedSyscall_values), index));
}

static Ref record_at(struct change *change, Ref place)
{
	Ref process = get(get(change->syscall, FinishedSyscall_task), Task_process);
	Ref event = record_event(change->processes, process, change->kind,
				 get(change->syscall, FinishedSyscall_time_ns), change->error);
	describe(place, event);
	return event;
}

static void set_target(Ref event, Ref place)
{
	set(event, Event_target, get(place, Place_path));
	if (!is_true(place, Place_sure))
		flag_unresolved(event);
}

void record_delete(Ref processes, Ref syscall)
{
	struct change change = change_of(processes, syscall);
	Ref place = place_at(syscall, change.first_path, 0, 0), event = record_at(&change, place);
	if (!strcmp(change.name, "rmdir") || flags_of(&change, "unlinkat", 2) & AT_REMOVEDIR)
		set(event, Event_directory, Py_True);
	if (!change.error)
		remove_node(change.tree, get(place, Place_folder), get(place, Place_name));
}

void record_make(Ref processes, Ref syscall)
{
	struct change change = change_of(processes, syscall);
	Ref place = place_at(syscall, change.first_path, CREATES, 0), event = record_at(&change, place);
	bool is_folder = equal(change.kind, TEXT("file.mkdir"));
	if (!is_folder) {
		set(event, Event_access, TEXT("write"));
		set(event, Event_created, BOOL(!change.error));
		set(event, Event_operation, TEXT("mknod"));
	}
	if (!change.error)
		add_at(change.tree, place, is_folder, NULL);
}

void record_rename(Ref processes, Ref syscall)
{
	struct change change = change_of(processes, syscall);
	Ref old = place_at(syscall, change.first_path, 0, 0);
	Ref new = place_at(syscall, change.last_path, CREATES, 0), event = record_at(&change, old);
	bool exchanges = flags_of(&change, "renameat2", 4) & RENAME_EXCHANGE;
	set_target(event, new);
	set(event, Event_operation, exchanges ? TEXT("exchange") : NULL);
	if (change.error)
		return;
	Ref node = get(old, Place_node), from = get(old, Place_folder), to = get(new, Place_folder);
	set(event, Event_created, was_free(new));
	if (is_real_folder(node))
		set(event, Event_directory, Py_True);
	if (!node || !from || !to) {
		remove_node(change.tree, from, get(old, Place_name));
		return;
	}
	move_node(change.tree, node, to, get(new, Place_name));
	if (exchanges)
		move_node(change.tree, get(new, Place_node), from, get(old, Place_name));
}

void record_link(Ref processes, Ref syscall)
{
	struct change change = change_of(processes, syscall);
	uint64_t flags = flags_of(&change, "linkat", 4);
	Ref existing = place_at(syscall, change.first_path, flags & AT_SYMLINK_FOLLOW ? FOLLOW : 0,
				flags & AT_EMPTY_PATH);
	Ref new = place_at(syscall, change.last_path, CREATES, 0);
	set_target(record_at(&change, new), existing);
	if (!change.error)
		add_at(change.tree, new, false, get(get(existing, Place_node), Node_link));
}
