/* Decodes a batch of gVisor's packets. Opens, closes and raw points are handled here, and the rest
 * by the methods of sandtrail_probes/seccheck/decoder.py. messages.py there has these numbers too. */
#include "native.h"

enum { LOADED = 3, PROCESS_EXIT, THREAD_EXIT, RAW, OPEN, CLOSE, FCNTL = 18, DUP };
enum { CONTEXT = 1, EXIT };
enum { CONTEXT_TIME = 1, CONTEXT_TID, CONTEXT_PID = 4, CONTEXT_CREDENTIALS = 7, CONTEXT_CWD };
enum { CREDENTIALS_UID = 1, CREDENTIALS_GID = 4 };
enum { EXIT_RESULT = 1, EXIT_ERRNO };
enum { RAW_NUMBER = 4, RAW_ARGUMENTS };
enum { FD = 4, OPEN_FOLDER, OPEN_NAME, OPEN_FLAGS };
enum { FCNTL_COMMAND = 6, FCNTL_ARGUMENT, DUP_FLAGS = 7 };

#define LOST_BYTE SPAN("\xef\xbf\xbd")

struct batch {
	Ref decoder, processes, resolver, log, tasks, entered, open_flags, awaited, proofs;
	Ref specs, by_type, by_syscall;
};

struct report {
	struct message message, context, exit, credentials;
	Ref tid, task;
};

static bool is_handled_here(uint16_t type)
{
	return type == RAW || type == OPEN || type == CLOSE || type == FCNTL || type == DUP;
}

static bool is_an_open(Ref spec)
{
	const char *name = spec ? word(item(spec, SPEC_NAME)) : NULL;
	return name && (!strcmp(name, "openat") || !strcmp(name, "open") || !strcmp(name, "creat"));
}

static bool is_of_kind(Ref spec, Ref kind)
{
	Ref kinds = item(spec, SPEC_KINDS);
	return size_of(kinds) == 1 && equal(item(kinds, 0), kind);
}

static struct outcome outcome_of(struct report *report)
{
	uint64_t *exit = report->exit.numbers;
	return (struct outcome){ number(report->context.numbers[CONTEXT_TIME]), exit[EXIT_RESULT], exit[EXIT_ERRNO] };
}

static void take_open(struct batch *batch, struct report *report)
{
	struct message *message = &report->message;
	Ref spelled = decoded(message->parts[OPEN_NAME]), start = NULL;
	if (take(batch->entered, get(report->task, Task_tid)))
		set_membership(batch->proofs, TEXT("open"), true);
	if (char_at(spelled, 0) != '/') {
		struct span folder = message->parts[OPEN_FOLDER];
		Ref kernel_path = decoded(folder.size ? folder : report->context.parts[CONTEXT_CWD]);
		start = start_of(batch->resolver, report->task, message->numbers[FD], kernel_path);
	}
	record_open(batch->processes, batch->resolver, report->task, start, spelled,
		    message->numbers[OPEN_FLAGS], outcome_of(report));
}

static void take_fcntl_or_dup(struct report *report, bool is_dup)
{
	uint64_t *numbers = report->message.numbers;
	int64_t fd = (int32_t)numbers[FD], result = report->exit.numbers[EXIT_RESULT];
	int32_t command = numbers[FCNTL_COMMAND];
	Ref fds = get(report->task, Task_fds), description = look_up(get(fds, Descriptors_open), number(fd));
	if (report->exit.numbers[EXIT_ERRNO] || (is_dup && result == fd))
		return;
	if (is_dup)
		put_descriptor(fds, number(result), description, numbers[DUP_FLAGS]);
	else if (command == F_SETFD)
		put_descriptor(fds, number(fd), description, numbers[FCNTL_ARGUMENT] & FD_CLOEXEC ? O_CLOEXEC : 0);
	else if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
		put_descriptor(fds, number(result), description, command == F_DUPFD ? 0 : O_CLOEXEC);
}

static void take_raw_entry(struct batch *batch, struct report *report, Ref spec)
{
	uint64_t *values = report->message.numbers + RAW_ARGUMENTS;
	Ref tid = get(report->task, Task_tid);
	store(batch->entered, tid, spec);
	if (is_an_open(spec))
		store(batch->open_flags, tid, unsigned_number(values[equal(item(spec, SPEC_NAME), TEXT("openat")) ? 2 : 1]));
	else if (is_of_kind(spec, TEXT("net.send")))
		METHOD(ATTRIBUTE(batch->decoder, "_sockets"), "begin_send", report->task, unsigned_number(values[0]));
}

static void read_log(struct batch *batch, Ref syscall, Ref spec, const uint64_t *values)
{
	Ref tid = get(get(syscall, FinishedSyscall_task), Task_tid);
	struct span entry = span_of(take_entry(batch->log, tid, word(item(spec, SPEC_NAME))));
	Ref found = readings(entry, spec, values);
	if (size_of(found) == 1 && search(entry, LOST_BYTE, 0) == NOWHERE)
		set(syscall, FinishedSyscall_texts, item(found, 0));
	else
		METHOD(batch->decoder, "_choose_a_reading", syscall, found);
	if (get(syscall, FinishedSyscall_texts))
		set_membership(batch->proofs, TEXT("strace log"), true);
}

