/* The image's files, and then the arguments: all but the first word of every other step. */
#include "../harness.h"

int fake_execl(const char *program, const char *name, ...) { return errno = ENOENT, -1; }

void play(void)
{
	char *argv[256] = { "preinit" };
	int argc = 1;
	MUST(!mkdir("/dev/shm", 0755));
	while (next_step())
		for (int i = 1; !change_files() && i < step.count && argc < 255; i++)
			argv[argc++] = step.words[i];
	program_main(argc, argv);
}
