/* Decodes a batch of the probes' records. Opens and other syscalls are handled here, and processes
 * and sockets by the methods of sandtrail_probes/ebpf/decoder.py. */
#include <sys/stat.h>
#include <unistd.h>

#include "../bpf/record.h"
#include "native.h"

#define RING_BUSY (1u << 31)
#define RING_DISCARDED (1u << 30)
#define RING_HEADER_BYTES 8
#define FIRST_RESTART_CODE 512
#define LAST_RESTART_CODE 516
#define TEXTS 5

enum { OPEN_NAME, OPEN_BASE, OPEN_PATH };
enum { OPEN_CREATED = 3, OPEN_MODE };
enum { SHAPE_SPEC, SHAPE_PATHS, SHAPE_FLAGS }; /* the items of a `SyscallShape` */

struct batch {
	Ref decoder, processes, known, host_pids, views, shapes, boot_ns;
	uint64_t tick_ns;
};

struct report {
	struct record record;
	struct span texts[TEXTS];
	Ref tracked, process, time_ns, shape, view;
};

/* Returns the finished records, and how many bytes they take. */
Ref split_ring(struct span ring)
{
	Ref records = new_list();
	size_t position = 0;
	for (uint32_t header; position + RING_HEADER_BYTES <= ring.size && !failed();) {
		memcpy(&header, ring.data + position, sizeof header);
		__atomic_thread_fence(__ATOMIC_ACQUIRE); /* the kernel clears BUSY last */
		size_t size = header & ~RING_DISCARDED, start = position + RING_HEADER_BYTES;
		if (header & RING_BUSY || start + size > ring.size)
			break;
		size_t before = mark();
		if (!(header & RING_DISCARDED))
			append(records, bytes_of(part(ring, start, start + size)));
		release(before);
		position = start + (size + 7) / 8 * 8;
	}
	return TUPLE(records, number(position));
}

/* The kernel is asked where each name starts, so a task is needed for one syscall only. */
Ref task_in(Ref view, Ref process)
{
	Ref task = make(Task), location = make(Location), fds = make(Descriptors);
	Ref pid = get(process, Process_pid), tasks = get(view, View_tasks);
	set(location, Location_mounts, get(view, View_mounts));
	set(location, Location_by_alias, Py_False);
	set(fds, Descriptors_open, own(PyDict_New()));
	set(fds, Descriptors_closing_on_exec, own(PySet_New(NULL)));
	set(task, Task_tid, pid);
	set(task, Task_process, process);
	set(task, Task_location, location);
	set(task, Task_fds, fds);
	if (!has(tasks, pid))
		call(ATTRIBUTE(tasks, "clear"), NULL);
	store(tasks, pid, task);
	return task;
}

/* Tells the model where the kernel says that this name starts from. */
Ref start_in(Ref view, Ref task, struct span name, struct span base)
{
	Ref resolver = get(view, View_resolver);
	struct span rest = name;
	int64_t fd = skip(&rest, SPAN("/proc/self/fd/")) || skip(&rest, SPAN("/dev/fd/")) ? digits(&rest, 7) : -1;
	if (fd >= 0 && (!rest.size || byte_at(rest, 0) == '/')) {
		METHOD(view, "learn_a_descriptor", task, number(fd), decoded(base), BOOL(rest.size));
	} else if (byte_at(name, 0) != '/') {
		start_of(resolver, task, AT_FDCWD, decoded(base));
	} else if (!same(base, SPAN("/"))) { /* in a chroot */
		Ref mounts = make(Mounts);
		set(mounts, Mounts_altered, Py_True);
		set(get(task, Task_location), Location_mounts, mounts);
	}
	return start_of(resolver, task, AT_FDCWD, NULL);
}

static uint64_t open_flags_of(struct report *report)
{
	Ref argument = item(report->shape, SHAPE_FLAGS);
	return argument ? report->record.values[(uint64_t)value_of(argument) % 5] : O_CREAT | O_WRONLY | O_TRUNC;
}

static struct outcome outcome_of(struct report *report)
{
	int64_t result = report->record.result;
	return (struct outcome){ report->time_ns, result, result < 0 ? -result : 0 };
}

