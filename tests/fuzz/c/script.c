/* Reads the script, and takes the steps that only change files. */
#include "harness.h"

#define MAX_STEPS 200
#define MAX_FILE_BYTES (8 << 20)
#define MAX_WORD_BYTES (128 * 1024)

struct step step;
static char *script;

void script_begin(const uint8_t *bytes, size_t length)
{
	script = strndup((const char *)bytes, length);
}

static size_t decode_piece(const char *piece, char *bytes)
{
	size_t length = 0;
	if (*piece && strchr("1248", *piece) && piece[1] == ':') {
		memcpy(bytes, &(uint64_t){ strtoull(piece + 2, NULL, 0) }, 8);
		return *piece - '0';
	}
	for (; *piece; piece++) {
		bool is_escape = *piece == '%' && piece[1] && piece[2];
		bytes[length++] = is_escape ? strtol((char[]){ piece[1], piece[2], 0 }, NULL, 16) : *piece;
		piece += 2 * is_escape;
	}
	return length;
}

static char *decode_word(char *text, size_t *length)
{
	static char word[MAX_WORD_BYTES], bytes[MAX_WORD_BYTES];
	*length = 0;
	for (char *count; (count = strsep(&text, ","));) {
		size_t size = decode_piece(strsep(&count, "*"), bytes);
		for (size_t left = count ? strtoul(count, NULL, 10) : 1; size && left && *length + size < sizeof word; left--)
			memcpy(word + *length, bytes, size), *length += size;
	}
	return memcpy(calloc(1, *length + 1), word, *length);
}

bool next_step(void)
{
	static int steps;
	char *line = ++steps > MAX_STEPS ? NULL : strsep(&script, "\n");
	if (!line)
		return false;
	step.count = 0;
	for (int i = 0; i < MAX_WORDS; i++) {
		step.count += line != NULL;
		step.words[i] = decode_word(strsep(&line, " "), &step.lengths[i]);
	}
	return true;
}

bool step_is(const char *verb)
{
	return !strcmp(step.words[0], verb);
}

uint64_t number(int word)
{
	return strtoull(step.words[word], NULL, 0);
}

/* Returns false if the step is of another kind. */
bool change_files(void)
{
	const char *path = step.words[1];
	if (step_is("file")) {
		int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0644);
		write(fd, step.words[2], step.lengths[2]);
		close(fd);
	} else if (step_is("folders")) { /* one in the other */
		int fd = open(path, O_PATH), outer;
		for (int left = number(3) % 300; left && !mkdirat(fd, step.words[2], 0755); left--, close(outer))
			fd = openat(outer = fd, step.words[2], O_PATH);
		close(fd);
	} else if (step_is("soft")) {
		symlink(step.words[2], path);
	} else if (step_is("fifo")) {
		mkfifo(path, 0644);
	} else if (step_is("moved")) {
		rename(path, step.words[2]);
	} else if (step_is("gone")) {
		remove(path);
	} else if (step_is("size")) {
		truncate(path, number(2) % MAX_FILE_BYTES);
	} else if (step_is("time")) {
		utimensat(AT_FDCWD, path, (struct timespec[]){ { 0, UTIME_OMIT }, { number(2), number(3) } }, AT_SYMLINK_NOFOLLOW);
	} else {
		return false;
	}
	return true;
}
