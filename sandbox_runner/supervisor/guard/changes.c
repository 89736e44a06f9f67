/* Joins the sandbox's acts on one path into one change, for as long as nobody else touches it.
 * The recorder starts a new epoch between calls, and no change outlasts its epoch. */
#include "guard.h"

#include <dirent.h>

#define BUCKETS (1 << 16)

struct change {
	struct change *next, *next_of_file;
	const struct place *place;
	struct open_file *file; /* while the sandbox may still write to it */
	uint64_t number, move;
	struct stat left; /* as the last act left it; without a mode if nothing is there */
	struct timespec changed_before;
	bool is_saved, is_rewritten, replaces_a_file, had_other_names, is_deleting;
	char path[];
};

/* One name of what a rename takes along. */
struct moved {
	struct change *from, *to;
	struct stat status;
	bool is_saved;
	char *new_path;
};

static struct change *buckets[BUCKETS];
static struct moved *moved;
static size_t moved_count, moved_room;
static uint64_t move_number;
static struct change *replaced;
static const struct stat nothing;

static struct change *change_at(const struct place *place, const char *path)
{
	uint32_t hash = 2166136261;
	for (const char *byte = path; *byte; byte++)
		hash = (hash ^ (uint8_t)*byte) * 16777619;
	struct change **link = &buckets[hash % BUCKETS];
	while (*link && strcmp((*link)->path, path))
		link = &(*link)->next;
	if (!*link) {
		*link = or_die(calloc(1, sizeof **link + strlen(path) + 1));
		(*link)->place = place;
		strcpy((*link)->path, path);
	}
	return *link;
}

static void set_file(struct change *change, struct open_file *file)
{
	for (struct change **link = change->file ? &change->file->changes : NULL; link; link = &(*link)->next_of_file)
		if (*link == change) {
			*link = change->next_of_file;
			break;
		}
	if ((change->file = file))
		change->next_of_file = file->changes, file->changes = change;
}

static void log_end(struct change *change, const struct stat *status, int flags, int folder, const char *name)
{
	bool keeps_content = S_ISLNK(status->st_mode) || (change->replaces_a_file && change->is_rewritten && !(flags & HELD));
	flags |= TOUCHED * !!memcmp(&status->st_ctim, &change->changed_before, sizeof status->st_ctim);
	change->left = *status;
	log_after(change->number, status, flags | REWRITTEN * change->is_rewritten, keeps_content ? folder : -1, name);
}

static void end_open_change(struct change *change)
{
	struct open_file *file = change->file;
	struct stat status = change->left;
	fstat(file->fd, &status);
	status.st_mode = (status.st_mode & ~0777) | (change->left.st_mode & 0777); /* any other is the host's */
	set_file(change, NULL);
	log_end(change, &status, MIXED * file->is_mixed, file->fd, "");
}

void end_open_changes(struct open_file *file)
{
	while (file->changes)
		end_open_change(file->changes);
}

/* Not by the change time, which a new link or name alters too. */
static bool is_as_left(const struct change *change, const struct stat *now)
{
	const struct stat *left = &change->left;
	if (change->file || !now->st_mode || !left->st_mode)
		return change->file ? now->st_mode && is_same_file(left, now) : now->st_mode == left->st_mode;
	return is_same_file(left, now) && left->st_mode == now->st_mode &&
	       (S_ISDIR(now->st_mode) || (left->st_size == now->st_size && !memcmp(&left->st_mtim, &now->st_mtim, sizeof now->st_mtim)));
}

/* Then the version between two acts is needed too, and they are two changes. */
static bool must_split(const struct change *change, const struct stat *now, enum saving saving)
{
	bool is_in_place = saving == OVERWRITING || saving == METADATA;
	if (!S_ISREG(now->st_mode))
		return false;
	if (!change->is_saved && (saving != METADATA || change->is_rewritten))
		return true;
	/* Its other names change with it, and the host's edits have to follow a moved file back. */
	return !change->file && (change->had_other_names || (now->st_nlink > 1 && (is_in_place || change->replaces_a_file)) ||
				 (saving == MOVING && change->replaces_a_file));
}

static struct change *begin(const struct place *place, const char *path, int folder, const char *name,
			    const struct stat *now, enum saving saving)
{
	struct change *change = change_at(place, path);
	if (!change->number || !is_as_left(change, now) || must_split(change, now, saving)) {
		if (change->file)
			end_open_change(change);
		change->number = log_before(path, folder, name, now, saving, &change->is_saved);
		change->left = *now, change->is_rewritten = false, change->replaces_a_file = S_ISREG(now->st_mode);
		change->changed_before = now->st_ctim;
		change->had_other_names = change->replaces_a_file && now->st_nlink > 1;
	}
	change->is_rewritten |= saving != METADATA;
	change->is_deleting = saving == DELETING;
	return change;
}

static struct stat status_of(int folder, const char *name)
{
	struct stat status;
	return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) ? nothing : status;
}

struct change *begin_change(const struct operand *operand, enum saving saving)
{
	const struct spot *spot = &operand->spot;
	if (!spot->place->keeps_changes)
		return NULL;
	/* As the host has it: in the sandbox, a mount may lie on top. */
	struct stat now = operand->object < 0 ? nothing : status_of(spot->folder, spot->name);
	return begin(spot->place, spot->path, spot->folder, spot->name, &now, saving);
}

