/* The part of Python's stable ABI, as of 3.11, that the module uses. It is declared here so that
 * the build needs no Python headers. A test compiles these declarations after the real ones. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#ifndef Py_PYTHON_H
typedef struct _typeobject PyTypeObject;
typedef struct _object {
	ssize_t ob_refcnt;
	PyTypeObject *ob_type;
} PyObject;

typedef struct PyMemberDef {
	const char *name;
	int type;
	ssize_t offset;
	int flags;
	const char *doc;
} PyMemberDef;

typedef struct PyMethodDef {
	const char *ml_name;
	PyObject *(*ml_meth)(PyObject *, PyObject *);
	int ml_flags;
	const char *ml_doc;
} PyMethodDef;

typedef struct PyModuleDef {
	struct {
		PyObject ob_base;
		void *m_init;
		ssize_t m_index;
		void *m_copy;
	} m_base;
	const char *m_name, *m_doc;
	ssize_t m_size;
	PyMethodDef *m_methods;
	void *m_slots, *m_traverse, *m_clear, *m_free;
} PyModuleDef;

typedef struct {
	void *buf;
	PyObject *obj;
	ssize_t len, itemsize;
	int readonly, ndim;
	char *format;
	ssize_t *shape, *strides, *suboffsets;
	void *internal;
} Py_buffer;

#define PyModuleDef_HEAD_INIT { { 1, NULL }, NULL, 0, NULL }
#define Py_None (&_Py_NoneStruct)
#define Py_True ((PyObject *)&_Py_TrueStruct)
#define Py_False ((PyObject *)&_Py_FalseStruct)
#endif

#define PYTHON_ABI_VERSION 3
#define METH_FASTCALL 0x0080
#define Py_tp_members 72
#define T_OBJECT_EX 16

extern PyObject _Py_NoneStruct, *PyExc_TypeError, *PyExc_ValueError;
extern struct _longobject _Py_TrueStruct, _Py_FalseStruct;
extern PyTypeObject PyDict_Type, PyList_Type, PyLong_Type, PyType_Type, PyUnicode_Type;

void Py_IncRef(PyObject *);
void Py_DecRef(PyObject *);
PyObject *PyModule_Create2(PyModuleDef *, int);
PyObject *PyImport_ImportModule(const char *);

PyObject *PyErr_Occurred(void);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Format(PyObject *, const char *, ...);

PyObject *PyType_GenericAlloc(PyTypeObject *, ssize_t);
void *PyType_GetSlot(PyTypeObject *, int);
int PyType_IsSubtype(PyTypeObject *, PyTypeObject *);

PyObject *PyObject_CallObject(PyObject *, PyObject *);
PyObject *PyObject_GetAttr(PyObject *, PyObject *);
int PyObject_SetAttr(PyObject *, PyObject *, PyObject *);
int PyObject_IsTrue(PyObject *);
ssize_t PyObject_Size(PyObject *);

PyObject *PyLong_FromLongLong(long long);
PyObject *PyLong_FromUnsignedLongLong(unsigned long long);
unsigned long long PyLong_AsUnsignedLongLongMask(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *);
PyObject *PyNumber_Add(PyObject *, PyObject *);

int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
void PyBuffer_Release(Py_buffer *);
PyObject *PyBytes_FromStringAndSize(const char *, ssize_t);
int PyBytes_AsStringAndSize(PyObject *, char **, ssize_t *);

const char *PyUnicode_AsUTF8AndSize(PyObject *, ssize_t *);
int PyUnicode_Compare(PyObject *, PyObject *);
PyObject *PyUnicode_Concat(PyObject *, PyObject *);
PyObject *PyUnicode_DecodeUTF8(const char *, ssize_t, const char *);
ssize_t PyUnicode_FindChar(PyObject *, unsigned int, ssize_t, ssize_t, int);
ssize_t PyUnicode_GetLength(PyObject *);
PyObject *PyUnicode_InternFromString(const char *);
PyObject *PyUnicode_Join(PyObject *, PyObject *);
unsigned int PyUnicode_ReadChar(PyObject *, ssize_t);
PyObject *PyUnicode_Substring(PyObject *, ssize_t, ssize_t);
ssize_t PyUnicode_Tailmatch(PyObject *, PyObject *, ssize_t, ssize_t, int);

PyObject *PyTuple_New(ssize_t);
PyObject *PyTuple_GetItem(PyObject *, ssize_t);
int PyTuple_SetItem(PyObject *, ssize_t, PyObject *);

PyObject *PyList_New(ssize_t);
PyObject *PyList_GetItem(PyObject *, ssize_t);
int PyList_Append(PyObject *, PyObject *);
int PyList_Reverse(PyObject *);

PyObject *PyDict_New(void);
PyObject *PyDict_GetItemWithError(PyObject *, PyObject *);
int PyDict_SetItem(PyObject *, PyObject *, PyObject *);
int PyDict_DelItem(PyObject *, PyObject *);
PyObject *PyDict_Values(PyObject *);

PyObject *PySet_New(PyObject *);
int PySet_Add(PyObject *, PyObject *);
int PySet_Contains(PyObject *, PyObject *);
int PySet_Discard(PyObject *, PyObject *);
