// The review page. The centre draws a card for each excerpt. The next few are kept ready with their picture and
// sound, so an answer shows the next card at once and is saved behind it.
import { announce, element } from "./elements.js";
import { morph } from "./morph.js";
import * as player from "./player.js";
import { html, reviewer, save } from "./requests.js";

const DOUBLE_TAP_MS = 350;
const BEFORE_CALL_MS = 500;
const IDLE_SECONDS = 5;
const ANSWERS = { confirmed: "Yes", rejected: "No", unsure: "Unsure" };

const [desk, stage, log, dialog, name] = ["desk", "stage", "log", "another", "reviewer"].map((id) =>
  document.getElementById(id),
);
const button = (action) => desk.querySelector(`[data-action=${action}]`);
const figure = () => shown?.querySelector(desk.dataset.showing === "reference" ? ".reference" : ".asked");

let shown = null; // The card on the stage. Null while there is none to answer.
let shownAt = 0;
let ahead = [];
let ending = null; // What to show when no card is left.
const answers = []; // Oldest first, for Undo.
let work = Promise.resolve(); // Answers are saved one after another, in order.
let unsaved = 0;

function show(card) {
  shown = card ?? null;
  shownAt = performance.now();
  ahead = ahead.filter((other) => other !== card);
  stage.replaceChildren(card ?? (unsaved ? element("div", "ending", "Saving…") : ending));
  desk.dataset.showing = card ? "asked" : "nothing";
  enableButtons();
  if (card) play();
  else player.stop();
}

function enableButtons() {
  const possible = { undo: answers.length, compare: shown?.querySelector(".reference") };
  for (const each of desk.querySelectorAll("[data-action]")) {
    each.setAttribute("aria-disabled", !(each.dataset.action in possible ? possible[each.dataset.action] : shown));
  }
  button("compare").setAttribute("aria-pressed", desk.dataset.showing === "reference");
}

async function play(from = Number(figure().dataset.start)) {
  desk.dataset.sound = "loading";
  stage.style.setProperty("--played", 0);
  const outcome = await player.play(figure().dataset.excerpt, from);
  if (outcome) desk.dataset.sound = outcome;
}
player.onProgress((seconds) => shown && stage.style.setProperty("--played", seconds / figure().dataset.seconds));

// Takes in the queue as the centre now has it, and gives the cards that are still to be answered.
function takeCards(source) {
  const ready = new Map([shown, ...ahead].map((card) => [card?.id, card]));
  const cards = [...source.querySelectorAll(".card")]
    .filter(({ id }) => !answers.some(({ card }) => card.id === id))
    .map((fresh) => {
      const card = ready.get(fresh.id) ?? document.importNode(fresh, true);
      morph(card, fresh);
      for (const image of card.querySelectorAll("img")) image.decode().catch(() => {});
      for (const each of card.querySelectorAll("figure")) player.load(each.dataset.excerpt);
      return card;
    });
  ahead = cards.filter((card) => card !== shown);
  ending = document.importNode(source.querySelector(".ending"), true);
  morph(document.getElementById("left"), source.querySelector("[data-left]").firstElementChild);
  enableButtons();
  return cards;
}

async function restock() {
  const source = await html(`/review/cards${location.search}`);
  if (unsaved || dialog.open) return;
  const cards = takeCards(source);
  if (!shown) {
    if (cards.length || !ending.isEqualNode(stage.firstChild)) show(ahead[0]);
  } else if (shown.dataset.question && !cards.includes(shown)) {
    // The queue has moved on from this card. It gives way, unless its call has already begun to sound.
    if (performance.now() - shownAt < BEFORE_CALL_MS || !cards.length) show(ahead[0]);
    else shown.querySelector(".why").textContent = "Other calls now matter more, but your answer to this one still counts.";
  }
}

function later(job) {
  unsaved++;
  work = work.then(async () => {
    await job();
    if (--unsaved === 0) await restock().catch(() => shown || show(ahead[0]));
  });
}

function note(className, title) {
  const entry = element("li", className, element("b", "", title));
  log.prepend(entry);
  log.children[30]?.remove();
  return entry;
}
const addLines = (entry, lines) => entry.append(...lines.map((line) => element("p", "", line)));

function noteFailure(entry, text, error) {
  entry.className = "failed";
  addLines(entry, [text]);
  announce("failed", text, [error.message]);
}

