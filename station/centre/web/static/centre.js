// A choice in a filter applies at once.
for (const form of document.querySelectorAll("form.filter")) {
  form.addEventListener("change", () => form.submit());
}

// The page's address may hold a password, which fetch() refuses.
const here = location.origin + location.pathname + location.search;

// Replaces the part of the page marked data-live with its present state.
async function refresh() {
  const response = await fetch(here);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [shown, fresh] = [document, page].map((root) => root.querySelector("[data-live]"));
  if (!shown.isEqualNode(fresh)) shown.replaceWith(fresh);
}

function showFault(text) {
  const fault = document.getElementById("fault");
  fault.textContent = text;
  fault.hidden = !text;
  return fault;
}

const seconds = Number(document.querySelector("[data-live]")?.dataset.live);
async function follow() {
  if (!document.hidden) {
    await refresh().then(
      () => showFault(""),
      () => showFault("The centre does not answer. What you see may be out of date."),
    );
  }
  setTimeout(follow, seconds * 1000);
}
if (seconds) setTimeout(follow, seconds * 1000);

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button[data-review]")) return;
  const { station, label } = target.closest("table").dataset;
  const review = { station, label, night: target.closest("tr").dataset.night, verdict: target.dataset.review || null };
  try {
    const response = await fetch(new URL("/api/reviews", here), {
      method: "PUT",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(review),
    });
    if (!response.ok) throw new Error(response.statusText);
    await refresh();
    showFault("");
  } catch (error) {
    showFault(`Your review may not have been saved: ${error.message}`).scrollIntoView();
  }
});
