#pragma once

#include "paths.h"

enum { AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10 };
#define MSGHDR_AND_LENGTH_BYTES 64

INLINE struct sock *socket_at(int fd)
{
	struct file *file = file_at(fd);
	struct inode *inode = READ(file->f_inode);
	if (!file || (READ(inode->i_mode) & 0170000) != 0140000)
		return 0;
	struct socket *socket = READ(file->private_data);
	return READ(socket->sk);
}

INLINE int describe_socket(struct record *record, struct sock *sock)
{
	u16 family = READ(sock->__sk_common.skc_family);
	record->type = RECORD_SOCKET;
	record->values[0] = family;
	record->values[1] = READ(sock->sk_type);
	record->values[2] = READ(sock->sk_protocol);
	record->values[3] = family == AF_UNIX ? 0 : READ(sock->__sk_common.skc_num);
	return family == AF_UNIX || family == AF_INET || family == AF_INET6;
}

/* With `only_once`, each socket reports each destination and outcome a single time. */
__attribute__((noinline)) int report_address(struct scratch *scratch, u64 address, u32 size, int only_once)
{
	if (!scratch || !address || !size)
		return 0;
	struct record *record = &scratch->record;
	struct once key = { record->started ^ (u64)record->values[3] << 48, record->global_pid, record->values[1] };
	u64 length = size < ADDRESS_BYTES ? size : ADDRESS_BYTES;
	OPAQUE(length);
	if (length > ADDRESS_BYTES || read_user(key.address, length, (void *)address))
		return 0;
	key.detail |= record->result < 0 ? -record->result << 8 : 0;
	if (only_once && map_lookup(&reported, &key))
		return 0;
	scratch->used = record->lengths[0] = record->lengths[1] = 0;
	__builtin_memcpy(scratch->text, key.address, ADDRESS_BYTES);
	add_length(scratch, 0, length);
	if (record->values[0] == AF_UNIX)
		add_path(scratch, 1, path_at(AT_FDCWD));
	if (finish(scratch) && only_once)
		map_update(&reported, &key, &(u8){ 1 }, 0);
	return 0;
}

struct messages {
	struct scratch *scratch;
	u64 address;
};

static long report_message(u32 index, struct messages *messages)
{
	struct {
		u64 name;
		u32 length;
	} header = { 0 };
	read_user(&header, sizeof header, (void *)messages->address + index * MSGHDR_AND_LENGTH_BYTES);
	report_address(messages->scratch, header.name, header.length, 1);
	return 0;
}

/* The peer comes from the new socket, because the caller need not have asked for it. A Unix peer
 * has no name worth having, so there it is the listener's. */
INLINE void report_accepted(struct scratch *scratch, struct sock *listener)
{
	struct sock *sock = scratch->record.result >= 0 ? socket_at(scratch->record.result) : 0;
	u16 family = scratch->record.values[0], *address = (u16 *)scratch->text;
	if (family == AF_UNIX && FIELD_EXISTS(((struct unix_sock *)0)->addr)) {
		struct unix_address *own = READ(((struct unix_sock *)listener)->addr);
		u64 length = READ(own->len) & 127;
		if (!read_kernel(address, length, own->name))
			add_length(scratch, 0, length);
	} else if (sock) {
		address[0] = family;
		address[1] = READ(sock->__sk_common.skc_dport);
		read_kernel(address + 2, 4, &sock->__sk_common.skc_daddr);
		if (family == AF_INET6 && FIELD_EXISTS(sock->__sk_common.skc_v6_daddr))
			read_kernel(address + 4, 16, &sock->__sk_common.skc_v6_daddr);
		add_length(scratch, 0, 24);
	}
	finish(scratch);
}
