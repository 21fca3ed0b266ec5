// Signs in, and then shows the view that the URL names.

import { sidebar } from "./components/sidebar.js";
import { listenForShortcuts } from "./components/shortcuts.js";
import { empty, failure } from "./components/states.js";
import { applyTheme } from "./components/theme.js";
import { get, sessionKey, signIn } from "./lib/api.js";
import { fill, h, within } from "./lib/dom.js";
import { stayConnected } from "./lib/feeds.js";
import { here, onNavigate } from "./lib/router.js";
import { session } from "./lib/state.js";
import { workspace } from "./thread/workspace.js";
import { newThread } from "./views/new-thread.js";
import { overview } from "./views/overview.js";
import { sandboxes } from "./views/sandboxes.js";
import { settings } from "./views/settings.js";
import { explain, signInPage } from "./views/sign-in.js";

const VIEWS = new Map([
  ["", ["Overview", overview]],
  ["new", ["New thread", newThread]],
  ["threads", ["Thread", workspace]],
  ["sandboxes", ["Sandboxes", sandboxes]],
  ["settings", ["Settings", settings]],
]);

const nowhere = () =>
  empty(
    "search",
    "Not found",
    "The console has no such page.",
    h("a.button", { href: "/console/" }, "Go to the overview"),
  );

function showConsole(signal) {
  const main = h("main");
  const offline = h(".offline", { role: "status", hidden: true }, h(".spinner"), "Reconnecting. Nothing is lost.");
  let shown, life;
  const route = () => {
    const { page, id } = here();
    const view = page === "threads" && !id ? undefined : VIEWS.get(page);
    if (life && view === shown) return;
    life?.abort();
    [shown, life] = [view, within(signal)];
    const [title, draw] = view ?? ["Not found", nowhere];
    document.title = `${title} · sandboxd`;
    fill(main, draw(life.signal));
    main.querySelector("[autofocus]")?.focus();
  };
  stayConnected((connected) => (offline.hidden = connected));
  fill(document.body, h(".shell", sidebar(signal), main), offline);
  onNavigate(signal, route);
  listenForShortcuts(signal);
  route();
}

async function start() {
  const given = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname + location.search);
  let refusal = given.has("error") && explain(given.get("error"));
  if (given.has("ticket")) await signIn({ ticket: given.get("ticket") }).catch((error) => (refusal = error.message));
  if (!sessionKey()) return fill(document.body, signInPage(refusal));

  const life = new AbortController();
  addEventListener("signedout", () => {
    if (life.signal.aborted) return;
    life.abort();
    fill(document.body, signInPage(refusal || "Your session has ended. Sign in again to go on."));
  });
  try {
    [session.me, session.settings] = await Promise.all([get("/me"), get("/settings")]);
  } catch (error) {
    return (
      life.signal.aborted ||
      fill(
        document.body,
        failure(error, () => location.reload()),
      )
    );
  }
  showConsole(life.signal);
}

// A sign-in link that is opened in a tab of the console changes only the fragment.
addEventListener("hashchange", () => location.hash && location.reload());
applyTheme();
start();
