import { signOut } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { here, onNavigate } from "../lib/router.js";
import { mayWork, session } from "../lib/state.js";
import { iconButton } from "./controls.js";
import { icon } from "./icons.js";
import { showShortcuts } from "./shortcuts.js";
import { switchTheme } from "./theme.js";
import { threadTree } from "./thread-tree.js";

const PAGES = [
  ["", "chart", "Overview"],
  ["sandboxes", "box", "Sandboxes"],
  ["settings", "sliders", "Settings"],
];

export const brand = () =>
  h("a.brand", { href: "/console/" }, h("img", { src: "/console/static/icon.svg", alt: "" }), "sandboxd");

export function sidebar(signal) {
  const { user, role } = session.me;
  const links = PAGES.map(([page, symbol, label]) => h("a", { href: `/console/${page}` }, icon(symbol), label));
  const element = h(
    "aside.sidebar",
    h(
      "header",
      iconButton("menu", "Menu", () => element.classList.toggle("unfolded")),
      brand(),
      mayWork() && h("a.button", { href: "/console/new", "aria-label": "New thread" }, icon("plus"), "New"),
    ),
    h("nav.pages", { "aria-label": "Pages" }, links),
    threadTree(signal),
    h(
      "footer",
      h("span.avatar", user.charAt(0)),
      h("span.who", h("b.clip", user), h("span", role === "admin" ? "administrator" : role)),
      iconButton("keyboard", "Keyboard shortcuts", showShortcuts),
      iconButton("theme", "Switch theme", switchTheme),
      iconButton("leave", "Sign out", signOut),
    ),
  );
  const mark = () => {
    links.forEach((link, index) => (link.ariaCurrent = PAGES[index][0] === here().page ? "page" : null));
    element.classList.remove("unfolded");
  };
  onNavigate(signal, mark);
  mark();
  return element;
}
