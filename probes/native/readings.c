/* The ways to read a syscall's entry in the strace log as the texts of its arguments.
 *
 * The log has no quotes, so each text is found by its lead: the numbers that gVisor prints before
 * it, which the raw point gives. There are two ways only if a name imitates those very numbers. */
#include "native.h"

#define MAX_IMITATIONS 6 /* of one lead in one record; more are not worth weighing */
#define ARGUMENTS 6

struct lead {
	char text[192];
	size_t size;
	int position; /* of its argument */
	char kind;
};

struct reader {
	struct span body;
	struct lead leads[ARGUMENTS + 1];
	int count, arguments;
	struct span texts[ARGUMENTS];
	Ref found;
};

static struct span text_of(struct lead *lead)
{
	return (struct span){ lead->text, lead->size };
}

/* There is room for a syscall's name and six numbers. */
static void add_text(struct lead *lead, const char *text)
{
	size_t size = strnlen(text, sizeof lead->text - lead->size);
	memcpy(lead->text + lead->size, text, size);
	lead->size += size;
}

static void add_number(struct lead *lead, uint64_t value, const char *after)
{
	char text[17] = "", *start = text + 16;
	do
		*--start = "0123456789abcdef"[value & 15];
	while (value >>= 4);
	add_text(lead, "0x");
	add_text(lead, start);
	add_text(lead, after);
}

static void add_opening(struct lead *lead, uint64_t value, struct span body)
{
	if (lead->kind == 'd' && (int32_t)value == AT_FDCWD)
		add_text(lead, "AT_FDCWD ");
	else if (!value && lead->kind == 'p' && search(body, SPAN("<null>"), 0) != NOWHERE)
		add_text(lead, "<null>");
	else if (!value && lead->kind == 's' && search(body, SPAN(", null"), 0) != NOWHERE)
		add_text(lead, "null");
	else
		add_number(lead, lead->kind == 'd' ? (uint64_t)(int32_t)value : value, " ");
}

static bool skip_quoted(struct span *rest)
{
	if (!skip(rest, SPAN("\"")))
		return false;
	size_t end = 0;
	for (int c; (c = byte_at(*rest, end)) >= 0 && c != '"';)
		end += c == '\\' ? 2 : 1;
	advance(rest, end);
	return skip(rest, SPAN("\""));
}

/* As in ["a", "b"], or gVisor's note that it could not read one. */
static bool is_a_string_list(struct span text)
{
	if (skip(&text, SPAN("{error ")))
		return byte_at(text, text.size - 1) == '}' && search(text, SPAN("\""), 0) == NOWHERE;
	if (!skip(&text, SPAN("[")))
		return false;
	for (bool goes_on = !same(text, SPAN("]")); goes_on; goes_on = skip(&text, SPAN(", ")))
		if (!skip_quoted(&text))
			return false;
	return same(text, SPAN("]"));
}

/* Tries each end for the text that starts there. */
static void read_from(struct reader *reader, int which, size_t start)
{
	struct lead *own = &reader->leads[which];
	struct span body = reader->body, next = text_of(own + 1);
	bool is_last = which + 1 == reader->count;
	for (size_t end = is_last ? body.size : search(body, next, start); end != NOWHERE;
	     end = is_last ? NOWHERE : search(body, next, end + 1)) {
		reader->texts[own->position] = part(body, start, end);
		if (own->kind == 'v' && !is_a_string_list(reader->texts[own->position]))
			continue;
		if (!is_last) {
			read_from(reader, which + 1, end + next.size);
			continue;
		}
		size_t before = mark();
		Ref texts = new_list();
		for (int i = 0; i < reader->arguments; i++)
			append(texts, decoded(reader->texts[i]));
		append(reader->found, texts);
		release(before);
	}
}

static bool is_imitated_too_often(struct span body, struct span lead)
{
	int count = 0;
	for (size_t at = 0; count <= MAX_IMITATIONS && (at = search(body, lead, at)) != NOWHERE; at++)
		count++;
	return count > MAX_IMITATIONS;
}

static struct span without_the_last_argument(struct span body)
{
	for (size_t end = body.size; end--;)
		if (byte_at(body, end) == ',' && byte_at(body, end + 1) == ' ')
			return part(body, 0, end);
	return body;
}

Ref readings(struct span entry, Ref spec, const uint64_t values[ARGUMENTS])
{
	const char *layout = word(item(spec, SPEC_LOGGED));
	struct reader reader = { .found = new_list(), .arguments = strcspn(layout, "-") };
	reader.body = part(entry, 0, entry.size - (byte_at(entry, entry.size - 1) == ')'));
	if (reader.arguments > ARGUMENTS)
		return reader.found;
	for (const char *after = layout + reader.arguments; *after; after++)
		reader.body = without_the_last_argument(reader.body);

	struct lead *lead = reader.leads;
	add_text(lead, " E ");
	add_text(lead, word(item(spec, SPEC_NAME)));
	add_text(lead, "(");
	for (int i = 0; i < reader.arguments; i++) {
		if (layout[i] == 'x') {
			add_number(lead, values[i], ", ");
			continue;
		}
		lead->position = i;
		lead->kind = layout[i];
		add_opening(lead, values[i], reader.body);
		if (is_imitated_too_often(reader.body, text_of(lead)))
			return reader.found;
		add_text(++lead, ", ");
		reader.count++;
	}

	struct span first = text_of(reader.leads);
	struct span opening = part(reader.body, 0, after_process_name(reader.body) + first.size);
	for (size_t at = 0; reader.count && (at = search(opening, first, at)) != NOWHERE; at++)
		read_from(&reader, 0, at + first.size);
	return reader.found;
}
