/* Walks paths as the kernel does, on the model: see sandtrail_probes/state/paths.py. */
#include "native.h"

#define MAX_SYMLINKS 40
#define LOST_BYTE 0xfffd

struct walk {
	Ref resolver, tree, task;
	Ref node, by_alias;
	Ref rest; /* the names to come begin at `at` */
	ssize_t at;
	int how, links;
	bool sure;
};

Ref new_place(Ref path, bool sure)
{
	Ref place = make(Place);
	set(place, Place_path, path);
	set(place, Place_sure, BOOL(sure));
	set(place, Place_name, TEXT(""));
	set(place, Place_by_alias, Py_False);
	return place;
}

/* Passes slashes and names that are a single dot. */
static bool has_more(struct walk *walk)
{
	for (ssize_t end = length(walk->rest); walk->at < end; walk->at++) {
		uint32_t next = char_at(walk->rest, walk->at);
		bool ends_the_name = next == '.' && (walk->at + 1 == end || char_at(walk->rest, walk->at + 1) == '/');
		if (next != '/' && !ends_the_name)
			return true;
	}
	return false;
}

static Ref next_name(struct walk *walk)
{
	ssize_t start = walk->at;
	walk->at = find(walk->rest, '/', start);
	return slice(walk->rest, start, walk->at);
}

static Ref remainder_after(struct walk *walk, Ref path)
{
	return joined(joined(path, TEXT("/")), slice(walk->rest, walk->at, length(walk->rest)));
}

static void go_up(struct walk *walk)
{
	Ref alias = get(walk->tree, FileTree_alias);
	if (alias && walk->node == get(walk->tree, FileTree_workspace)) {
		walk->sure &= walk->by_alias != NULL;
		walk->node = walk->by_alias == Py_True ? alias : walk->node;
		walk->by_alias = Py_False;
	}
	walk->node = get(walk->node, Node_parent) ?: walk->node;
}

static Ref child_under_proc(struct walk *walk, Ref name, bool passes_through)
{
	Ref child = METHOD(walk->resolver, "proc_child", walk->task, walk->node, name, BOOL(passes_through));
	walk->sure &= child || !(walk->how & SUCCEEDED);
	if (child && get(child, Node_parent) != walk->node) {
		walk->links++;
		walk->by_alias = NULL;
	}
	return child;
}

static Ref child_in_the_tree(struct walk *walk, Ref name, bool is_last, bool passes_through)
{
	Ref tree = walk->tree, folder = walk->node, child = child_of(tree, folder, name);
	if (!child && walk->how & SUCCEEDED && !(is_last && walk->how & CREATES)) {
		bool is_shared = is_true(folder, Node_shared);
		if (!is_shared || !(child = METHOD(tree, "discover", folder, name))) {
			/* It is there, though no event made it. It is taken for no link only if none
			 * can have been made out of sight. */
			if (passes_through && (is_shared || truth(call(ATTRIBUTE(walk->resolver, "link_may_be_unseen"), NULL))))
				walk->sure = false;
			child = add_node(tree, folder, name, !is_last, NULL);
		}
	}
	Ref alias = get(tree, FileTree_alias), workspace = get(tree, FileTree_workspace);
	if (!alias || (child != alias && child != workspace))
		return child;
	walk->by_alias = BOOL(child == alias);
	return workspace;
}

static Ref place_of_the_missing(struct walk *walk, Ref name, bool is_last)
{
	Ref path = path_below(walk->node, name);
	if (!is_last)
		path = CALL(imported("posixpath", TEXT("normpath")), remainder_after(walk, path));
	Ref place = new_place(path, walk->sure);
	if (is_last) {
		set(place, Place_folder, walk->node);
		set(place, Place_name, name);
	}
	return place;
}

