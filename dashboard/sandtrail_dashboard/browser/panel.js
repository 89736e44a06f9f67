// Draws a tree of [tag, attributes, children]. Text is never parsed as markup, and what has not
// changed is left in place, so a refresh keeps the scroll, the focus and the selection.
function update(parent, wanted) {
  wanted.forEach((node, position) => {
    const isText = typeof node === "string";
    let shown = parent.childNodes[position];
    if (shown?.nodeName.toLowerCase() !== (isText ? "#text" : node[0])) {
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