// An answer is about the asked call, and is taken only from someone who could hear it. Otherwise this plays it.
function mayAnswer(verdict) {
  if (desk.dataset.showing === "reference") compare();
  else if (desk.dataset.sound === "blocked" || (desk.dataset.sound === "failed" && verdict !== "unsure")) play();
  else return true;
}

function answer(verdict, heard) {
  if (!mayAnswer(verdict)) return;
  const card = shown;
  const given = { card };
  const entry = note(verdict, `${heard ? `No, it is ${heard}` : ANSWERS[verdict]}: ${card.dataset.name}`);
  answers.push(given);
  later(async () => {
    try {
      const body = { verdict, heard, reviewer: reviewer() };
      const { review, sentences } = await save(`/api/excerpts/${card.dataset.excerpt}/review`, "PUT", body);
      given.review = review;
      addLines(entry, sentences.length ? sentences : ["No night's verdict changed."]);
    } catch (error) {
      if (answers.includes(given)) answers.splice(answers.indexOf(given), 1);
      noteFailure(entry, "Not saved, so you will be asked again.", error);
      ahead.unshift(card);
    }
  });
  // This answer may settle what the queue wanted from other calls of the same species and site.
  show(ahead.find((other) => !card.dataset.question || other.dataset.question !== card.dataset.question) ?? ahead[0]);
}

function undo() {
  const given = answers.pop();
  const entry = note("undone", `Taken back: ${given.card.dataset.name}`);
  later(async () => {
    try {
      if (given.review) addLines(entry, (await save(`/api/reviews/${given.review}`, "DELETE")).sentences);
    } catch (error) {
      answers.push(given);
      noteFailure(entry, "Not taken back: your answer still stands.", error);
    }
  });
  if (shown) ahead.unshift(shown);
  show(given.card);
}

function compare() {
  desk.dataset.showing = desk.dataset.showing === "asked" ? "reference" : "asked";
  enableButtons();
  play();
}

function askWhichSpecies() {
  if (!mayAnswer("rejected")) return;
  for (const choice of dialog.querySelectorAll("button[value]")) choice.disabled = choice.value === shown.dataset.species;
  dialog.showModal();
}

function nameSpecies(heard) {
  dialog.close();
  dialog.querySelector("form").reset();
  if (heard) answer("rejected", heard);
}
dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  nameSpecies(dialog.querySelector("input").value.trim());
});
dialog.addEventListener("click", ({ target }) => {
  const choice = target.closest("button[value]");
  if (choice) nameSpecies(choice.value);
});

const ACTIONS = {
  yes: () => answer("confirmed"),
  no: () => answer("rejected"),
  unsure: () => answer("unsure"),
  another: askWhichSpecies,
  replay: () => play(),
  undo,
  compare,
};

desk.addEventListener("click", (event) => {
  const pressed = event.target.closest("[data-action]");
  const picture = event.target.closest(".picture");
  if (picture) {
    const { left, width } = picture.getBoundingClientRect();
    play(desk.dataset.sound === "playing" ? ((event.clientX - left) / width) * figure().dataset.seconds : undefined);
  } else if (pressed && pressed.getAttribute("aria-disabled") !== "true") {
    const byPointer = event.detail > 0;
    // Space replays, but would press a button that kept the focus.
    if (byPointer) pressed.blur();
    // The second half of a double tap would answer for a call that nobody has heard yet.
    if (!byPointer || event.timeStamp - shownAt > DOUBLE_TAP_MS) ACTIONS[pressed.dataset.action]();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const key = event.key === " " && !event.target.matches("button") ? "R" : event.key.toUpperCase();
  const keyed = [...(dialog.open ? dialog : desk).querySelectorAll("[aria-keyshortcuts]")];
  const pressed = keyed.find((each) => each.getAttribute("aria-keyshortcuts") === key);
  if (!pressed) return;
  event.preventDefault();
  if (event.repeat) return;
  pressed.click();
  pressed.animate({ filter: ["brightness(.75)", "none"] }, 250);
});

name.value = reviewer() ?? name.value;
name.addEventListener("input", () => localStorage.setItem("reviewer", name.value.trim()));
name.addEventListener("keydown", ({ key }) => ["Enter", "Escape"].includes(key) && name.blur());

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

// Stations go on sending excerpts.
setInterval(() => shown || unsaved || document.hidden || restock().catch(() => {}), 1000 * IDLE_SECONDS);

takeCards(document.getElementById("cards").content);
show(ahead[0]);
