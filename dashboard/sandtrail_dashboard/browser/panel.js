// Draws a tree of [tag, attributes, children]. Text is never parsed as markup, and what has not
// changed is left in place, so a refresh keeps the scroll, the focus and the selection.
// An element has an identity if it has a data-key, or is a button or a link. It moves with its
// row and is never reused for another, so what is focused or held down keeps its meaning.
function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter((each) => each.key !== undefined)) {
    if (!keys.has(child.key)) child.remove();
    else if (!keyed.has(child.key)) keyed.set(child.key, child);
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const key = keyOf(node);
    const shown = (key === undefined ? reusable(next, node) : keyed.get(key)) ?? create(node, key);
    keyed.delete(key);
    if (shown === next) next = next.nextSibling;
    else if (next && next.key === undefined) {
      next.replaceWith(shown);
      next = shown.nextSibling;
    } else parent.insertBefore(shown, next);
    fill(shown, node);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

function keyOf(node) {
  if (typeof node === "string") return undefined;
  const [name, attributes] = node;
  const key = attributes["data-key"] ?? attributes.value ?? attributes.href;
  return key === undefined ? undefined : `${name} ${key}`;
}

function reusable(shown, node) {
  const name = typeof node === "string" ? "#text" : node[0];
  return shown?.nodeName.toLowerCase() === name && shown.key === undefined ? shown : undefined;
}

function create(node, key) {
  if (typeof node === "string") return document.createTextNode(node);
  return Object.assign(document.createElement(node[0]), { key });
}

function fill(shown, node) {
  if (typeof node === "string") {
    if (shown.data !== node) shown.data = node;
    return;
  }
  const [, attributes, children] = node;
  for (const name of shown.getAttributeNames()) {
    if (!(name in attributes)) shown.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  update(shown, children);
}

export default function ({ parentElement, data }) {
  const panel = parentElement.querySelector(".panel");
  update(panel, data.nodes);
  const timeline = panel.querySelector(".timeline");
  if (timeline && panel.from !== timeline.dataset.from) timeline.scrollTop = 0;
  panel.from = timeline?.dataset.from;
  const row = timeline?.querySelector(".chosen");
  if (row && panel.chosen !== row.href) {
    panel.chosen = row.href;
    const top = row.offsetTop - timeline.scrollTop;
    if (top < 0 || top > timeline.clientHeight - row.offsetHeight) {
      timeline.scrollTop = row.offsetTop - timeline.clientHeight / 3;
    }
  }
}
