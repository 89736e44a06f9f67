/* Splits gVisor's log into records, and queues those of syscalls by thread: see
 * sandtrail_probes/seccheck/strace_log.py. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "native.h"

#define RECORD_START SPAN("{\"msg\":\"") /* cannot occur inside a JSON string */
#define INTRODUCTION SPAN("set_tid_address")

static int32_t read_hex_digits(struct span *rest)
{
	char text[5] = { 0 };
	for (int i = 0; i < 4; i++) {
		if (!isxdigit(byte_at(*rest, 0)))
			return -1;
		text[i] = *advance(rest, 1).data;
	}
	return strtol(text, NULL, 16);
}

/* The character that an escape stands for, or -1. Its backslash has been read. */
static int32_t read_escape(struct span *rest)
{
	int letter = byte_at(advance(rest, 1), 0);
	const char *letters = "\"\\/bfnrt", *found = letter > 0 ? strchr(letters, letter) : NULL;
	if (letter != 'u')
		return found ? "\"\\/\b\f\n\r\t"[found - letters] : -1;
	int32_t code = read_hex_digits(rest);
	if (code < 0xd800 || code > 0xdfff)
		return code;
	int32_t low = code < 0xdc00 && skip(rest, SPAN("\\u")) ? read_hex_digits(rest) : -1;
	return low >= 0xdc00 && low <= 0xdfff ? 0x10000 + ((code - 0xd800) << 10) + low - 0xdc00 : -1;
}

static size_t write_utf8(char *out, int32_t code)
{
	int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
	*out++ = more ? 0xff << (7 - more) | code >> 6 * more : code;
	for (int i = more - 1; i >= 0; i--)
		*out++ = 0x80 | (code >> 6 * i & 0x3f);
	return 1 + more;
}

/* Reads the rest of a JSON string. It never grows, so `out` needs no more room than `rest`. */
static size_t read_string(struct span *rest, char *out)
{
	for (size_t used = 0;;) {
		size_t plain = 0;
		for (int c; (c = byte_at(*rest, plain)) >= ' ' && c != '"' && c != '\\';)
			plain++;
		memcpy(out + used, advance(rest, plain).data, plain);
		used += plain;
		if (skip(rest, SPAN("\"")))
			return used;
		int32_t code = skip(rest, SPAN("\\")) ? read_escape(rest) : -1;
		if (code < 0)
			return NOWHERE;
		used += write_utf8(out + used, code);
	}
}

/* After the message come a level and a time, and nothing of any other record. */
static bool is_a_whole_tail(struct span tail)
{
	size_t end = search(tail, SPAN("}"), 0);
	if (end == NOWHERE || (end && (byte_at(tail, 0) != ',' || byte_at(tail, end - 1) != '"')))
		return false;
	while (isspace(byte_at(tail, ++end)))
		continue;
	return end == tail.size;
}

/* A process or thread id, and the one in its own pid namespace if that differs. */
static int64_t read_id(struct span *rest, int64_t *inner)
{
	while (skip(rest, SPAN(" ")))
		continue;
	int64_t id = digits(rest, 9);
	*inner = -1;
	if (!skip(rest, SPAN("(")))
		return id;
	while (skip(rest, SPAN(" ")))
		continue;
	return (*inner = digits(rest, 9)) >= 0 && skip(rest, SPAN(")")) ? id : -1;
}

/* Where the longest name that a process can have would end. */
size_t after_process_name(struct span record)
{
	size_t end = 0;
	for (int chars = 0; chars < PROCESS_NAME_CHARS && end < record.size; chars++)
		while (byte_at(record, ++end) >> 6 == 2)
			continue;
	return end;
}

/* From "PROCESS E NAME(" or "PROCESS X NAME(". The last fit counts, as a process can be so named. */
static struct span syscall_named_by(struct span record)
{
	for (size_t at = after_process_name(record) + 1; at--;) {
		struct span rest = part(record, at, NOWHERE);
		if (!skip(&rest, SPAN(" E ")) && !skip(&rest, SPAN(" X ")))
			continue;
		size_t end = 0;
		for (int c; (c = byte_at(rest, end)) == '_' || (c < 0x80 && isalnum(c));)
			end++;
		if (end && byte_at(rest, end) == '(')
			return part(rest, 0, end);
	}
	return SPAN("");
}

