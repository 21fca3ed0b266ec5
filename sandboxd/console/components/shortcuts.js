import { h } from "../lib/dom.js";
import { go, here, threadUrl } from "../lib/router.js";
import { dialog } from "./dialog.js";

const focus = (selector) => () => document.querySelector(selector)?.focus();
const view = (name) => () => here().page === "threads" && go(threadUrl({ ...here(), view: name, at: null }));

const tab = (step) => () => {
  const { id, tabs, beside } = here();
  if (tabs.length) go(threadUrl({ id: tabs.at((tabs.indexOf(id) + step) % tabs.length), tabs, beside }));
};

const SHORTCUTS = {
  n: ["New thread", () => go("/console/new")],
  o: ["Overview", () => go("/console/")],
  b: ["Sandboxes", () => go("/console/sandboxes")],
  ",": ["Settings", () => go("/console/settings")],
  "/": ["Filter threads", focus("#filter")],
  t: ["Thread list; then arrows and Enter", focus("#threads")],
  m: ["Write a message", focus(".composer textarea")],
  1: ["Transcript", view("transcript")],
  2: ["Diff", view("diff")],
  3: ["Trace", view("trace")],
  "[": ["Previous tab", tab(-1)],
  "]": ["Next tab", tab(1)],
  "?": ["These shortcuts", showShortcuts],
};

export function showShortcuts() {
  const rows = Object.entries(SHORTCUTS).map(([key, [label]]) => [h("dt", label), h("dd", h("kbd", key))]);
  return dialog("Keyboard shortcuts", h("dl.shortcuts", rows, h("dt", "Leave a text field"), h("dd", h("kbd", "Esc"))));
}

export function listenForShortcuts(signal) {
  const press = (event) => {
    if (event.metaKey || event.ctrlKey || event.altKey || document.querySelector("dialog")) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
    } else if (SHORTCUTS[event.key]) {
      event.preventDefault();
      SHORTCUTS[event.key][1]();
    }
  };
  addEventListener("keydown", press, { signal });
}
