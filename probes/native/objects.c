#include "objects.h"

#include <stdlib.h>

/* Another thread may run during any call into Python. */
static _Thread_local struct {
	Ref *held;
	size_t used, room;
} pool __attribute__((tls_model("initial-exec")));

#define CLASS_NAME(class) #class,
#define FIELD_NAME(class, name) { class, #name, 0 },
static const char *const class_names[] = { CLASSES(CLASS_NAME) };
static PyTypeObject *classes[CLASS_COUNT];
static struct {
	enum class class;
	const char *name;
	ssize_t offset;
} fields[] = { FIELDS(FIELD_NAME) };

Ref own(Ref object)
{
	if (object && pool.used == pool.room) {
		Ref *larger = realloc(pool.held, (2 * pool.room + 256) * sizeof *larger);
		if (!larger) {
			Py_DecRef(object);
			return PyErr_NoMemory();
		}
		pool.held = larger;
		pool.room = 2 * pool.room + 256;
	}
	if (object)
		pool.held[pool.used++] = object;
	return object == Py_None ? NULL : object;
}

Ref hold(Ref object)
{
	if (!object || object == Py_None)
		return NULL;
	Py_IncRef(object);
	return own(object);
}

size_t mark(void)
{
	return pool.used;
}

void release(size_t mark)
{
	while (pool.used > mark)
		Py_DecRef(pool.held[--pool.used]);
}

static Ref new_reference(Ref object)
{
	Py_IncRef(object = object ?: Py_None);
	return object;
}

static inline bool has_type(Ref object, PyTypeObject *type)
{
	return object && type && (object->ob_type == type || PyType_IsSubtype(object->ob_type, type));
}

ssize_t offset_of(enum class class, const char *slot)
{
	PyMemberDef *member = classes[class] ? PyType_GetSlot(classes[class], Py_tp_members) : NULL;
	for (; member && member->name; member++)
		if (member->type == T_OBJECT_EX && !strcmp(member->name, slot))
			return member->offset;
	return 0;
}

void use_class(Ref class)
{
	const char *name = has_type(class, &PyType_Type) ? word(ATTRIBUTE(class, "__name__")) : "";
	enum class which = 0;
	while (which < CLASS_COUNT && strcmp(class_names[which], name))
		which++;
	if (which == CLASS_COUNT) {
		PyErr_Format(PyExc_TypeError, "no class %s is built in; install Sandtrail again", name);
		return;
	}
	classes[which] = (PyTypeObject *)new_reference(class);
	for (size_t i = 0; i < FIELD_COUNT; i++)
		if (fields[i].class == which && !(fields[i].offset = offset_of(which, fields[i].name))) {
			PyErr_Format(PyExc_TypeError, "%s has no slot %s; install Sandtrail again", name,
				     fields[i].name);
			classes[which] = NULL;
			return;
		}
}

Ref class_of(enum class class)
{
	return (Ref)classes[class];
}

bool is_a(Ref object, enum class class)
{
	return has_type(object, classes[class]);
}

Ref make(enum class class)
{
	if (failed())
		return NULL;
	if (!classes[class])
		return PyErr_Format(PyExc_TypeError, "%s has not been imported", class_names[class]);
	Ref object = own(PyType_GenericAlloc(classes[class], 0));
	PyMemberDef *member = PyType_GetSlot(classes[class], Py_tp_members);
	for (; object && member->name; member++)
		*(Ref *)((char *)object + member->offset) = new_reference(NULL);
	return object;
}

static inline Ref *slot_of(Ref object, enum field field)
{
	return is_a(object, fields[field].class) ? (Ref *)((char *)object + fields[field].offset) : NULL;
}

Ref get(Ref object, enum field field)
{
	Ref *slot = slot_of(object, field);
	return slot ? hold(*slot) : NULL;
}

bool is_true(Ref object, enum field field)
{
	Ref *slot = slot_of(object, field);
	return slot && *slot == Py_True;
}

void set(Ref object, enum field field, Ref value)
{
	Ref *slot = slot_of(object, field);
	if (slot && *slot != (value ?: Py_None)) {
		Ref old = *slot;
		*slot = new_reference(value);
		Py_DecRef(old);
	}
}

Ref attribute(Ref object, Ref name)
{
	return object && !failed() ? own(PyObject_GetAttr(object, name)) : NULL;
}

void set_attribute(Ref object, Ref name, Ref value)
{
	if (object && !failed())
		PyObject_SetAttr(object, name, value ?: Py_None);
}

Ref imported(const char *module, Ref name)
{
	return failed() ? NULL : attribute(own(PyImport_ImportModule(module)), name);
}

Ref call(Ref function, Ref arguments)
{
	return function && !failed() ? own(PyObject_CallObject(function, arguments)) : NULL;
}

