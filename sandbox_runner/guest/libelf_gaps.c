/* Debian 13's libelf.a calls these and does not define them. They look after a cache that only
 * elf_getdata_rawchunk fills, which libbpf does not use, and which starts as zeros. */
__attribute__((weak)) void eu_search_tree_init(void *tree)
{
	(void)tree;
}

__attribute__((weak)) void eu_search_tree_fini(void *tree, void (*free_node)(void *))
{
	(void)tree;
	(void)free_node;
}
