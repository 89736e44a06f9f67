/* Byte streams between descriptors and the line. Each waits for its own acknowledgements, so a
 * slow reader holds up only its own command. */
#include "init.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After a command exits, helpers such as `tee` get this long to finish its output. */
#define DRAIN_MS 100
/* More than a pipe holds: past this, it is a background process that keeps writing. */
#define DRAIN_BYTES (2 * 1024 * 1024)

static struct stream *streams;

struct stream *stream_add(uint32_t id, int fd, bool readable)
{
	struct stream *stream = allocate(sizeof *stream);
	*stream = (struct stream){ .next = streams, .id = id, .fd = fd, .readable = readable };
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	return streams = stream;
}

struct stream *stream_find(uint32_t id)
{
	struct stream *stream = streams;
	while (stream && stream->id != id)
		stream = stream->next;
	return stream;
}

void stream_close(uint32_t id)
{
	for (struct stream **link = &streams; *link; link = &(*link)->next) {
		struct stream *stream = *link;
		if (stream->id == id) {
			*link = stream->next;
			close(stream->fd);
			free(stream->unwritten);
			free(stream);
			return;
		}
	}
}

static void finish(struct stream *stream)
{
	if (!stream->discarding)
		line_send(FRAME_CLOSE, stream->id, NULL, 0);
	stream_close(stream->id);
}

/* Returns whether the stream still exists. */
static bool write_some(struct stream *stream)
{
	const char *rest = stream->unwritten + stream->written;
	size_t length = stream->unwritten_length - stream->written;
	ssize_t done = write(stream->fd, rest, length);
	if (done < 0 && errno != EAGAIN) {
		finish(stream);
		return false;
	}
	if (done > 0 && (stream->written += done) == stream->unwritten_length) {
		free(stream->unwritten);
		stream->unwritten = NULL;
		line_send(FRAME_ACK, stream->id, NULL, 0);
	}
	return true;
}

void stream_take(uint32_t id, const char *data, size_t length)
{
	struct stream *stream = stream_find(id);
	if (!stream || stream->unwritten || !length)
		return;
	stream->unwritten = memcpy(allocate(length), data, length);
	stream->unwritten_length = length;
	stream->written = 0;
	write_some(stream);
}

static void read_some(struct stream *stream)
{
	static char chunk[CHUNK_BYTES];
	ssize_t length = read(stream->fd, chunk, sizeof chunk);
	bool draining = stream->drain_deadline_ms != 0;
	if (length < 0 && errno == EAGAIN) {
		stream->discarding |= draining && now_ms() >= stream->drain_deadline_ms;
	} else if (length <= 0) {
		finish(stream);
	} else if (!stream->discarding) {
		line_send(FRAME_DATA, stream->id, chunk, length);
		stream->discarding = draining && (stream->drain_budget -= length) <= 0;
		stream->awaiting_ack = !stream->discarding;
	}
}

void stream_start_draining(uint32_t id)
{
	struct stream *stream = stream_find(id);
	if (stream) {
		stream->drain_deadline_ms = now_ms() + DRAIN_MS;
		stream->drain_budget = DRAIN_BYTES;
	}
}

bool stream_is_drained(uint32_t id)
{
	struct stream *stream = stream_find(id);
	return !stream || stream->discarding;
}

static bool is_draining_now(const struct stream *stream)
{
	return stream->drain_deadline_ms && !stream->discarding && !stream->awaiting_ack;
}

size_t streams_count(uint32_t id_bits)
{
	size_t count = 0;
	for (struct stream *stream = streams; stream; stream = stream->next)
		count += (stream->id & id_bits) == id_bits;
	return count;
}

/* Fills one slot for each stream and returns the timeout for poll. */
int streams_prepare(struct pollfd *slots)
{
	int timeout_ms = -1;
	for (struct stream *stream = streams; stream; stream = stream->next) {
		short events = (stream->readable && !stream->awaiting_ack ? POLLIN : 0) |
			       (stream->unwritten ? POLLOUT : 0);
		*slots++ = (struct pollfd){ events ? stream->fd : -1, events, 0 };
		if (is_draining_now(stream))
			timeout_ms = DRAIN_MS / 4;
	}
	return timeout_ms;
}

/* No stream may come or go between streams_prepare and this. */
void streams_serve(const struct pollfd *slots)
{
	for (struct stream *stream = streams, *next; stream; stream = next, slots++) {
		next = stream->next;
		if (slots->revents && stream->unwritten && !write_some(stream))
			continue;
		if ((slots->events & POLLIN) && (slots->revents || is_draining_now(stream)))
			read_some(stream);
	}
}
