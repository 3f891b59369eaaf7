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
  const toast = element("div", className, element("div", "", element("b", "", title), list), close);
  close.addEventListener("click", () => toast.remove());
  document.getElementById("toast").replaceChildren(toast);
}
