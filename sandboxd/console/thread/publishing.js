// What a pull request would publish beside a thread's own changes, and the action that opens it.

import { button } from "../components/controls.js";
import { dialog } from "../components/dialog.js";
import { callout } from "../components/states.js";
import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";

const NAMED = 50;

function list(heading, items) {
  if (!items?.length) return null;
  const more = items.length > NAMED ? ` and ${items.length - NAMED} more` : "";
  return h("p", h("b", `${heading}: `), items.slice(0, NAMED).join(", ") + more);
}

/** Nothing, if the thread's changes are all that there is. */
export function alsoPublished({ carried, superseded }) {
  if (!carried && !superseded.length) return null;
  const commits = carried?.commits.map(({ id, subject }) => `${id.slice(0, 12)} ${subject}`);
  const files = carried?.files.map((file) => file.path);
  return callout(
    "warn",
    h("p", "A pull request would also publish these."),
    list("Carried commits", commits),
    list("Carried files", files),
    list("Uncommitted when carried", carried?.uncommitted),
    list("Earlier versions in commits", superseded),
  );
}

async function open(id) {
  const diff = await get(path`/threads/${id}/diff`, { stat: true });
  const include = diff.carried?.uncommitted.length > 0 && h("input", { type: "checkbox" });
  const content = [
    list(
      "The thread's changes",
      diff.files.map((file) => file.path),
    ),
    alsoPublished(diff),
    include && h("label.inline", include, "Publish the files that were uncommitted when carried"),
  ];
  if (!(await dialog("Open a pull request", content, "Publish"))) return;
  const carried = include ? (include.checked ? "include" : "omit") : null;
  const { url, number, created } = await post(path`/threads/${id}/pr`, { carried, expect: diff.version });
  const link = /^https?:/.test(url) ? h("a", { href: url, target: "_blank", rel: "noreferrer" }, url) : url;
  dialog(`Pull request #${number} is ${created ? "open" : "updated"}`, link);
}

export const pullRequestButton = (id) => button("Pull request", () => open(id));
