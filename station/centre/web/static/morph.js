// Makes `shown` the same as `fresh` by changing only what differs, so that focus, scrolling and open lists stay.
// Elements with an id are matched by it. What is marked data-keep belongs to a script, and is left alone.
export function morph(shown, fresh) {
  if (shown.isEqualNode(fresh) || shown.hasAttribute?.("data-keep")) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }

  const key = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = new Map();
  for (const node of [...shown.childNodes].reverse()) {
    if (!spare.has(key(node))) spare.set(key(node), []);
    spare.get(key(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.pop(), node]);
  for (const unmatched of spare.values()) unmatched.forEach((node) => node.remove());

  // Moving an element takes the focus from it, so only the others move.
  const anchor = pairs.findIndex(([old]) => old?.contains(document.activeElement));
  let place = shown.firstChild;
  pairs.forEach(([old, node], index) => {
    if (old) morph(old, node);
    if (old === place || index === anchor) place = old.nextSibling;
    else shown.insertBefore(old ?? node, place);
  });
}
