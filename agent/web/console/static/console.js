// Conveniences only: every page works without them.
"use strict";

const SETTLE_MS = 1500;
const TIMEOUT_MS = 30000;

// <button data-copy="ID" hidden> copies the text of that element.
const copyButtons = (root = document) => [...root.querySelectorAll("[data-copy]")];
const copySource = (button) => document.getElementById(button.dataset.copy);

function showCopyButtons(root) {
  for (const button of copyButtons(root)) button.hidden = false;
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  if (button.ariaDisabled) {
    // Or she would paste what she copied before, which may be another patient's sentence.
    button.textContent = "Not copied";
    return navigator.clipboard?.writeText("").catch(() => {});
  }
  const source = copySource(button);
  getSelection().selectAllChildren(source);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Press Ctrl+C";
  }
});

// <form data-confirm="QUESTION"> asks first. <form data-busy="TEXT"> shows that text until the
// answer comes, and is sent only once. Any answer may change a text, so it is not copied meanwhile.
document.addEventListener("submit", (event) => {
  const form = event.target;
  const { confirm: question, busy } = form.dataset;
  if (form.querySelector("[aria-disabled]") || (question && !confirm(question))) {
    return event.preventDefault();
  }
  for (const button of copyButtons()) rest(button, TIMEOUT_MS);
  if (busy) {
    const sign = Object.assign(document.createElement("span"), { className: "busy", role: "status" });
    form.appendChild(sign).textContent = busy;
    for (const button of form.querySelectorAll("button")) rest(button);
  }
});

// <input type="file" data-max-mb="N"> refuses a larger file before it is sent.
document.addEventListener("change", ({ target }) => {
  const { maxMb } = target.dataset;
  if (maxMb) target.setCustomValidity(target.files[0]?.size > maxMb * 2 ** 20 ? `The file is larger than ${maxMb} MB. Export a shorter period.` : "");
});

// Unlike `disabled`, this keeps the keyboard focus. Without a time, the button rests for good.
const restTimers = new WeakMap();

function rest(button, milliseconds) {
  button.ariaDisabled = "true";
  clearTimeout(restTimers.get(button));
  if (milliseconds) restTimers.set(button, setTimeout(() => (button.ariaDisabled = null), milliseconds));
}

// <div id="ID" data-live="SECONDS"> is kept up to date from the page's own address, until the
// server leaves the attribute out or empty. On an element without an id, it stands for <main>.
const liveParts = () => [...document.querySelectorAll("[data-live]:not([data-live=''])")];
let timer;
let isRefreshing = false;

function schedule() {
  clearTimeout(timer);
  const seconds = liveParts().map((part) => Number(part.dataset.live));
  if (seconds.length) timer = setTimeout(refresh, 1000 * Math.min(...seconds));
}

// A hidden page asks for nothing, so no result counts as shown that nobody could see.
async function refresh() {
  if (isRefreshing || document.hidden || !liveParts().length) return;
  isRefreshing = true;
  const problem = await fetchAndUpdate().catch(() => "unreachable");
  for (const note of document.querySelectorAll("[data-stale]")) note.hidden = note.dataset.stale !== problem;
  isRefreshing = false;
  schedule();
}

// Returns why the page could not be updated, if it could not.
async function fetchAndUpdate() {
  const response = await fetch(location.href, {
    headers: { "Densa-Refresh": document.body.dataset.version || "any" },
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.status === 204) return;
  if (response.status === 205) return location.reload();
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return "signed-out";
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status >= 500 || !fresh.getElementById("main")) return "unreachable";
  if (fresh.body.dataset.user !== document.body.dataset.user) return "signed-out";
  if (!document.querySelector(".busy")) update(fresh);
}

function update(fresh) {
  const focused = document.activeElement;
  const before = buttonMeanings();
  const hasEveryPart = liveParts().every((part) => fresh.getElementById(part.id));
  const parts = hasEveryPart ? liveParts() : [document.getElementById("main")];
  showCopyButtons(fresh);
  showChangeNotices(fresh);
  for (const part of [...parts, document.getElementById("footer")]) {
    const counterpart = fresh.getElementById(part.id);
    if (counterpart) morph(part, counterpart);
  }
  document.title = fresh.title;
  document.body.dataset.version = fresh.body.dataset.version;
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  // A click that was already on its way was meant for what the page showed there before.
  for (const [button, meaning] of buttonMeanings()) {
    if (before.get(button) !== meaning) rest(button, SETTLE_MS);
  }
}

// What each button would copy or decide on. One that decides may also move to where another was.
function buttonMeanings() {
  const meanings = new Map(copyButtons().map((button) => [button, copySource(button).textContent]));
  for (const { form, value } of document.querySelectorAll("[name=seen]")) {
    for (const button of form.querySelectorAll("button")) {
      meanings.set(button, `${value} ${Math.round(button.getBoundingClientRect().top)}`);
    }
  }
  return meanings;
}

// <p id="ID" data-shown-on-change="VERSION" hidden> appears, for good, once an update replaces a
// version that was not empty.
function showChangeNotices(fresh) {
  for (const notice of fresh.querySelectorAll("[data-shown-on-change]")) {
    const old = document.getElementById(notice.id);
    if (old) notice.hidden = old.hidden && ["", notice.dataset.shownOnChange].includes(old.dataset.shownOnChange);
  }
}

// Change `old` in place, so that focus, typed text, scrolling and open <details> stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (["open", "aria-disabled"].includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unmatched = new Map();
  for (const child of old.childNodes) {
    const key = identity(child);
    if (!unmatched.has(key)) unmatched.set(key, []);
    unmatched.get(key).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const match = unmatched.get(identity(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const child of [...unmatched.values()].flat()) child.remove();
  children.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

// Typed text and focus never pass to a form or a button that does something else.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const names = node.matches("button") ? ["name", "value"] : node.hasAttribute("id") ? ["id"] : ["class", "name", "href", "src"];
  return [node.nodeName, ...[...names, "action", "formaction"].map((name) => node.getAttribute(name))].join();
}

document.addEventListener("visibilitychange", refresh);
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
showCopyButtons(document);
schedule();
