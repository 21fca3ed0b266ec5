// Plain text of any length. A long one shows its start and its end, and the middle when asked.

import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { button } from "./controls.js";

const [END_CHARACTERS, END_LINES] = [10_000, 300];
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

function spans(parts, from, to) {
  let offset = 0;
  return parts.map(({ stream, text }) => {
    const shown = text.slice(Math.max(from - offset, 0), Math.max(to - offset, 0));
    offset += text.length;
    return shown && h("span", { class: stream === "stderr" && "stderr" }, shown.replace(ESCAPES, ""));
  });
}

/** Each part is {text, stream}. */
export function clipped(spec, parts) {
  const whole = parts.map((part) => part.text).join("");
  const head = whole.slice(0, END_CHARACTERS).split("\n", END_LINES).join("\n").length;
  const tail = whole.length - whole.slice(-END_CHARACTERS).split("\n").slice(-END_LINES).join("\n").length;
  if (tail <= head) return h(spec, spans(parts, 0, Infinity));
  const more = button(`Show ${count(tail - head)} more characters`, () => fill(element, spans(parts, 0, Infinity)));
  const element = h(spec, spans(parts, 0, head), h(".omission", more), spans(parts, tail, Infinity));
  return element;
}