static void keep(Ref log, Ref tid, struct span record)
{
	if (value_of(get(log, StraceLog_room)) <= 0)
		return;
	Ref queues = get(log, StraceLog_by_thread), queue = look_up(queues, tid);
	if (!queue)
		store(queues, tid, queue = call(ATTRIBUTE(log, "new_queue"), NULL));
	METHOD(queue, "append", bytes_of(record));
	add_to(log, StraceLog_room, -(int64_t)record.size);
}

/* A thread's message begins "FILE:LINE] [PID:TID] ". */
static void take_message(Ref log, struct span message, bool is_a_warning)
{
	struct span rest = message, name;
	int64_t tid = -1, inner;
	bool is_the_loaders = skip(&rest, SPAN("loader.go:"));
	bool has_a_thread = (is_the_loaders || skip(&rest, SPAN("strace.go:"))) && digits(&rest, 9) >= 0 &&
			    skip(&rest, SPAN("] [")) && read_id(&rest, &inner) >= 0 && skip(&rest, SPAN(":")) &&
			    (tid = read_id(&rest, &inner)) >= 0 && skip(&rest, SPAN("] "));
	Ref failure = has_a_thread && is_the_loaders ? METHOD(log, "load_failure_in", decoded(rest)) : NULL;
	if (failure) {
		keep(log, number(tid), span_of(failure));
	} else if (has_a_thread && !is_the_loaders && (name = syscall_named_by(rest)).size) {
		if (inner >= 0)
			store(get(log, StraceLog_inner_ids), number(tid), number(inner));
		if (!same(name, INTRODUCTION))
			keep(log, number(tid), rest);
	} else if (is_a_warning) {
		METHOD(ATTRIBUTE(log, "warnings"), "append", slice(decoded(message), 0, 300));
	}
}

static bool take_piece(Ref log, struct span piece)
{
	char *message = malloc(piece.size + 1);
	if (!message)
		return PyErr_NoMemory();
	size_t size = read_string(&piece, message), before = mark();
	bool is_whole = size != NOWHERE && is_a_whole_tail(piece);
	if (is_whole)
		take_message(log, (struct span){ message, size }, skip(&piece, SPAN(",\"level\":\"warning\"")));
	release(before);
	free(message);
	return is_whole;
}

/* Returns how much it has used. A record that cannot be read is passed over, unless it is the last. */
size_t split_log(Ref log, struct span data)
{
	for (size_t start = search(data, RECORD_START, 0), end; start != NOWHERE && !failed(); start = end) {
		end = search(data, RECORD_START, start + RECORD_START.size);
		if (!take_piece(log, part(data, start + RECORD_START.size, end)) && end == NOWHERE)
			return start;
	}
	return data.size;
}

/* The thread's next record that has the marker after the process's name. Earlier ones are dropped. */
Ref take_record(Ref log, Ref tid, struct span marker)
{
	Ref queues = get(log, StraceLog_by_thread), queue = look_up(queues, tid), found = NULL;
	while (!found && size_of(queue)) {
		Ref record = call(ATTRIBUTE(queue, "popleft"), NULL);
		struct span text = span_of(record);
		add_to(log, StraceLog_room, text.size);
		if (search(part(text, 0, after_process_name(text) + marker.size), marker, 0) != NOWHERE)
			found = record;
	}
	if (!size_of(queue))
		take(queues, tid);
	return found;
}

/* A thread logs an entry and an exit for each syscall, in turn. Taking them in pairs is what keeps
 * a process name that looks like one of them from shifting the rest. */
Ref take_entry(Ref log, Ref tid, const char *name)
{
	char marker[64];
	struct span wanted = { marker, snprintf(marker, sizeof marker, " E %.40s(", name) };
	Ref entry = take_record(log, tid, wanted);
	marker[1] = 'X';
	return take_record(log, tid, wanted) ? entry : NULL;
}
