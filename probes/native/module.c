/* What Python can call. Each function takes a fixed number of arguments, by position. */
#include "native.h"

#define MAX_ARGUMENTS 7
#define NOTHING(statement) ((statement), (Ref)NULL)

static int how_of(Ref follow, Ref succeeded, Ref creates)
{
	return truth(follow) * FOLLOW | truth(succeeded) * SUCCEEDED | truth(creates) * CREATES;
}

static Ref readings_with(Ref entry, Ref spec, Ref numbers)
{
	uint64_t values[6] = { 0 };
	for (ssize_t i = 0; i < 6 && i < size_of(numbers); i++)
		values[i] = value_of(item(numbers, i));
	return readings(span_of(entry), spec, values);
}

/* The kernel goes on writing to it, so it is read in place. */
static Ref split_ring_in(Ref memory)
{
	Py_buffer view;
	if (PyObject_GetBuffer(memory ?: Py_None, &view, 0))
		return NULL;
	Ref found = split_ring((struct span){ view.buf, view.len });
	PyBuffer_Release(&view);
	return found;
}

/* Its name, the number of its arguments `a`, and its result. */
#define FUNCTIONS(F) \
	F(uses, 1, (use_class(a[0]), a[0])) \
	F(path_of, 1, path_of(a[0])) \
	F(recorded, 2, recorded(a[0], a[1])) \
	F(child, 3, child_of(a[0], a[1], a[2])) \
	F(add, 5, add_node(a[0], a[1], a[2], truth(a[3]), a[4])) \
	F(attach, 3, NOTHING(attach_node(a[0], a[1], a[2]))) \
	F(remove, 3, NOTHING(remove_node(a[0], a[1], a[2]))) \
	F(is_real_folder, 1, BOOL(is_real_folder(a[0]))) \
	F(resolve, 7, resolve(a[0], a[1], a[2], a[3], how_of(a[4], a[5], a[6]))) \
	F(start_of, 4, start_of(a[0], a[1], value_of(a[2]), a[3])) \
	F(folder_at, 2, folder_at(a[0], a[1])) \
	F(trusts_kernel_path, 3, BOOL(trusts_kernel_path(a[0], a[1], a[2]))) \
	F(describe, 2, NOTHING(describe(a[0], a[1]))) \
	F(put, 4, NOTHING(put_descriptor(a[0], a[1], a[2], value_of(a[3])))) \
	F(text_at, 2, text_at(a[0], value_of(a[1]))) \
	F(place_at, 5, place_at(a[0], value_of(a[1]), how_of(a[2], NULL, a[3]), value_of(a[4]))) \
	F(access_of, 1, TUPLE(access_of(value_of(a[0])), operation_of(value_of(a[0])))) \
	F(record_delete, 2, NOTHING(record_delete(a[0], a[1]))) \
	F(record_make, 2, NOTHING(record_make(a[0], a[1]))) \
	F(record_rename, 2, NOTHING(record_rename(a[0], a[1]))) \
	F(record_link, 2, NOTHING(record_link(a[0], a[1]))) \
	F(fields_of, 1, list_fields(span_of(a[0]))) \
	F(envelope_of, 1, read_envelope(span_of(a[0]))) \
	F(split_log, 2, number(split_log(a[0], span_of(a[1])))) \
	F(take_record, 3, take_record(a[0], a[1], span_of(a[2]))) \
	F(take_entry, 3, take_entry(a[0], a[1], word(a[2]))) \
	F(readings, 3, readings_with(a[0], a[1], a[2])) \
	F(decode_packets, 2, NOTHING(decode_packets(a[0], a[1]))) \
	F(split_ring, 1, split_ring_in(a[0])) \
	F(decode_records, 3, NOTHING(decode_records(a[0], a[1], a[2]))) \
	F(task_in, 2, task_in(a[0], a[1])) \
	F(start_in, 4, start_in(a[0], a[1], span_of(a[2]), span_of(a[3]))) \
	F(sift, 2, NOTHING(sift(a[0], a[1])))

static Ref hand_over(Ref result, size_t before)
{
	result = failed() ? NULL : result ?: Py_None;
	Py_IncRef(result);
	release(before);
	return result;
}

#define DEFINE(name, wanted, result) \
	static Ref call_##name(Ref module __attribute__((unused)), Ref const *given, ssize_t count) \
	{ \
		if (count != wanted) \
			return PyErr_Format(PyExc_TypeError, #name " takes " #wanted " arguments"); \
		Ref a[MAX_ARGUMENTS]; \
		for (int i = 0; i < wanted; i++) \
			a[i] = given[i] == Py_None ? NULL : given[i]; \
		size_t before = mark(); \
		return hand_over(result, before); \
	}
#define LIST(name, ...) { #name, (void *)call_##name, METH_FASTCALL, NULL },

FUNCTIONS(DEFINE)

static PyMethodDef functions[] = { FUNCTIONS(LIST){ 0 } };
static PyModuleDef module = { PyModuleDef_HEAD_INIT, .m_name = "native", .m_size = -1, .m_methods = functions };

__attribute__((visibility("default"))) Ref PyInit_native(void)
{
	return PyModule_Create2(&module, PYTHON_ABI_VERSION);
}
