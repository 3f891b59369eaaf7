// Making elements. Text given to these stays text.

export function element(name, className, ...children) {
  const made = Object.assign(document.createElement(name), className && { className });
  made.append(...children);
  return made;
}

// A message at the foot of the screen, which stays until it is closed or replaced.
export function announce(className, title, sentences = []) {
  const close = element("button", "", "Close");
  const list = element("ul", "", ...sentences.map((sentence) => element("li", "", sentence)));
  list.tabIndex = sentences.length > 1 ? 0 : -1; // A long one scrolls.
  const toast = element("div", className, element("b", "", title), close, list);
  close.addEventListener("click", () => toast.remove());
  document.getElementById("toast").replaceChildren(toast);
}