bool truth(Ref object)
{
	return object && !failed() && PyObject_IsTrue(object) > 0;
}

Ref number(int64_t value)
{
	return own(PyLong_FromLongLong(value));
}

Ref unsigned_number(uint64_t value)
{
	return own(PyLong_FromUnsignedLongLong(value));
}

int64_t value_of(Ref object)
{
	return has_type(object, &PyLong_Type) ? PyLong_AsUnsignedLongLongMask(object) : 0;
}

void add_to(Ref object, enum field field, int64_t more)
{
	set(object, field, number(value_of(get(object, field)) + more));
}

Ref tuple(const Ref *items, size_t count)
{
	Ref made = failed() ? NULL : own(PyTuple_New(count));
	for (size_t i = 0; made && i < count; i++)
		PyTuple_SetItem(made, i, new_reference(items[i]));
	return made;
}

Ref new_list(void)
{
	return own(PyList_New(0));
}

void append(Ref list, Ref object)
{
	if (list && !failed())
		PyList_Append(list, object ?: Py_None);
}

ssize_t size_of(Ref object)
{
	ssize_t size = object && !failed() ? PyObject_Size(object) : 0;
	return size < 0 ? 0 : size;
}

Ref item(Ref sequence, ssize_t index)
{
	if (!sequence || failed())
		return NULL;
	return sequence->ob_type == &PyList_Type ? hold(PyList_GetItem(sequence, index)) :
						   hold(PyTuple_GetItem(sequence, index));
}

static Ref entry_of(Ref dict, Ref key)
{
	return key && has_type(dict, &PyDict_Type) && !failed() ? PyDict_GetItemWithError(dict, key) : NULL;
}

bool has(Ref dict, Ref key)
{
	return entry_of(dict, key);
}

Ref look_up(Ref dict, Ref key)
{
	return hold(entry_of(dict, key));
}

void store(Ref dict, Ref key, Ref value)
{
	if (dict && key && !failed())
		PyDict_SetItem(dict, key, value ?: Py_None);
}

Ref take(Ref dict, Ref key)
{
	Ref entry = entry_of(dict, key), value = hold(entry);
	if (entry)
		PyDict_DelItem(dict, key);
	return value;
}

bool is_member(Ref set, Ref object)
{
	return set && object && !failed() && PySet_Contains(set, object) > 0;
}

void set_membership(Ref set, Ref object, bool is_in)
{
	if (set && object && !failed())
		(is_in ? PySet_Add : PySet_Discard)(set, object);
}

static inline bool is_text(Ref object)
{
	return has_type(object, &PyUnicode_Type);
}

ssize_t length(Ref text)
{
	return is_text(text) ? PyUnicode_GetLength(text) : 0;
}

uint32_t char_at(Ref text, ssize_t index)
{
	return index >= 0 && index < length(text) ? PyUnicode_ReadChar(text, index) : 0;
}

ssize_t find(Ref text, uint32_t character, ssize_t from)
{
	ssize_t end = length(text);
	ssize_t found = from < end ? PyUnicode_FindChar(text, character, from, end, 1) : -1;
	return found < 0 ? end : found;
}

Ref slice(Ref text, ssize_t start, ssize_t end)
{
	return is_text(text) && !failed() ? own(PyUnicode_Substring(text, start, end)) : NULL;
}

Ref joined(Ref one, Ref other)
{
	return one && other && !failed() ? own(PyUnicode_Concat(one, other)) : NULL;
}

bool equal(Ref one, Ref other)
{
	return one == other || (is_text(one) && is_text(other) && !PyUnicode_Compare(one, other));
}

bool starts_with(Ref text, Ref prefix)
{
	return is_text(text) && is_text(prefix) && PyUnicode_Tailmatch(text, prefix, 0, length(text), -1) > 0;
}

bool ends_with(Ref text, Ref suffix)
{
	return is_text(text) && is_text(suffix) && PyUnicode_Tailmatch(text, suffix, 0, length(text), 1) > 0;
}

const char *word(Ref text)
{
	return (is_text(text) && !failed() ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL) ?: "";
}

struct span span_of(Ref bytes)
{
	char *data;
	ssize_t size;
	if (!bytes || failed() || PyBytes_AsStringAndSize(bytes, &data, &size))
		return SPAN("");
	return (struct span){ data, size };
}

Ref bytes_of(struct span bytes)
{
	return failed() ? NULL : own(PyBytes_FromStringAndSize(bytes.size ? bytes.data : "", bytes.size));
}

Ref decoded(struct span bytes)
{
	if (!bytes.size || failed())
		return TEXT("");
	return own(PyUnicode_DecodeUTF8(bytes.data, bytes.size, "surrogateescape"));
}
