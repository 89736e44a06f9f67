/* The seccomp filter that a runtime and all below it run under. */
#include "supervisor.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "Sandtrail runs on x86-64 and arm64"
#endif
#define SYSCALL_FCHMODAT2 452

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define CHECK_MODE(number, argument, bits)                                              \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4), LOAD(args[argument]),        \
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, 1),                       \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), ALLOW
#define REFUSE(number, action) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)

/* On the host and not in the sandbox, so that the refused syscall is still seen and recorded. */
void install_filter(unsigned bits, bool shares_the_kernel)
{
	unsigned absent = shares_the_kernel ? SECCOMP_RET_ERRNO | ENOSYS : SECCOMP_RET_ALLOW;
	struct sock_filter rules[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		LOAD(nr),
		/* x32 syscalls, like 32-bit ones, would pass the probes by. */
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 0x40000000, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, absent),
		/* So would io_uring. Keyrings belong to a uid, and would be the host's. */
		REFUSE(SYS_io_uring_setup, absent),
		REFUSE(SYS_keyctl, absent),
		REFUSE(SYS_add_key, absent),
		REFUSE(SYS_request_key, absent),
		/* vsock knows no network namespaces, and in a guest it leads to the recorder. */
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 4),
		LOAD(args[0]),
		REFUSE(AF_VSOCK, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
		LOAD(nr),
#ifdef SYS_open
		CHECK_MODE(SYS_open, 2, bits),
		CHECK_MODE(SYS_creat, 1, bits),
		CHECK_MODE(SYS_chmod, 1, bits),
		CHECK_MODE(SYS_mknod, 1, bits),
#endif
		CHECK_MODE(SYS_openat, 3, bits),
		CHECK_MODE(SYS_fchmod, 1, bits),
		CHECK_MODE(SYS_fchmodat, 2, bits),
		CHECK_MODE(SYSCALL_FCHMODAT2, 2, bits),
		CHECK_MODE(SYS_mknodat, 2, bits),
		ALLOW,
	};
	struct sock_fprog program = { sizeof rules / sizeof *rules, rules };
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		die("cannot install the seccomp filter");
}
