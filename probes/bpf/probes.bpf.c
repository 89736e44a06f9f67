/* Sandtrail's probes. Tracepoints carry everything, because hardened hosts refuse fentry, LSM and
 * kprobe programs. A call is reported once, as it returns, when its outcome is known. */
#include "sockets.h"

#define FMODE_CREATED 0x100000
#define SIGNAL_GROUP_EXIT 4
#define CLONE_ANY_NAMESPACE 0x7e020000
#define NUMBER_32_BIT 0xffff
enum { EAGAIN = 11, ENOSYS = 38, FIRST_RESTART_CODE = 512, SIGKILL = 9 };

/* The kernel lends its memory-reading helpers only to programs under a GPL-compatible licence. */
char program_license[] SEC("license") = "Dual MIT/GPL";

struct strings {
	struct scratch *scratch;
	u64 next, end;
};

static long add_argument(u32 index, struct strings *list)
{
	u64 address = 0;
	read_user(&address, sizeof address, (void *)list->next + index * sizeof address);
	u64 room = ARGUMENT_BYTES - (u64)list->scratch->record.lengths[3];
	OPAQUE(room);
	if (!address || room > ARGUMENT_BYTES || !room)
		return 1;
	long length = read_user_string(free_text(list->scratch), room, (void *)address);
	add_length(list->scratch, 3, length);
	return length <= 0;
}

/* The environment itself never leaves the kernel. */
static long find_traceparent(u32 index, struct strings *list)
{
	if (list->next >= list->end)
		return 1;
	char *variable = free_text(list->scratch);
	long length = read_user_string(variable, ARGUMENT_BYTES, (void *)list->next);
	u64 first, second;
	__builtin_memcpy(&first, variable, 8);
	__builtin_memcpy(&second, variable + 4, 8);
	list->next += length;
	if (length <= 12 || first != *(const u64 *)"TRACEPAR" || second != *(const u64 *)"EPARENT=")
		return length <= 0;
	add_length(list->scratch, 4, length < 256 ? length - 1 : 0);
	return 1;
}

INLINE u64 argument(struct scratch *scratch, u64 index, u64 otherwise)
{
	return index == NO_ARGUMENT ? otherwise : scratch->arguments[index & 7];
}

INLINE void add_named_path(struct scratch *scratch, const struct rule *rule, int which)
{
	if (rule->folder[which] != NO_ARGUMENT || rule->name[which] != NO_ARGUMENT)
		add_name(scratch, which * 2, argument(scratch, rule->folder[which], AT_FDCWD),
			 argument(scratch, rule->name[which], 0));
}

INLINE void report_open(struct scratch *scratch, const struct rule *rule)
{
	struct record *record = &scratch->record;
	struct file *file = record->result >= 0 ? file_at(record->result) : 0;
	record->type = RECORD_OPEN;
	if (rule->handling == HANDLE_OPENAT2) /* its flags are in a structure */
		read_user(&record->values[2], 4, (void *)scratch->arguments[2]);
	add_named_path(scratch, rule, 0);
	if (file) {
		struct file *copy = COPY(scratch->copy, file, f_inode, f_mode, f_mode);
		struct inode *inode = copy->f_inode;
		record->values[3] = !!(copy->f_mode & FMODE_CREATED);
		record->values[4] = READ(inode->i_mode);
		add_path(scratch, 2, (u64)&file->f_path);
	}
	finish(scratch);
}

INLINE void report_failed_exec(struct scratch *scratch, const struct rule *rule)
{
	struct strings list = { scratch, argument(scratch, rule->name[0] + 1, 0), 0 };
	scratch->record.type = RECORD_EXEC;
	add_named_path(scratch, rule, 0);
	repeat(ARGUMENT_BYTES, add_argument, &list, 0);
	add_path(scratch, 4, path_at(AT_FDCWD));
	finish(scratch);
}

/* Not inline: a chain of calls shares 512 bytes of stack, and this needs half. */
__attribute__((noinline)) int report_blind_spot(u32 number)
{
	struct record record = { 0 };
	describe_process(&record, RECORD_BLIND);
	struct once key = { record.started, record.global_pid, 1 << 30 | (number == NUMBER_32_BIT) };
	record.number = number;
	if (!map_lookup(&reported, &key) && send(&record, sizeof record))
		map_update(&reported, &key, &(u8){ 1 }, 0);
	return 0;
}

INLINE void report_socket_call(struct scratch *scratch, u8 handling)
{
	u64 *arguments = scratch->arguments;
	int result = scratch->record.result;
	struct sock *sock = socket_at(arguments[0]);
	if (!sock || !describe_socket(&scratch->record, sock))
		return;
	struct messages messages = { scratch, arguments[1] };
	if (handling == HANDLE_ACCEPT)
		report_accepted(scratch, sock);
	else if (handling == HANDLE_ADDRESS)
		report_address(scratch, arguments[1], arguments[2], 0);
	else if (handling == HANDLE_SENDTO)
		report_address(scratch, arguments[4], arguments[5], 1);
	else
		repeat(handling == HANDLE_SENDMMSG && result > 0 ? result : 1, report_message, &messages, 0);
}

