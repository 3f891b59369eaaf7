// The sound check on a station's page: the levels and scores that the station sends twice a second.
import { element } from "./elements.js";
import { json } from "./requests.js";

const PATIENCE_SECONDS = 12;
const FLOOR_DB = -90;

const panel = document.getElementById("sound-check");
const path = `/api/stations/${encodeURIComponent(panel.dataset.station)}/sound-check`;
const [button, status, meters] = ["button", "[role=status]", ".meters"].map((part) => panel.querySelector(part));
const rows = new Map();
let running = false;
let heardAt;
let timer;

function say(text) {
  if (status.textContent !== text) status.textContent = text;
}

// A clap is over before the eye comes back to the screen, so each row also keeps its highest value.
function setMeter(name, share, text, format, highest) {
  if (!rows.has(name)) {
    const row = { meter: element("meter"), now: element("span"), most: element("small"), highest: -Infinity };
    meters.append(element("label", "", element("span", "", name), row.meter, row.now, row.most));
    rows.set(name, row);
  }
  const row = rows.get(name);
  row.highest = Math.max(row.highest, highest);
  row.meter.value = share;
  row.now.textContent = text;
  row.most.textContent = `highest ${format(row.highest)}`;
}

function showLevels({ microphone, level_db, peak_db, clipping, scores, problem, seconds_left }) {
  const [decibels, score] = [(level) => `${Math.round(level)} dB`, (value) => value.toFixed(2)];
  if (level_db !== null) setMeter("Level", 1 - level_db / FLOOR_DB, decibels(level_db), decibels, peak_db ?? level_db);
  for (const [label, value] of Object.entries(scores)) setMeter(label, value, score(value), score, value);
  for (const [label, row] of rows) {
    if (label !== "Level" && !(label in scores)) [row.meter.value, row.now.textContent] = [0, ""];
  }
  button.textContent = `Stop (${Math.ceil(seconds_left)} s left)`;
  if (problem) say(problem);
  else if (level_db === null) say(`No sound yet: the microphone is ${microphone}.`);
  else say(clipping ? "Too loud: the sound is clipping." : "Listening. Clap, or play a call.");
}

function end(text) {
  running = false;
  clearTimeout(timer);
  button.textContent = "Start a sound check";
  say(text);
}

async function follow(answered) {
  const levels = await json(path).catch(() => null);
  if (!running) return;
  // Levels with no time left, before any others, are the end of an earlier check.
  if (levels?.seconds_left === 0 && answered) return end("The sound check is over.");
  if (levels?.seconds_left) {
    heardAt = Date.now();
    showLevels(levels);
  } else if (Date.now() - heardAt > 1000 * PATIENCE_SECONDS) {
    return end("The station does not answer. It may be offline, or run a release without the sound check.");
  }
  timer = setTimeout(follow, 250, answered || levels?.seconds_left > 0);
}

button.addEventListener("click", async ({ detail }) => {
  if (detail > 1) return;
  const starting = !running;
  try {
    await json(path, { method: "PUT", body: starting ? {} : { seconds: 0 } });
  } catch (error) {
    return end(error.message);
  }
  if (!starting) return end("The sound check is over.");
  [running, heardAt, button.textContent] = [true, Date.now(), "Stop"];
  rows.clear();
  meters.replaceChildren();
  say("Asking the station…");
  clearTimeout(timer);
  follow(false);
});
