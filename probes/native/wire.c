/* gVisor's packets: a header, and a message in the wire format of Protocol Buffers. */
#include "native.h"

enum { VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 5 };
enum { CONTEXT = 1, CONTEXT_TID = 2, CONTEXT_CONTAINER = 6 };

struct wire_field {
	uint64_t tag, number;
	struct span part;
};

static bool read_varint(struct span *rest, uint64_t *value)
{
	*value = 0;
	for (int i = 0, byte; i < 10 && (byte = byte_at(*rest, i)) >= 0; i++) {
		*value |= (uint64_t)(byte & 0x7f) << 7 * i;
		if (byte < 0x80) {
			advance(rest, i + 1);
			return true;
		}
	}
	return false;
}

static bool read_field(struct span *rest, struct wire_field *field)
{
	if (!read_varint(rest, &field->tag) || field->tag < 8 || field->tag > UINT32_MAX)
		return false;
	uint64_t type = field->tag & 7, size = type == FIXED64 ? 8 : 4;
	if (type == VARINT)
		return read_varint(rest, &field->number);
	if (type == LENGTH_DELIMITED ? !read_varint(rest, &size) : type != FIXED64 && type != FIXED32)
		return false;
	field->part = advance(rest, size);
	return field->part.size == size;
}

bool read_header(struct span bytes, struct packet *packet)
{
	struct {
		uint16_t size, type;
		uint32_t drops;
	} header;
	if (bytes.size < sizeof header)
		return false;
	memcpy(&header, bytes.data, sizeof header);
	*packet = (struct packet){ header.type, header.drops, part(bytes, header.size, NOWHERE) };
	return true;
}

bool read_message(struct span rest, struct message *message)
{
	memset(message, 0, sizeof *message);
	for (struct wire_field field; rest.size;) {
		if (!read_field(&rest, &field))
			return false;
		uint64_t number = field.tag >> 3, type = field.tag & 7;
		if (number < WIRE_FIELDS && type == VARINT)
			message->numbers[number] = field.number;
		else if (number < WIRE_FIELDS && type == LENGTH_DELIMITED)
			message->parts[number] = field.part;
	}
	return true;
}

static Ref refuse(void)
{
	return failed() ? NULL : PyErr_Format(PyExc_ValueError, "the message is malformed");
}

Ref list_fields(struct span rest)
{
	Ref fields = new_list();
	for (struct wire_field field; rest.size && !failed();) {
		if (!read_field(&rest, &field))
			return refuse();
		size_t before = mark();
		if ((field.tag & 7) == VARINT)
			append(fields, TUPLE(number(field.tag), number(field.number)));
		else if ((field.tag & 7) == LENGTH_DELIMITED)
			append(fields, TUPLE(number(field.tag), bytes_of(field.part)));
		release(before);
	}
	return fields;
}

Ref read_envelope(struct span bytes)
{
	struct packet packet;
	struct message message, context;
	if (!read_header(bytes, &packet) || !read_message(packet.body, &message) ||
	    !read_message(message.parts[CONTEXT], &context))
		return refuse();
	return TUPLE(number(packet.type), number(packet.drops), number((int32_t)context.numbers[CONTEXT_TID]),
		     bytes_of(context.parts[CONTEXT_CONTAINER]));
}