#ifdef TARGET_x86_64
#define ARGUMENTS(r) { r->di, r->si, r->dx, r->r10, r->r8, r->r9 }
#define NUMBER(r) r->orig_ax
#define IS_32_BIT(task, number) (task->thread_info.status & 2 || (number) >> 30 == 1)
#else
#define ARGUMENTS(r) { r->orig_x0, r->regs[1], r->regs[2], r->regs[3], r->regs[4], r->regs[5] }
#define NUMBER(r) r->syscallno
#define IS_32_BIT(task, number) (task->thread_info.flags & 1 << 22)
#endif

SEC("tp_btf/sys_exit")
int on_system_call(u64 *context)
{
	struct pt_regs *registers = (void *)context[0];
	struct task_struct *task = current_task();
	long result = context[1];
	u32 number = NUMBER(registers);
	if (result == -ENOSYS)
		return 0;
	if (IS_32_BIT(task, number)) {
		if (is_watched())
			report_blind_spot(NUMBER_32_BIT);
		return 0;
	}
	const struct rule *rule = map_lookup(&rules, &number);
	u8 handling = rule ? rule->handling : HANDLE_NOT;
	/* Every system call on the host comes here, and the rule is the cheaper test. */
	if (!rule || handling == HANDLE_NOT || !is_watched())
		return 0;
	if (handling == HANDLE_BLIND) {
		if (result >= 0)
			report_blind_spot(number);
		return 0;
	}
	/* An interrupted call has had no effect and comes again. But a connect goes on, and so does
	 * the guard, if the caller was killed while it waited for it. */
	if (result <= -FIRST_RESTART_CODE && handling != HANDLE_ADDRESS &&
	    !(handling <= HANDLE_CALL && READ(task->pending.signal.sig[0]) & 1 << (SIGKILL - 1)))
		return 0;
	u64 arguments[6] = ARGUMENTS(registers);
	if ((handling == HANDLE_SENDTO && !arguments[4]) || (handling == HANDLE_EXEC && !result) ||
	    (handling == HANDLE_ACCEPT && result == -EAGAIN))
		return 0;
	if (handling == HANDLE_CLONE3)
		read_user(&arguments[0], 8, (void *)arguments[0]);
	if ((handling == HANDLE_CLONE || handling == HANDLE_CLONE3) &&
	    (!result || (result > 0 && !(arguments[0] & CLONE_ANY_NAMESPACE))))
		return 0;

	struct scratch *scratch = begin(0, RECORD_CALL);
	if (!scratch)
		return 0;
	scratch->record.number = number;
	scratch->record.result = result;
	for (int i = 0; i < 6; i++)
		scratch->arguments[i] = arguments[i];
	for (int i = 0; i < 5; i++)
		scratch->record.values[i] = arguments[i];

	if (handling == HANDLE_OPEN || handling == HANDLE_OPENAT2) {
		report_open(scratch, rule);
	} else if (handling == HANDLE_EXEC) {
		report_failed_exec(scratch, rule);
	} else if (handling >= HANDLE_ADDRESS) {
		report_socket_call(scratch, handling);
	} else {
		const struct cred *cred = task->cred;
		scratch->record.gid = LOAD(cred, gid.val);
		add_named_path(scratch, rule, 0);
		add_named_path(scratch, rule, 1);
		finish(scratch);
	}
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(u64 *context)
{
	struct scratch *scratch = is_watched() ? begin(1, RECORD_EXEC) : 0;
	if (!scratch)
		return 0;
	struct task_struct *task = current_task();
	struct linux_binprm *loading = (void *)context[2];
	struct mm_struct *memory = READ(task->mm);
	const char *name = READ(loading->filename);
	scratch->record.values[0] = name != READ(loading->interp); /* a script */
	add_length(scratch, 0, read_kernel_string(free_text(scratch), NAME_BYTES, name) - 1);
	add_path(scratch, 1, path_at(AT_FDCWD));
	add_path(scratch, 2, (u64)&READ(memory->exe_file)->f_path);

	u64 start = READ(memory->arg_start), length = READ(memory->arg_end) - start;
	OPAQUE(length);
	if (length > ARGUMENT_BYTES)
		length = ARGUMENT_BYTES;
	if (!read_user(free_text(scratch), length, (void *)start))
		add_length(scratch, 3, length);
	struct strings environment = { scratch, READ(memory->env_start), READ(memory->env_end) };
	repeat(65536, find_traceparent, &environment, 0);
	finish(scratch);
	return 0;
}

SEC("raw_tp/sched_process_fork")
int on_fork(u64 *context)
{
	struct task_struct *child = (void *)context[1];
	struct record record = { 0 };
	if (!is_watched() || READ(child->pid) != READ(child->tgid))
		return 0;
	describe_process(&record, RECORD_FORK);
	read_pids(child, record.values);
	u64 started = READ(child->start_boottime);
	record.values[3] = started;
	record.values[4] = started >> 32;
	send(&record, sizeof record);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(u64 *context)
{
	if (!is_watched())
		return 0;
	struct task_struct *task = current_task(), *leader = READ(task->group_leader);
	struct signal_struct *group = READ(task->signal);
	struct record record = { 0 };
	if (READ(group->live.counter))
		return 0;
	describe_process(&record, RECORD_EXIT);
	record.result = READ(group->flags) & SIGNAL_GROUP_EXIT ? READ(group->group_exit_code) :
								  READ(leader->exit_code);
	send(&record, sizeof record);
	return 0;
}
