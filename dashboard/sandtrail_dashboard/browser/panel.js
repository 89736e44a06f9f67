// Draws a tree of [tag, attributes, children]. Text is never parsed as markup, and what has not
// changed is left in place, so a refresh keeps the scroll, the focus and the selection.
// An element with a data-key is never reused for another key, so a button that is focused or held
// down keeps its meaning.
function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...parent.children]) {
    if (child.dataset.key !== undefined && !keys.has(child.dataset.key)) child.remove();
  }
  wanted.forEach((node, position) => {
    const isText = typeof node === "string";
    let shown = parent.childNodes[position];
    const isSameKind = shown?.nodeName.toLowerCase() === (isText ? "#text" : node[0]);
    if (!isSameKind || shown.dataset?.key !== keyOf(node)) {
      const fresh = isText ? document.createTextNode(node) : document.createElement(node[0]);
      shown ? shown.replaceWith(fresh) : parent.append(fresh);
      shown = fresh;
    }
    if (isText) {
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
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function keyOf(node) {
  return typeof node === "string" ? undefined : node[1]["data-key"];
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
