// The map of nights and hours: arrow keys move over it, and the line below it names the cell in hand.

const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const place = (cell) => cell.dataset.at.split(" ").map(Number);

function describe({ target }) {
  const cell = target.closest?.(".map a");
  if (cell) document.getElementById("cell").textContent = cell.querySelector("title").textContent;
}
document.addEventListener("pointerover", describe);
// Not "focusin": listening for that would put every SVG element into Chrome's tab order.
document.addEventListener("focus", describe, true);

document.addEventListener("keydown", (event) => {
  const from = event.target.closest?.(".map a");
  if (!from || !(event.key in STEPS)) return;
  event.preventDefault();
  const [[column, row], [right, down]] = [place(from), STEPS[event.key]];
  // The nearest cell in that direction, since not every hour was listened to.
  let [nearest, least] = [from, Infinity];
  for (const cell of from.closest(".map").querySelectorAll("a")) {
    const [across, along] = [place(cell)[0] - column, place(cell)[1] - row];
    const onward = across * right + along * down;
    const distance = onward + 25 * Math.abs(across * down + along * right);
    if (onward > 0 && distance < least) [nearest, least] = [cell, distance];
  }
  nearest.focus();
});

// On a phone the map is wider than the screen, and opens at the season's start.
let scrolledFor;
function scrollToSeason() {
  const [map, start] = [document.querySelector(".map .scroll"), document.querySelector(".map [tabindex='0']")];
  if (!start || scrolledFor === location.search) return;
  scrolledFor = location.search;
  map.scrollLeft += start.getBoundingClientRect().left - map.getBoundingClientRect().left - 60;
}
scrollToSeason();
document.querySelector("main").addEventListener("refreshed", scrollToSeason);
