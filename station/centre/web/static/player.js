// Plays excerpts. Phones let a page start sound only on an element that a tap once started, so there is just one.
import { request } from "./requests.js";

const KEPT_SOUNDS = 40;

const audio = document.querySelector("audio");
const format = audio.canPlayType('audio/ogg; codecs="vorbis"') === "probably" ? "ogg" : "wav";
const sounds = new Map();
let latest = 0;

// Fetches an excerpt's sound ahead of its turn. The promise gives an address to play.
export function load(excerpt) {
  if (!sounds.has(excerpt)) {
    const address = request(`/api/excerpts/${excerpt}/sound.${format}`, { patience: 30000 })
      .then((response) => response.blob())
      .then(URL.createObjectURL);
    address.catch(() => sounds.delete(excerpt));
    sounds.set(excerpt, address);
  }
  if (sounds.size > KEPT_SOUNDS) {
    const [[oldest, address]] = sounds;
    sounds.delete(oldest);
    address.then(URL.revokeObjectURL, () => {});
  }
  return sounds.get(excerpt);
}

// Gives "playing", "blocked" if the browser wants a tap or a key first, "failed", or null if overtaken by another.
export async function play(excerpt, from) {
  stop();
  const number = latest;
  try {
    const address = await load(excerpt);
    if (number !== latest) return null;
    if (audio.src === address && audio.readyState) audio.currentTime = from;
    else Object.assign(audio, { src: address, onloadedmetadata: () => (audio.currentTime = from) });
    await audio.play();
    return "playing";
  } catch (error) {
    if (number !== latest) return null;
    return { NotAllowedError: "blocked", AbortError: "playing" }[error.name] ?? "failed";
  }
}

export function stop() {
  latest++;
  audio.pause();
}

// Calls back with the seconds played, on every frame while there is sound.
export function onProgress(callback) {
  const report = () => {
    callback(audio.currentTime);
    if (!audio.paused) requestAnimationFrame(report);
  };
  audio.addEventListener("playing", report);
}