static void end(struct change *change, const struct stat *now, int folder, const char *name)
{
	struct open_file *file = S_ISREG(now->st_mode) ? find_open_file(now) : NULL;
	int mixed = MIXED * (change->file && change->file->is_mixed);
	if (file && file == change->file) { /* its end is logged when it is closed */
		change->left.st_mode = now->st_mode;
		return;
	}
	if (file && change->replaces_a_file)
		watch_closely(file, folder);
	set_file(change, file);
	log_end(change, now, mixed | HELD * !!file, folder, name);
}

static void note_failure(struct change *change)
{
	if (change->is_deleting && S_ISREG(change->left.st_mode))
		discard_saved_link(change->number), change->is_saved = false;
}

void end_change(struct change *change, const struct spot *spot, bool succeeded)
{
	if (!change)
		return;
	if (!succeeded)
		note_failure(change);
	struct stat now = status_of(spot->folder, spot->name);
	end(change, &now, spot->folder, spot->name);
}

static void add_moved(const struct place *place, const char *path, const char *new_path, int folder, const char *name)
{
	struct stat status = status_of(folder, name);
	if (!status.st_mode)
		return;
	if (moved_count == moved_room)
		moved = or_die(realloc(moved, (moved_room = 2 * moved_room + 16) * sizeof *moved));
	struct change *from = begin(place, path, folder, name, &status, MOVING);
	from->move = move_number;
	moved[moved_count++] = (struct moved){ from, NULL, status, from->is_saved && !from->replaces_a_file, or_die(strdup(new_path)) };
	if (!S_ISDIR(status.st_mode))
		return;
	DIR *inside = fdopendir(open_to_save(folder, name, &status));
	if (!inside || strlen(path) + strlen(new_path) > HOST_PATH_MAX)
		ask("unsaved", path, "", "unreadable");
	for (struct dirent *entry; inside && strlen(path) + strlen(new_path) <= HOST_PATH_MAX && (entry = readdir(inside));) {
		char *old_below, *new_below;
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;
		if (asprintf(&old_below, "%s/%s", path, entry->d_name) < 0 || asprintf(&new_below, "%s/%s", new_path, entry->d_name) < 0)
			die("the guard");
		add_moved(place, old_below, new_below, dirfd(inside), entry->d_name);
		free(old_below), free(new_below);
	}
	if (inside)
		closedir(inside);
}

/* A folder that moves is a change to every path below its old and its new name. */
void begin_move(const struct spot *from, const struct spot *to, bool exchange)
{
	moved_count = 0, replaced = NULL, move_number++;
	moved = moved ?: or_die(malloc(sizeof *moved)); /* even an empty range cannot start at NULL */
	if (!from->place->keeps_changes && !to->place->keeps_changes)
		return;
	add_moved(from->place, from->path, to->path, from->folder, from->name);
	if (exchange) {
		add_moved(to->place, to->path, from->path, to->folder, to->name);
	} else {
		struct stat now = status_of(to->folder, to->name);
		replaced = begin(to->place, to->path, to->folder, to->name, &now, DELETING);
		replaced->move = move_number;
	}
}

void end_move(const struct spot *to, bool succeeded)
{
	for (struct moved *one = moved; succeeded && one < moved + moved_count; one++) {
		one->to = change_at(one->from->place, one->new_path);
		if (one->to->move != move_number)
			begin(one->from->place, one->new_path, -1, "", &nothing, DELETING);
		one->to->move = 0;
	}
	for (struct moved *one = moved; one < moved + moved_count; one++) {
		if (!succeeded || one->from->move == move_number)
			end(one->from, succeeded ? &nothing : &one->status, -1, "");
		one->from->is_saved |= succeeded;
	}
	for (struct moved *one = moved; one < moved + moved_count; one++) {
		if (succeeded)
			end(one->to, &one->status, one == moved ? to->folder : -1, to->name), one->to->is_saved = one->is_saved;
		free(one->new_path);
	}
	if (!succeeded && replaced)
		end_change(replaced, to, false);
}

/* Under its name, or the one that the host has given it meanwhile. */
static void go_on(const struct change *old)
{
	static struct spot spot;
	struct stat now;
	spot.place = old->place, spot.folder = -1;
	strcpy(spot.path, old->path);
	if ((stat_in_place(old->place, old->path, &now) || !is_same_file(&now, &old->left)) &&
	    (fstat(old->file->fd, &now) || locate(&spot, old->file->fd, &now, NULL)))
		spot.place = NULL;
	leave_spot(&spot);
	if (spot.place && spot.place->keeps_changes)
		set_file(begin(spot.place, spot.path, old->file->fd, "", &old->left, CONTINUING), old->file);
}

/* Without a folder, it only ends the last one. A file that is still open goes on in the next. */
void start_epoch(int folder, uint64_t epoch, uint64_t room)
{
	struct change *continuing = NULL;
	for (int i = 0; i < BUCKETS; i++) {
		for (struct change *change; (change = buckets[i]);) {
			struct open_file *file = change->file;
			buckets[i] = change->next;
			if (file) {
				change->replaces_a_file = true; /* a mapping is written without a new time */
				end_open_change(change);
			}
			if (file && folder >= 0)
				change->file = file, change->next = continuing, continuing = change;
			else
				free(change);
		}
	}
	start_log(folder, epoch, room);
	for (struct change *old; (old = continuing); free(old)) {
		continuing = old->next;
		go_on(old);
	}
}
