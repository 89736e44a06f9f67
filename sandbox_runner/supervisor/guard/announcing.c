/* Tells the recorder before a name first comes or goes in a folder. Its model of the files can
 * then list that folder as it was, and need not list a large project beforehand. */
#include "guard.h"

#define SLOTS (1 << 18)
enum { LISTED, ASK_AGAIN };

/* A folder that loses its slot to another is only announced again. */
static uint64_t known[SLOTS];

static uint64_t key_of(const struct stat *status)
{
	return (status->st_ino ^ status->st_dev << 40) * 0x9e3779b97f4a7c15;
}

static uint64_t *slot_of(uint64_t key)
{
	uint64_t *slot = &known[key / (UINT64_MAX / SLOTS + 1) & ~7];
	for (int i = 0; i < 7 && *slot && *slot != key; i++)
		slot++;
	return slot;
}

void announce(const struct operand *operand)
{
	uint64_t key = key_of(&operand->folder_status);
	if (settings.announces && *slot_of(key) != key && ask("announce", operand->spot.path, "", "") != ASK_AGAIN)
		*slot_of(key) = key;
}

void note_own_folder(const struct spot *spot)
{
	struct stat status;
	if (settings.announces && !fstatat(spot->folder, spot->name, &status, AT_SYMLINK_NOFOLLOW))
		*slot_of(key_of(&status)) = key_of(&status);
}