/* Whether the name, joined to its base and without its single dots, is the real path. */
static bool is_spelled_plainly(struct span name, struct span base, struct span real)
{
	if (byte_at(real, 0) != '/')
		return false;
	if (byte_at(name, 0) != '/' && !same(base, SPAN("/")) && !skip(&real, base))
		return false;
	while (name.size) {
		struct span step = advance(&name, search(name, SPAN("/"), 0));
		advance(&name, 1);
		if (step.size && !same(step, SPAN(".")) && !(skip(&real, SPAN("/")) && skip(&real, step)))
			return false;
	}
	return !real.size;
}

/* It needs no model, because the kernel named the file. */
static void take_a_successful_open(struct batch *batch, struct report *report)
{
	struct span name = report->texts[OPEN_NAME], base = report->texts[OPEN_BASE], real = report->texts[OPEN_PATH];
	Ref resolver = get(report->view, View_resolver), tree = get(resolver, Resolver_tree);
	Ref event = record_event(batch->processes, report->process, TEXT("file.open"), report->time_ns, 0);
	Ref path = recorded(tree, decoded(real));
	uint64_t flags = open_flags_of(report);
	set(event, Event_path, path);
	set(event, Event_created, BOOL(report->record.values[OPEN_CREATED]));
	set(event, Event_access, access_of(flags));
	set(event, Event_operation, operation_of(flags));
	if (is_true(report->view, View_has_other_mounts))
		flag_unresolved(event);
	if (name.size && !same(name, real) && !is_spelled_plainly(name, base, real))
		METHOD(report->view, "note_the_spelling", event, decoded(name), decoded(base));
	if (S_ISDIR(report->record.values[OPEN_MODE])) {
		set(event, Event_directory, Py_True);
	} else if ((flags & O_TMPFILE) == O_TMPFILE) {
		set(event, Event_operation, TEXT("tmpfile"));
		set(event, Event_via, NULL);
	} else if (report->record.values[OPEN_CREATED]) {
		ssize_t cut = length(path);
		while (cut && char_at(path, cut - 1) != '/')
			cut--;
		add_node(tree, folder_at(resolver, slice(path, 0, cut)), slice(path, cut, length(path)), false, NULL);
	}
}

/* One that failed, or whose descriptor another thread closed at once. */
static void take_an_open_without_a_path(struct batch *batch, struct report *report)
{
	Ref task = task_in(report->view, report->process);
	Ref start = start_in(report->view, task, report->texts[OPEN_NAME], report->texts[OPEN_BASE]);
	record_open(batch->processes, get(report->view, View_resolver), task, start,
		    decoded(report->texts[OPEN_NAME]), open_flags_of(report), outcome_of(report));
}

/* The kernel names a base as the syscall returns, and a rename by way of `..` may have moved it. */
static void find_bases_before_the_rename(struct batch *batch, struct report *report, Ref syscall)
{
	struct span *texts = report->texts;
	if (search(texts[0], SPAN(".."), 0) == NOWHERE && search(texts[2], SPAN(".."), 0) == NOWHERE)
		return;
	Ref bases = METHOD(batch->decoder, "_bases_before", report->tracked, syscall, decoded(texts[0]),
			   decoded(texts[1]), decoded(texts[2]), decoded(texts[3]));
	texts[1] = span_of(item(bases, 0));
	texts[3] = span_of(item(bases, 1));
}

/* Puts the names and their bases where the strace log has them. */
static Ref texts_by_argument(struct report *report, Ref task, bool is_a_symlink)
{
	Ref texts[NO_ARGUMENT + 1], paths = item(report->shape, SHAPE_PATHS);
	for (size_t i = 0; i < COUNT(texts); i++)
		texts[i] = TEXT("");
	for (ssize_t which = 0; which < 2 && which < size_of(paths); which++) {
		size_t folder = value_of(item(item(paths, which), 0)) & NO_ARGUMENT;
		size_t name = value_of(item(item(paths, which), 1)) & NO_ARGUMENT;
		struct span spelled = report->texts[2 * which], base = report->texts[2 * which + 1];
		bool is_absolute = byte_at(spelled, 0) == '/';
		texts[name] = decoded(spelled);
		if (is_a_symlink && !which)
			continue; /* the link's text, which is not looked up */
		if (name != NO_ARGUMENT && (is_absolute || folder == NO_ARGUMENT))
			start_in(report->view, task, spelled, base);
		if (!is_absolute && folder != NO_ARGUMENT)
			texts[folder] = decoded(part(base, same(part(base, 0, 7), SPAN(":memfd:")), NOWHERE));
	}
	return tuple(texts, TEXTS);
}

