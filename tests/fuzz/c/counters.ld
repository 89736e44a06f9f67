/* The coverage counters get pages of their own, which isolation.c shares between processes. */
SECTIONS {
	__sancov_cntrs ALIGN(4096) : { *(__sancov_cntrs) }
	. = ALIGN(4096);
} INSERT AFTER .data;
