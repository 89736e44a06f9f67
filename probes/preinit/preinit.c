/* Pid 1 of a gVisor sandbox until it execs the init. It makes the mounts that an OCI
 * specification cannot ask for, and shows the recorder how this runsc reports.
 *
 * It is apart from the init because a snapshot restores only with the init that it was taken with.
 * Usage: preinit [folder PATH | link PATH TEXT | layer PATH | bind SOURCE PATH]... */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INIT "/.sandtrail/init"
#define STAGE "/dev/shm"
/* sandtrail_probes/seccheck/proof.py has the same names. */
#define PROOF_FILE STAGE "/.sandtrail-proof"
#define PROOF_EXEC "/.sandtrail/not-a-program"

static void check(int failed, const char *path)
{
	if (failed) {
		fprintf(stderr, "cannot prepare %s: %s\n", path, strerror(errno));
		exit(1);
	}
}

static void make_parents(char *path)
{
	for (char *slash = path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		if (access(path, F_OK))
			check(mkdir(path, 0755), path);
	}
}

static void make_folder(char *path)
{
	make_parents(path);
	if (access(path, F_OK))
		check(mkdir(path, 0755), path);
}

/* By way of STAGE, because a comma or colon in the path would be taken for syntax. */
static void add_layer(const char *path)
{
	struct stat lower;
	check(stat(path, &lower) || mount("tmpfs", STAGE, "tmpfs", 0, NULL) ||
		      mkdir(STAGE "/lower", 0700) || mkdir(STAGE "/work", 0700) ||
		      mkdir(STAGE "/upper", lower.st_mode & 0777) ||
		      chown(STAGE "/upper", lower.st_uid, lower.st_gid) ||
		      mount(path, STAGE "/lower", NULL, MS_BIND, NULL) ||
		      mount("overlay", path, "overlay", 0,
			    "lowerdir=" STAGE "/lower,upperdir=" STAGE "/upper,workdir=" STAGE "/work") ||
		      umount2(STAGE, MNT_DETACH),
	      path);
}

/* The init then starts with only its own. */
static void drop_capabilities(void)
{
	static const int own[] = { CAP_SYS_ADMIN, CAP_FOWNER, CAP_MKNOD };
	for (size_t i = 0; i < sizeof own / sizeof *own; i++)
		check(prctl(PR_CAPBSET_DROP, own[i], 0, 0, 0), INIT);
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[2];
	check(syscall(SYS_capget, &header, sets), INIT);
	for (size_t i = 0; i < sizeof own / sizeof *own; i++)
		sets[0].effective = sets[0].permitted &= ~(1u << own[i]);
	check(syscall(SYS_capset, &header, sets), INIT);
}

int main(int argc, char **argv)
{
	if (getpid() != 1) {
		fputs("This is Sandtrail's preinit. It runs only as pid 1 of a sandbox.\n", stderr);
		return 2;
	}
	mode_t mask = umask(0);
	for (int i = 1; i + 1 < argc; i += 2) {
		char *step = argv[i], *path = argv[i + 1];
		if (!strcmp(step, "folder")) {
			make_folder(path);
			check(chmod(path, 0777), path);
		} else if (!strcmp(step, "layer")) {
			add_layer(path);
		} else if (!strcmp(step, "link") && ++i + 1 < argc) {
			make_parents(path);
			check(symlink(argv[i + 1], path), path);
		} else if (!strcmp(step, "bind") && ++i + 1 < argc) {
			make_folder(argv[i + 1]);
			check(mount(path, argv[i + 1], NULL, MS_BIND | MS_REC, NULL), argv[i + 1]);
		}
	}
	umask(mask);
	drop_capabilities();

	check(close(open(PROOF_FILE, O_WRONLY | O_CREAT, 0600)) || unlink(PROOF_FILE), PROOF_FILE);
	execl(PROOF_EXEC, PROOF_EXEC, NULL);
	execl(INIT, INIT, NULL);
	check(1, INIT);
}
