/* The first step is the archive on the transfer disk. The others are the workload's changes to the
 * trees, and `pack IS_LAST`. */
#include "../harness.h"

#include "sandbox_runner/guest/guest.h"

_Noreturn void die(const char *subject) { _exit(STATUS_FAILED); }
int fake_usleep(useconds_t time) { return 0; }
void fake_sync(void) {}
int fake_fchownat(int folder, const char *name, uid_t uid, gid_t gid, int flags) { return 0; }

/* A time that it refuses would be lost in silence. */
int fake_utimensat(int folder, const char *name, const struct timespec *times, int flags)
{
	MUST(times[1].tv_nsec >= 0 && times[1].tv_nsec < 1000000000);
	return utimensat(folder, name, times, flags);
}

void play(void)
{
	char done;
	int disk = open("/dev/vdc", O_WRONLY | O_CREAT, 0600);
	MUST(!ftruncate(disk, (1LL << 30) + (1 << 20)) && !mkdir("/scratch", 0755) && !mkdir(TREES, 0755) && !chdir(TREES));
	next_step();
	for (int i = 0; i < step.count; i++)
		write(disk, step.words[i], step.lengths[i]);
	int transfer = transfer_start(&(struct start){ 0 });
	while (read(transfer, &done, 1) == 1) {
		do
			if (!next_step())
				return;
		while (change_files() || !step_is("pack"));
		send(transfer, &(bool){ number(1) }, 1, MSG_NOSIGNAL);
	}
	int status;
	MUST(wait(&status) > 0 && WIFEXITED(status));
}
