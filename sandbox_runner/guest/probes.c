/* Loads the same eBPF object as the host does, and passes its ring on as it is. */
#include "guest.h"

#include "../../probes/bpf/record.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RING_BYTES (16 * 1024 * 1024)
#define ALARM_BYTES (RING_BYTES / 4)
#define RELEASE_BYTES (RING_BYTES / 16)
#define BATCH_BYTES (128 * 1024)

int records_fd = -1, alarms_fd = -1;
static struct bpf_object *object;
static unsigned long *consumed, *produced;
static const char *data;

static struct bpf_map *map_named(const char *name)
{
	return bpf_object__find_map_by_name(object, name);
}

static void put(const char *name, uint32_t index, const void *value)
{
	if (bpf_map_update_elem(bpf_map__fd(map_named(name)), &index, value, 0))
		die(name);
}

static void fill_maps(const struct rule *rules, size_t count)
{
	struct stat own_namespace;
	int cgroup = open(CGROUP, O_RDONLY | O_CLOEXEC);
	if (cgroup < 0 || stat("/proc/self/ns/pid", &own_namespace))
		die("the probes' settings");
	put("settings", 0, &(struct settings){ own_namespace.st_ino, 1, ALARM_BYTES, 0 });
	put("watched", 0, &cgroup);
	for (size_t number = 0; number < count; number++)
		if (rules[number].handling)
			put("rules", number, &rules[number]);
	close(cgroup);
}

void probes_load(const char *rules, size_t length)
{
	long page = sysconf(_SC_PAGESIZE);
	if (!(object = bpf_object__open_file("/probes.bpf.o", NULL)))
		die("cannot open the probes");
	bpf_map__set_max_entries(map_named("records"), RING_BYTES);
	bpf_map__set_max_entries(map_named("scratches"), 2 * libbpf_num_possible_cpus());
	if (bpf_object__load(object))
		die("the guest's kernel refused the probes");
	fill_maps((const struct rule *)rules, length / sizeof(struct rule));

	records_fd = bpf_map__fd(map_named("records"));
	consumed = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, records_fd, 0);
	produced = mmap(NULL, page + 2 * RING_BYTES, PROT_READ, MAP_SHARED, records_fd, page);
	if (consumed == MAP_FAILED || produced == MAP_FAILED)
		die("cannot map the ring");
	data = (char *)produced + page;

	char description[128];
	snprintf(description, sizeof description, "%d,%d,%d,%s", records_fd, bpf_map__fd(map_named("alarms")),
		 RELEASE_BYTES, THROTTLED_CGROUP "/cgroup.freeze");
	alarms_fd = backpressure_open(description);
	struct bpf_program *program;
	bpf_object__for_each_program(program, object)
		if (!bpf_program__attach(program))
			die("the guest's kernel refused to attach the probes");
}

unsigned long probes_position(void)
{
	return object ? __atomic_load_n(produced, __ATOMIC_ACQUIRE) : 0;
}

/* Returns whether everything before that position is on its way. */
bool probes_forward(unsigned long up_to)
{
	while (object && *consumed < up_to) {
		const char *start = data + *consumed % RING_BYTES;
		size_t size = 0;
		while (*consumed + size < up_to && size < BATCH_BYTES) {
			uint32_t length = __atomic_load_n((uint32_t *)(start + size), __ATOMIC_ACQUIRE);
			if (length & BPF_RINGBUF_BUSY_BIT)
				break;
			size += ((length & ~BPF_RINGBUF_DISCARD_BIT) + BPF_RINGBUF_HDR_SZ + 7) & ~7UL;
		}
		if (!size || !link_has_room())
			return false;
		link_send(GUEST_RECORDS, 0, start, size);
		__atomic_store_n(consumed, *consumed + size, __ATOMIC_RELEASE);
	}
	return true;
}

void probes_count(struct counts *counts)
{
	struct settings settings;
	struct bpf_program *program;
	if (!object)
		return;
	if (bpf_map_lookup_elem(bpf_map__fd(map_named("settings")), &(uint32_t){ 0 }, &settings))
		die("the probes' settings");
	counts->lost = settings.lost;
	bpf_object__for_each_program(program, object) {
		struct bpf_prog_info info = { 0 };
		bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &(uint32_t){ sizeof info });
		counts->skipped_runs += info.recursion_misses;
	}
}
