// A list of rows of one height. Only those in view, and a few more, are in the document.

import { arrange, h } from "../lib/dom.js";

const SPARE_ROWS = 12;

export class Rows {
  items = [];
  #drawn = new Map();

  /** A row is drawn again only when `key(item, index)` changes. `onKey` gets the keys that do not move the cursor. */
  constructor(signal, { height, key, draw, onKey, ...props }) {
    Object.assign(this, { height, key, draw, onKey, cursor: -1, name: `rows-${Math.random().toString(36).slice(2)}` });
    this.body = h(".rows-body", { style: { "--row": `${height}px` } });
    this.element = h(".rows", { tabindex: 0, ...props, onscroll: () => this.#paint() }, this.body);
    if (onKey) this.element.addEventListener("keydown", (event) => this.#press(event));
    const observer = new ResizeObserver(() => this.#paint());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  show(items) {
    this.items = items;
    this.body.style.height = `${items.length * this.height}px`;
    this.#paint();
  }

  moveTo(index) {
    this.cursor = Math.max(0, Math.min(index, this.items.length - 1));
    const { scrollTop, clientHeight } = this.element;
    const top = this.cursor * this.height;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + this.height - clientHeight));
    this.#paint();
  }

  #press(event) {
    if (event.metaKey || event.ctrlKey || event.altKey) return;
    const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: 15, PageUp: -15, End: Infinity, Home: -Infinity }[
      event.key
    ];
    if (step) this.moveTo(this.cursor + step);
    else if (!this.items[this.cursor] || !this.onKey(event.key, this.items[this.cursor])) return;
    event.preventDefault();
  }

  #paint() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / this.height) - SPARE_ROWS);
    const end = Math.min(this.items.length, Math.ceil((scrollTop + clientHeight) / this.height) + SPARE_ROWS);
    const drawn = new Map();
    for (let index = first; index < end; index++) {
      const key = this.key(this.items[index], index);
      const row = this.#drawn.get(key) ?? this.draw(this.items[index]);
      row.id = `${this.name}-${index}`;
      row.style.top = `${index * this.height}px`;
      row.classList.toggle("cursor", index === this.cursor);
      drawn.set(key, row);
    }
    this.#drawn = drawn;
    arrange(this.body, [...drawn.values()]);
    if (this.cursor >= 0) this.element.setAttribute("aria-activedescendant", `${this.name}-${this.cursor}`);
  }
}
