/* The model of the files: see sandtrail_probes/state/file_tree.py. */
#include "native.h"

#define MAX_CACHED_CHARS 4096

/* Those names are of a subclass, because they are made for one lookup. */
bool is_under_proc(Ref node)
{
	return is_a(node, Node) && (Ref)node->ob_type != class_of(Node);
}

bool is_real_folder(Ref node)
{
	return get(node, Node_children) && !is_under_proc(node);
}

static Ref path_from_above(Ref node)
{
	Ref names = new_list(), top = NULL;
	for (; !failed() && get(node, Node_parent) && !(top = get(node, Node_cached_path));
	     node = get(node, Node_parent))
		append(names, get(node, Node_name));
	append(names, top ?: TEXT(""));
	if (failed() || PyList_Reverse(names))
		return NULL;
	return own(PyUnicode_Join(TEXT("/"), names));
}

Ref path_of(Ref node)
{
	Ref path = get(node, Node_cached_path), parent = get(node, Node_parent);
	if (path || !parent)
		return path;
	if (!get(node, Node_children) && get(parent, Node_children))
		return path_below(parent, get(node, Node_name));
	path = path_from_above(node);
	if (get(node, Node_children) && length(path) <= MAX_CACHED_CHARS)
		set(node, Node_cached_path, path);
	return path;
}

Ref path_below(Ref folder, Ref name)
{
	return joined(get(folder, Node_parent) ? joined(path_of(folder), TEXT("/")) : TEXT("/"), name);
}

Ref recorded(Ref tree, Ref path)
{
	Ref alias = path_of(get(tree, FileTree_alias));
	if (!starts_with(path, alias) || (length(path) > length(alias) && char_at(path, length(alias)) != '/'))
		return path;
	return joined(TEXT("/workspace"), slice(path, length(alias), length(path)));
}

Ref child_of(Ref tree, Ref folder, Ref name)
{
	Ref children = get(folder, Node_children), child = look_up(children, name);
	if (child || !children || is_true(folder, Node_listed) || has(children, name))
		return child;
	return METHOD(tree, "discover", folder, name);
}

static void mention(Ref tree, Ref folder, Ref name)
{
	if (folder == get(tree, FileTree_watched))
		set_membership(get(tree, FileTree_mentioned), name, true);
}

void attach_node(Ref tree, Ref node, Ref folder)
{
	Ref children = get(folder, Node_children), name = get(node, Node_name);
	if (!children)
		set(folder, Node_children, children = own(PyDict_New()));
	mention(tree, folder, name);
	if (!look_up(children, name))
		add_to(tree, FileTree_room, -1);
	store(children, name, node);
}

Ref add_node(Ref tree, Ref folder, Ref name, bool is_folder, Ref link)
{
	Ref node = folder ? make(Node) : NULL;
	if (!node)
		return NULL;
	set(node, Node_name, name);
	set(node, Node_parent, folder);
	set(node, Node_link, link);
	set(node, Node_children, is_folder ? own(PyDict_New()) : NULL);
	set(node, Node_shared, BOOL(is_true(folder, Node_shared)));
	set(node, Node_listed, Py_True);
	set(node, Node_announced, tuple(NULL, 0));
	set(node, Node_is_lost, Py_False);
	if (is_folder || link || value_of(get(tree, FileTree_room)) > 0)
		attach_node(tree, node, folder);
	else
		set(folder, Node_listed, Py_False);
	return node;
}

void remove_node(Ref tree, Ref folder, Ref name)
{
	Ref children = get(folder, Node_children);
	if (!children)
		return;
	mention(tree, folder, name);
	if (take(children, name))
		add_to(tree, FileTree_room, 1);
	if (!is_true(folder, Node_listed) && truth(get(folder, Node_origin)) && !is_true(folder, Node_shared))
		store(children, name, NULL);
}

static bool is_inside(Ref node, Ref folder)
{
	while (node && node != folder)
		node = get(node, Node_parent);
	return node;
}

static void forget_paths_from(Ref top)
{
	Ref moved = new_list();
	append(moved, top);
	for (ssize_t next = 0; next < size_of(moved); next++) {
		size_t before = mark();
		Ref node = item(moved, next), children = get(node, Node_children);
		Ref below = children ? own(PyDict_Values(children)) : NULL;
		set(node, Node_cached_path, NULL);
		for (ssize_t i = 0; i < size_of(below); i++)
			if (get(item(below, i), Node_children))
				append(moved, item(below, i));
		release(before);
	}
}

void move_node(Ref tree, Ref node, Ref folder, Ref name)
{
	Ref parent = get(node, Node_parent), old_name = get(node, Node_name);
	if (!parent || is_inside(folder, node))
		return; /* two threads' renames reported out of order must not make a cycle */
	if (look_up(get(parent, Node_children), old_name) == node)
		remove_node(tree, parent, old_name);
	set(node, Node_name, name);
	set(node, Node_parent, folder);
	attach_node(tree, node, folder);
	forget_paths_from(node);
}
