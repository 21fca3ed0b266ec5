// Elements are only ever built here, from tags and text. Nothing in the console parses HTML.

/** h("a.button.primary", {href, onclick}, ...children). Strings become text; null and false are left out. */
export function h(spec, props, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  if (props?.constructor !== Object) children.unshift(props);
  else {
    for (const [name, value] of Object.entries(props)) {
      if (value == null || value === false) continue;
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
      else element.setAttribute(name, value === true ? "" : value);
    }
  }
  for (const child of present(children)) element.append(child);
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

const drawn = new WeakMap();

/** Redraw only when `facts` differ from last time. A link or button that had the focus passes it to its like. */
export function refill(element, facts, draw) {
  const version = JSON.stringify(facts);
  if (drawn.get(element) === version) return;
  const focused = element.contains(document.activeElement) && document.activeElement;
  fill(element, draw());
  drawn.set(element, version);
  const alike = focused ? [...element.querySelectorAll("a, button")].filter((one) => one.isEqualNode(focused)) : [];
  if (alike.length === 1) alike[0].focus({ preventScroll: true });
}

/** Make these the parent's children, without touching those that already are. */
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const element of elements) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A controller that also aborts when `signal` does. */
export function within(signal) {
  const life = new AbortController();
  if (signal.aborted) life.abort();
  signal.addEventListener("abort", () => life.abort(), { signal: life.signal });
  return life;
}

/** Run `work` now, and again `ms` after each run, while the page is being looked at. */
export async function repeat(signal, ms, work) {
  while (!signal.aborted) {
    await work();
    await sleep(ms);
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
    }
  }
}
