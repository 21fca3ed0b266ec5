import { h } from "../lib/dom.js";
import { icon } from "./icons.js";
import { toast } from "./states.js";

/** A handler that ignores clicks while it is at work, and says why it failed. */
export function action(work) {
  return async (event) => {
    const control = event.currentTarget;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    try {
      await work(event);
    } catch (error) {
      toast(error.message);
    } finally {
      control.ariaBusy = null;
    }
  };
}

export function button(label, work, { kind, symbol, disabled } = {}) {
  const props = { type: "button", onclick: action(work), "data-kind": kind, disabled };
  return h("button.button", props, symbol && icon(symbol), label);
}

export function iconButton(symbol, label, work, disabled) {
  const props = { type: "button", title: label, "aria-label": label, onclick: action(work), disabled };
  return h("button.icon-button", props, icon(symbol));
}

/** Each choice is [value, label, disabled]. */
export function options(choices, chosen) {
  return choices.map(([value, label = value, disabled]) =>
    h("option", { value, selected: value === chosen, disabled }, label),
  );
}

export function field(label, control, hint) {
  control.ariaLabel = label;
  return h("label.field", h("span.label", label), control, hint && h("span.hint", hint));
}

export function segments(label, choices, chosen, choose) {
  const one = ([value, text]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), onclick: action(() => choose(value)) },
      text,
    );
  return h(".segments", { role: "group", "aria-label": label }, choices.map(one));
}

/** Each column is [heading, cell(item), class]. */
export function table(columns, items) {
  const head = h(
    "tr",
    columns.map(([heading, , kind]) => h("th", { class: kind, scope: "col" }, heading)),
  );
  const row = (item) =>
    h(
      "tr",
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(item))),
    );
  return h(".card.scrolls", h("table.table", h("thead", head), h("tbody", items.map(row))));
}

export function meter(share, text) {
  return h(".metered", h("span.meter", h("span", { style: { width: `${Math.min(share, 1) * 100}%` } })), text);
}

export function page(title, summary, ...content) {
  return h(".page", h(".page-body", h("header.page-head", h("h1", title), h("p", summary)), content));
}

export function section(title, summary, ...content) {
  return h("section.section", h("h2", title), summary && h("p.summary", summary), content);
}
