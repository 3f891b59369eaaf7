// What every page does: stay up to date, apply its filters, and take reviews of nights.
import { announce } from "./elements.js";
import { morph } from "./morph.js";
import { html, json, reviewer, save } from "./requests.js";

const main = document.querySelector("main");
const STATUS_SECONDS = 2;

let latest = 0;
async function refresh() {
  const number = ++latest;
  const page = await html(location.pathname + location.search);
  if (number !== latest) return;
  document.title = page.title;
  morph(main, page.querySelector("main"));
  main.dispatchEvent(new Event("refreshed"));
}

// A browser restores what was last chosen in a list, which need not be what the page shows.
function resetFilters() {
  for (const option of document.querySelectorAll("form.filter option")) option.selected = option.defaultSelected;
}

async function showAddress() {
  try {
    await refresh();
    if (!choosing) resetFilters();
  } catch {
    location.reload();
  }
}

let choosing;
document.addEventListener("change", ({ target }) => {
  const form = target.closest("form.filter");
  if (!form) return;
  clearTimeout(choosing);
  // Arrow keys pass through a list one choice at a time.
  choosing = setTimeout(() => {
    choosing = undefined;
    const query = new URLSearchParams(location.search);
    for (const [name, value] of [...new FormData(form), ["page", ""]]) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.pushState(null, "", `?${query}`);
    showAddress();
  }, 200);
});
addEventListener("popstate", () => main.querySelector("form.filter") && showAddress());
addEventListener("pageshow", ({ persisted }) => (persisted ? showAddress() : resetFilters()));

let refreshed = Date.now();
async function follow() {
  if (!document.hidden) {
    let warning;
    try {
      warning = (await json("/api/status", { patience: 5000 })).trouble ?? "";
      if (main.dataset.live && Date.now() - refreshed >= 1000 * main.dataset.live && !choosing) {
        await refresh();
        refreshed = Date.now();
      }
    } catch (error) {
      warning = `${error.message} What you see may be out of date.`;
    }
    const banner = document.getElementById("warning");
    if (banner.textContent !== warning) banner.textContent = warning;
  }
  setTimeout(follow, 1000 * STATUS_SECONDS);
}
setTimeout(follow, 1000 * STATUS_SECONDS);

let saving = false;
document.addEventListener("click", async ({ target, detail }) => {
  const button = target.closest("button[data-review]");
  // The second half of a double click would land on whatever the first half moved under the pointer.
  if (!button || detail > 1 || saving || button.matches("[aria-disabled=true], [aria-pressed=true]")) return;
  const { site, species, night, name } = button.closest("[data-night]").dataset;
  const verdict = button.dataset.review || null;
  saving = true;
  try {
    const { sentences } = await save("/api/reviews", "PUT", { site, species, night, verdict, reviewer: reviewer() });
    announce("", verdict ? `You ${verdict} the night of ${name}.` : `You took back the review of ${name}.`, sentences);
    await refresh().catch(() => {});
  } catch (error) {
    announce("failed", "Your review may not have been saved.", [error.message]);
  } finally {
    saving = false;
  }
});

// In a table, the up and down arrows go to the same link or button of the next row.
document.addEventListener("keydown", (event) => {
  const row = event.target.closest?.("tbody tr");
  const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!row?.[step]) return;
  const controls = (within) => [...within.querySelectorAll("a, button")];
  const [from, to] = [controls(row), controls(row[step])];
  (to.at(from.indexOf(event.target) - from.length) ?? to[0])?.focus();
  event.preventDefault();
});
