/* A syscall that has returned, and its event: see sandtrail_probes/syscalls/finished.py. */
#include <errno.h>

#include "native.h"

#define PROCESS_FIELDS 9

Ref new_syscall(Ref spec, Ref task, Ref resolver, struct outcome outcome, const uint64_t *values, int count)
{
	Ref syscall = make(FinishedSyscall), numbers[6];
	for (int i = 0; i < count; i++)
		numbers[i] = unsigned_number(values[i]);
	set(syscall, FinishedSyscall_spec, spec);
	set(syscall, FinishedSyscall_task, task);
	set(syscall, FinishedSyscall_resolver, resolver);
	set(syscall, FinishedSyscall_time_ns, outcome.time_ns);
	set(syscall, FinishedSyscall_result, number(outcome.result));
	set(syscall, FinishedSyscall_error, number(outcome.error));
	set(syscall, FinishedSyscall_values, tuple(numbers, count));
	return syscall;
}

Ref text_at(Ref syscall, ssize_t index)
{
	Ref text = item(get(syscall, FinishedSyscall_texts), index);
	int64_t error = value_of(get(syscall, FinishedSyscall_error));
	bool is_unreadable = error == EFAULT || error == ENAMETOOLONG;
	return is_unreadable && starts_with(text, TEXT("(error decoding")) ? TEXT("") : text;
}

Ref place_at(Ref syscall, ssize_t index, int how, uint64_t flags)
{
	Ref spelled = text_at(syscall, index), kernel_path = NULL, start = NULL;
	Ref resolver = get(syscall, FinishedSyscall_resolver), task = get(syscall, FinishedSyscall_task);
	if (!spelled)
		return new_place(NULL, false);
	int32_t fd = AT_FDCWD;
	uint32_t before = char_at(item(get(syscall, FinishedSyscall_spec), SPEC_LOGGED), index - 1);
	if (before == 'd' || before == 'x') {
		if (!length(spelled) && flags & AT_EMPTY_PATH)
			return METHOD(syscall, "descriptor_place", number(index - 1));
		fd = value_of(item(get(syscall, FinishedSyscall_values), index - 1));
		kernel_path = text_at(syscall, index - 1);
	}
	if (char_at(spelled, 0) != '/')
		start = start_of(resolver, task, fd, kernel_path);
	if (flags & AT_SYMLINK_NOFOLLOW)
		how &= ~FOLLOW;
	if (!value_of(get(syscall, FinishedSyscall_error)))
		how |= SUCCEEDED;
	return resolve(resolver, task, start, spelled, how);
}

/* `ProcessTable.record`, without the call into Python in the usual case. */
Ref record_event(Ref processes, Ref process, Ref kind, Ref time_ns, int64_t error)
{
	Ref fields = get(process, Process_event_fields), arguments[2 + PROCESS_FIELDS] = { kind, time_ns };
	if (error || is_true(process, Process_housekeeping) || size_of(fields) != PROCESS_FIELDS)
		return METHOD(processes, "record", process, kind, time_ns, number(error));
	for (int i = 0; i < PROCESS_FIELDS; i++)
		arguments[2 + i] = item(fields, i);
	Ref event = call(class_of(Event), tuple(arguments, COUNT(arguments)));
	append(ATTRIBUTE(processes, "events"), event);
	return event;
}

void flag_unresolved(Ref event)
{
	METHOD(event, "flag", TEXT("unresolved"));
}

void describe(Ref place, Ref event)
{
	set(event, Event_path, get(place, Place_path));
	set(event, Event_via, get(place, Place_via));
	if (!is_true(place, Place_sure))
		flag_unresolved(event);
}

void put_descriptor(Ref fds, Ref fd, Ref description, uint64_t flags)
{
	if (description)
		store(get(fds, Descriptors_open), fd, description);
	else
		take(get(fds, Descriptors_open), fd);
	set_membership(get(fds, Descriptors_closing_on_exec), fd, flags & O_CLOEXEC);
}
