/* Python's objects, without reference counting and without a check after every call.
 *
 * - Each helper's result is held by a pool until `release`, so a Ref never dangles.
 * - NULL stands for None. Every helper takes it, and an object of the wrong type acts like it.
 * - After an exception the helpers do nothing. Only loops need to ask `failed`.
 *
 * The model's classes are written in Python, with slots. `get` and `set` go straight to those. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "python.h"

typedef PyObject *Ref;

#define CLASSES(C) \
	C(Node) C(FileTree) C(Start) C(Place) C(Resolver) C(Mounts) C(Location) C(Descriptors) \
	C(Task) C(Process) C(FinishedSyscall) C(StraceLog) C(Tracked) C(View) C(Event)

#define FIELDS(F) \
	F(Node, name) F(Node, parent) F(Node, link) F(Node, children) F(Node, origin) \
	F(Node, shared) F(Node, listed) F(Node, announced) F(Node, is_lost) F(Node, cached_path) \
	F(FileTree, root) F(FileTree, alias) F(FileTree, workspace) F(FileTree, room) \
	F(FileTree, watched) F(FileTree, mentioned) \
	F(Start, node) F(Start, by_alias) \
	F(Place, path) F(Place, sure) F(Place, node) F(Place, folder) F(Place, name) F(Place, via) \
	F(Place, by_alias) \
	F(Resolver, tree) F(Resolver, garbles) F(Resolver, has_other_mounts) \
	F(Mounts, altered) \
	F(Location, cwd) F(Location, mounts) F(Location, by_alias) \
	F(Descriptors, open) F(Descriptors, closing_on_exec) \
	F(Task, tid) F(Task, process) F(Task, location) F(Task, fds) \
	F(Process, pid) F(Process, housekeeping) F(Process, event_fields) \
	F(FinishedSyscall, spec) F(FinishedSyscall, task) F(FinishedSyscall, time_ns) \
	F(FinishedSyscall, values) F(FinishedSyscall, result) F(FinishedSyscall, error) \
	F(FinishedSyscall, resolver) F(FinishedSyscall, texts) F(FinishedSyscall, uid) \
	F(FinishedSyscall, gid) \
	F(StraceLog, inner_ids) F(StraceLog, by_thread) F(StraceLog, room) \
	F(Tracked, process) F(Tracked, started_ticks) \
	F(View, tasks) F(View, mounts) F(View, has_other_mounts) F(View, resolver) \
	F(Event, kind) F(Event, time_ns) F(Event, exe) F(Event, seq) F(Event, routine) \
	F(Event, path) F(Event, via) F(Event, target) F(Event, access) F(Event, created) \
	F(Event, directory) F(Event, operation) F(Event, error)

#define AS_CLASS(class) class,
#define AS_FIELD(class, name) class##_##name,
enum class { CLASSES(AS_CLASS) CLASS_COUNT };
enum field { FIELDS(AS_FIELD) FIELD_COUNT };

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TEXT(literal) \
	({ \
		static Ref text_; \
		text_ ?: (text_ = PyUnicode_InternFromString(literal)); \
	})
#define BOOL(truth) ((truth) ? Py_True : Py_False)
#define TUPLE(...) tuple((Ref[]){ __VA_ARGS__ }, COUNT(((Ref[]){ __VA_ARGS__ })))
#define CALL(function, ...) call(function, TUPLE(__VA_ARGS__))
#define ATTRIBUTE(object, name) attribute(object, TEXT(name))
#define METHOD(object, name, ...) CALL(ATTRIBUTE(object, name), __VA_ARGS__)
#define failed() (PyErr_Occurred() != NULL)

/* The pool */
Ref own(Ref new_reference);
Ref hold(Ref borrowed);
size_t mark(void);
void release(size_t mark);

/* Objects */
void use_class(Ref class);
ssize_t offset_of(enum class, const char *slot); /* 0 if it has none of that name */
Ref class_of(enum class);
bool is_a(Ref, enum class);
Ref make(enum class); /* with None in every slot */
Ref get(Ref, enum field);
bool is_true(Ref, enum field);
void set(Ref, enum field, Ref value);
Ref attribute(Ref, Ref name);
void set_attribute(Ref, Ref name, Ref value);
Ref imported(const char *module, Ref name);
Ref call(Ref function, Ref arguments);
bool truth(Ref);

/* Numbers */
Ref number(int64_t);
Ref unsigned_number(uint64_t);
int64_t value_of(Ref);
void add_to(Ref, enum field, int64_t);

/* Containers */
Ref tuple(const Ref *items, size_t count);
Ref new_list(void);
void append(Ref list, Ref);
ssize_t size_of(Ref);
Ref item(Ref list_or_tuple, ssize_t index);
bool has(Ref dict, Ref key);
Ref look_up(Ref dict, Ref key);
void store(Ref dict, Ref key, Ref value);
Ref take(Ref dict, Ref key);
bool is_member(Ref set, Ref);
void set_membership(Ref set, Ref, bool);

/* Texts */
ssize_t length(Ref);
uint32_t char_at(Ref, ssize_t index); /* 0 past either end */
ssize_t find(Ref, uint32_t character, ssize_t from); /* its length, if there is none */
Ref slice(Ref, ssize_t start, ssize_t end);
Ref joined(Ref, Ref);
bool equal(Ref, Ref);
bool starts_with(Ref, Ref prefix);
bool ends_with(Ref, Ref suffix);
const char *word(Ref); /* of Sandtrail's own, as a C string */

/* Bytes from the sandbox. Only these functions index them. */
struct span {
	const char *data;
	size_t size;
};

#define SPAN(literal) ((struct span){ literal, sizeof literal - 1 })
#define NOWHERE SIZE_MAX

struct span span_of(Ref bytes);
Ref bytes_of(struct span);
Ref decoded(struct span);

static inline struct span part(struct span whole, size_t start, size_t end)
{
	end = end < whole.size ? end : whole.size;
	return start < end ? (struct span){ whole.data + start, end - start } : SPAN("");
}

static inline int byte_at(struct span bytes, size_t index)
{
	return index < bytes.size ? (unsigned char)bytes.data[index] : -1;
}

static inline bool same(struct span one, struct span other)
{
	return one.size == other.size && (!one.size || !memcmp(one.data, other.data, one.size));
}

static inline struct span advance(struct span *rest, size_t size)
{
	struct span taken = part(*rest, 0, size);
	*rest = part(*rest, size, NOWHERE);
	return taken;
}

/* Advances past `start`, if that is how the rest begins. */
static inline bool skip(struct span *rest, struct span start)
{
	bool is_there = same(part(*rest, 0, start.size), start);
	advance(rest, is_there ? start.size : 0);
	return is_there;
}

static inline size_t search(struct span whole, struct span wanted, size_t from)
{
	struct span rest = part(whole, from, NOWHERE);
	const char *found = memmem(rest.data, rest.size, wanted.data, wanted.size);
	return found ? from + (found - rest.data) : NOWHERE;
}

/* Advances past up to `most` digits. -1 if there is none. */
static inline int64_t digits(struct span *rest, int most)
{
	int64_t value = -1;
	for (int c; most-- && (c = byte_at(*rest, 0)) >= '0' && c <= '9'; advance(rest, 1))
		value = (value < 0 ? 0 : value * 10) + c - '0';
	return value;
}