static void take_raw_exit(struct batch *batch, struct report *report, Ref spec)
{
	uint64_t *values = report->message.numbers + RAW_ARGUMENTS;
	Ref task = report->task, name = item(spec, SPEC_NAME);
	Ref syscall = new_syscall(spec, task, batch->resolver, outcome_of(report), values, 6);
	set(syscall, FinishedSyscall_uid, unsigned_number(report->credentials.numbers[CREDENTIALS_UID]));
	set(syscall, FinishedSyscall_gid, unsigned_number(report->credentials.numbers[CREDENTIALS_GID]));
	take(batch->entered, get(task, Task_tid));
	if (length(item(spec, SPEC_LOGGED)))
		read_log(batch, syscall, spec, values);
	if (is_true(get(task, Task_process), Process_housekeeping) &&
	    is_member(ATTRIBUTE(batch->decoder, "_preparations"), name))
		return;
	CALL(look_up(batch->by_syscall, name), syscall);
	if (has_altered_mounts(task))
		set(batch->resolver, Resolver_has_other_mounts, Py_True);
}

static void take_raw(struct batch *batch, struct report *report)
{
	Ref which = unsigned_number(report->message.numbers[RAW_NUMBER]), spec = look_up(batch->specs, which);
	bool has_returned = report->message.parts[EXIT].data;
	if (is_of_kind(look_up(batch->entered, get(report->task, Task_tid)), TEXT("process.exec")))
		METHOD(batch->decoder, "_left_an_exec", report->task);
	if (spec)
		(has_returned ? take_raw_exit : take_raw_entry)(batch, report, spec);
	else if (has_returned && !report->exit.numbers[EXIT_ERRNO])
		METHOD(batch->decoder, "_took_an_unread_syscall", report->task, which);
}

static bool read_report(struct packet *packet, struct report *report)
{
	struct message *message = &report->message;
	if (!read_message(packet->body, message) || !read_message(message->parts[CONTEXT], &report->context))
		return false;
	if (is_handled_here(packet->type) && !read_message(message->parts[EXIT], &report->exit))
		return false;
	return packet->type != RAW || read_message(report->context.parts[CONTEXT_CREDENTIALS], &report->credentials);
}

/* Also draws the conclusions that follow from the thread's being heard again. */
static bool find_task(struct batch *batch, struct report *report, uint16_t type)
{
	Ref decoder = batch->decoder, tid = number((int32_t)report->context.numbers[CONTEXT_TID]);
	if (type != LOADED && size_of(batch->awaited))
		METHOD(decoder, "_settle_execs", number(type), tid, number((int32_t)report->context.numbers[CONTEXT_PID]));
	if (!(report->task = look_up(batch->tasks, tid)))
		report->task = type == PROCESS_EXIT || type == THREAD_EXIT ? METHOD(decoder, "_adopt_at_its_exit", tid) :
									     METHOD(decoder, "_adopt", tid);
	if (report->task && type != OPEN && is_an_open(look_up(batch->entered, tid)))
		METHOD(decoder, "_open_was_discarded", report->task);
	return report->task;
}

/* Returns whether it could be read. */
static bool take_packet(struct batch *batch, struct span bytes)
{
	struct packet packet;
	struct report report;
	Ref handler = NULL, message = NULL;
	if (!read_header(bytes, &packet))
		return false;
	if (!is_handled_here(packet.type) && !(handler = look_up(batch->by_type, number(packet.type))))
		return true;
	if (!read_report(&packet, &report))
		return false;
	if (handler && !(message = METHOD(batch->decoder, "_parse", bytes_of(bytes))))
		return false;
	if (!find_task(batch, &report, packet.type))
		return true;

	if (handler)
		CALL(handler, report.task, message);
	else if (packet.type == RAW)
		take_raw(batch, &report);
	else if (packet.type == OPEN)
		take_open(batch, &report);
	else if (packet.type == CLOSE)
		take(get(get(report.task, Task_fds), Descriptors_open), number(report.message.numbers[FD]));
	else
		take_fcntl_or_dup(&report, packet.type == DUP);
	if (packet.drops && packet.drops > value_of(ATTRIBUTE(batch->decoder, "_drops_explained")))
		METHOD(batch->decoder, "_account_for", number(packet.drops));
	return true;
}

void decode_packets(Ref decoder, Ref packets)
{
	struct batch batch = {
		decoder,
		.processes = ATTRIBUTE(decoder, "processes"),
		.resolver = ATTRIBUTE(decoder, "resolver"),
		.log = ATTRIBUTE(decoder, "log"),
		.tasks = ATTRIBUTE(decoder, "_tasks"),
		.entered = ATTRIBUTE(decoder, "_entered"),
		.open_flags = ATTRIBUTE(decoder, "_open_flags"),
		.awaited = ATTRIBUTE(decoder, "_awaited"),
		.proofs = ATTRIBUTE(decoder, "_proofs"),
		.specs = ATTRIBUTE(decoder, "_specs"),
		.by_type = ATTRIBUTE(decoder, "_by_type"),
		.by_syscall = ATTRIBUTE(decoder, "_by_syscall"),
	};
	for (ssize_t i = 0; i < size_of(packets); i++) {
		size_t before = mark();
		if (!take_packet(&batch, span_of(item(packets, i))))
			call(ATTRIBUTE(decoder, "note_an_undecodable_message"), NULL);
		release(before);
	}
}