static Ref walk_to_the_end(struct walk *walk)
{
	while (!failed() && has_more(walk)) {
		Ref name = next_name(walk);
		if (equal(name, TEXT(".."))) {
			go_up(walk);
			continue;
		}
		bool is_last = !has_more(walk), passes_through = !is_last || walk->how & FOLLOW;
		Ref child = is_under_proc(walk->node) ? child_under_proc(walk, name, passes_through) :
							child_in_the_tree(walk, name, is_last, passes_through);
		Ref link = get(child, Node_link);
		if (!child)
			return place_of_the_missing(walk, name, is_last);
		if (!link || !passes_through) {
			walk->node = child;
			continue;
		}
		if (++walk->links > MAX_SYMLINKS)
			return new_place(path_of(child), !(walk->how & SUCCEEDED));
		walk->rest = remainder_after(walk, link);
		walk->at = 0;
		if (char_at(link, 0) == '/') {
			walk->node = get(walk->tree, FileTree_root);
			walk->by_alias = Py_False;
		}
	}
	Ref place = new_place(path_of(walk->node), walk->sure);
	set(place, Place_node, walk->node);
	set(place, Place_folder, get(walk->node, Node_parent));
	set(place, Place_name, get(walk->node, Node_name));
	set(place, Place_by_alias, walk->by_alias);
	return place;
}

bool has_altered_mounts(Ref task)
{
	return is_true(get(get(task, Task_location), Location_mounts), Mounts_altered);
}

Ref resolve(Ref resolver, Ref task, Ref start, Ref spelled, int how)
{
	Ref tree = get(resolver, Resolver_tree), first = get(tree, FileTree_root), by_alias = Py_False;
	if (!length(spelled))
		return new_place(NULL, !(how & SUCCEEDED));
	if (char_at(spelled, 0) != '/') {
		first = get(start, Start_node);
		by_alias = get(start, Start_by_alias);
	}
	if (!first)
		return new_place(spelled, false);
	if (ends_with(spelled, TEXT("/")) || ends_with(spelled, TEXT("/.")))
		how |= FOLLOW;
	struct walk walk = { resolver, tree, task, first, by_alias, spelled, .how = how, .sure = true };
	Ref place = walk_to_the_end(&walk), path = get(place, Place_path);
	if (walk.links)
		set(place, Place_via, METHOD(resolver, "spelling_of", first, by_alias, spelled));
	bool is_garbled = is_true(resolver, Resolver_garbles) && find(path, LOST_BYTE, 0) < length(path);
	if (is_garbled || has_altered_mounts(task) || is_true(first, Node_is_lost))
		set(place, Place_sure, Py_False);
	return place;
}

Ref folder_at(Ref resolver, Ref real_path)
{
	Ref tree = get(resolver, Resolver_tree), alias = get(tree, FileTree_alias);
	struct walk walk = { .node = get(tree, FileTree_root), .rest = real_path };
	while (!failed() && has_more(&walk)) {
		Ref name = next_name(&walk);
		if (is_under_proc(walk.node)) {
			walk.node = METHOD(resolver, "proc_folder", walk.node, name);
			continue;
		}
		Ref child = child_of(tree, walk.node, name);
		if (!get(child, Node_children)) {
			child = add_node(tree, walk.node, name, true, NULL);
			set(child, Node_listed, BOOL(!is_true(child, Node_shared)));
		}
		walk.node = child == alias ? get(tree, FileTree_workspace) ?: child : child;
	}
	return walk.node;
}

bool trusts_kernel_path(Ref resolver, Ref task, bool is_known)
{
	return !has_altered_mounts(task) && (is_known || !is_true(resolver, Resolver_has_other_mounts));
}

static bool is_at(Ref node, Ref path)
{
	Ref own_path = node && !is_true(node, Node_is_lost) ? path_of(node) : NULL;
	return own_path && (equal(own_path, path) || equal(joined(own_path, TEXT(" (deleted)")), path));
}

Ref start_of(Ref resolver, Ref task, int64_t fd, Ref kernel_path)
{
	Ref location = get(task, Task_location), start = make(Start);
	Ref by_alias = fd == AT_FDCWD ? get(location, Location_by_alias) : NULL;
	Ref known = fd == AT_FDCWD ? get(location, Location_cwd) :
				     look_up(get(get(task, Task_fds), Descriptors_open), number(fd));
	Ref node = is_a(known, Node) ? known : NULL;
	if (char_at(kernel_path, 0) == '/' && trusts_kernel_path(resolver, task, node)) {
		Ref path = recorded(get(resolver, Resolver_tree), kernel_path);
		node = is_at(node, path) ? node : folder_at(resolver, path);
		by_alias = BOOL(!equal(path, kernel_path));
		if (fd == AT_FDCWD) {
			set(location, Location_cwd, node);
			set(location, Location_by_alias, by_alias);
		}
	}
	set(start, Start_node, node);
	set(start, Start_by_alias, by_alias);
	return start;
}