static void take_a_syscall(struct batch *batch, struct report *report)
{
	Ref spec = item(report->shape, SHAPE_SPEC), kinds = item(spec, SPEC_KINDS);
	Ref kind = size_of(kinds) ? item(kinds, 0) : NULL, task = task_in(report->view, report->process);
	uint64_t values[COUNT(report->record.values)];
	for (size_t i = 0; i < COUNT(values); i++)
		values[i] = report->record.values[i];
	Ref syscall = new_syscall(spec, task, get(report->view, View_resolver), outcome_of(report), values, COUNT(values));
	set(syscall, FinishedSyscall_uid, number(report->record.uid));
	set(syscall, FinishedSyscall_gid, number(report->record.gid));
	if (equal(kind, TEXT("file.rename")) && !report->record.result)
		find_bases_before_the_rename(batch, report, syscall);
	set(syscall, FinishedSyscall_texts, texts_by_argument(report, task, equal(kind, TEXT("file.symlink"))));
	Ref handler = look_up(ATTRIBUTE(report->view, "handlers"), item(spec, SPEC_NAME));
	CALL(handler ?: ATTRIBUTE(batch->decoder, "_other_syscall"), syscall);
}

static void take_an_open_or_syscall(struct batch *batch, struct report *report)
{
	struct record *record = &report->record;
	if (!(report->shape = look_up(batch->shapes, number(record->number)))) {
		if (!failed())
			PyErr_Format(PyExc_ValueError, "no probe reports system call %d", record->number);
		return;
	}
	report->view = METHOD(batch->views, "of", number(record->mount_namespace), number(record->host_pid));
	if (record->type == RECORD_OPEN && record->result >= 0 && report->texts[OPEN_PATH].size) {
		take_a_successful_open(batch, report);
		return;
	}
	/* Its caller was killed, but the guard may have finished it. */
	bool is_unconfirmed = record->result <= -FIRST_RESTART_CODE && record->result >= -LAST_RESTART_CODE;
	Ref events = is_unconfirmed ? ATTRIBUTE(batch->processes, "events") : NULL;
	ssize_t earlier = size_of(events);
	if (is_unconfirmed)
		record->result = 0;
	(record->type == RECORD_OPEN ? take_an_open_without_a_path : take_a_syscall)(batch, report);
	while (earlier < size_of(events))
		METHOD(item(events, earlier++), "flag", TEXT("unconfirmed"));
}

static void take_a_record(struct batch *batch, Ref raw)
{
	struct report report;
	struct record *record = &report.record;
	struct span rest = span_of(raw);
	if (rest.size < sizeof *record) {
		if (!failed())
			PyErr_Format(PyExc_ValueError, "a record is cut short");
		return;
	}
	memcpy(record, advance(&rest, sizeof *record).data, sizeof *record);
	for (int i = 0; i < TEXTS; i++)
		report.texts[i] = advance(&rest, record->lengths[i]);
	Ref host_pid = number(record->host_pid), since_boot = unsigned_number(record->time);
	report.time_ns = failed() ? NULL : own(PyNumber_Add(batch->boot_ns, since_boot));
	report.tracked = look_up(batch->known, host_pid);
	if (!report.tracked || (uint64_t)value_of(get(report.tracked, Tracked_started_ticks)) != record->started / batch->tick_ns)
		report.tracked = METHOD(batch->decoder, "_of_a_stranger", raw, report.time_ns);
	if (!(report.process = get(report.tracked, Tracked_process)))
		return;
	store(batch->host_pids, number(record->global_pid), host_pid);
	if ((record->type == RECORD_OPEN || record->type == RECORD_CALL) && !is_true(report.process, Process_housekeeping))
		take_an_open_or_syscall(batch, &report);
	else
		METHOD(batch->decoder, "_take", report.process, raw, report.time_ns);
}

void decode_records(Ref decoder, Ref records, Ref boot_ns)
{
	struct batch batch = {
		decoder,
		.processes = ATTRIBUTE(decoder, "processes"),
		.known = ATTRIBUTE(decoder, "_known"),
		.host_pids = ATTRIBUTE(decoder, "_host_pids"),
		.views = ATTRIBUTE(decoder, "_views"),
		.shapes = ATTRIBUTE(decoder, "_shapes"),
		.boot_ns = boot_ns ?: number(0),
		.tick_ns = 1000000000 / sysconf(_SC_CLK_TCK),
	};
	for (ssize_t i = 0; i < size_of(records); i++) {
		size_t before = mark();
		take_a_record(&batch, item(records, i));
		release(before);
	}
}
