// What changed in a thread's workspace.

import { iconButton, options, segments } from "../components/controls.js";
import { icon } from "../components/icons.js";
import { Rows } from "../components/rows.js";
import { empty, failure, loading } from "../components/states.js";
import { get, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { threads } from "../lib/state.js";
import { alsoPublished, pullRequestButton } from "./publishing.js";

const ROW_PX = 22;
const SHOWN_CHARACTERS = 2000;
const PARTS = [
  ["changes", "Changes"],
  ["carried", "Carried"],
  ["commits", "Commits"],
];
const KINDS = { "+": "added", "-": "removed", " ": "same" };

/** The rows of git's unified diff. Only inside a hunk does a line that starts with + or - change anything. */
function parse(text) {
  const rows = [];
  let file, old, now;
  for (const line of text.split("\n")) {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (line.startsWith("commit ")) old = now = undefined;
    if (line.startsWith("diff --git ")) {
      const name = line.match(/^diff --git a\/(.*) b\/\1$/)?.[1] ?? line.slice("diff --git ".length);
      rows.push((file = { kind: "file", text: name, added: 0, removed: 0, index: rows.length }));
      old = now = undefined;
    } else if (hunk) {
      [old, now] = [Number(hunk[1]), Number(hunk[2])];
      rows.push({ kind: "hunk", text: line });
    } else if (file && old !== undefined && KINDS[line[0]]) {
      const kind = KINDS[line[0]];
      if (kind !== "same") file[kind]++;
      rows.push({ kind, text: line, old: kind !== "added" && old++, now: kind !== "removed" && now++ });
    } else if (line && !/^(index|---|\+\+\+) /.test(line)) rows.push({ kind: "hunk", text: line });
  }
  return rows;
}

const tally = ({ added, removed }) => [h("span.good", `+${added}`), h("span.bad", `−${removed}`)];

function row(line) {
  if (line.kind === "file")
    return h(".diff-row", { "data-kind": "file" }, icon("file"), h("b", line.text), tally(line));
  const text = line.text.length > SHOWN_CHARACTERS ? `${line.text.slice(0, SHOWN_CHARACTERS)} … (cut)` : line.text;
  return h(
    ".diff-row",
    { "data-kind": line.kind },
    h("span.line", line.old),
    h("span.line", line.now),
    h("span.text", text),
  );
}

export function diff(signal, id) {
  const element = h(".diff");

  let part = "changes";

  function draw(answer) {
    const { text, truncated: isCut, carried, superseded } = answer;
    const choose = (chosen) => ((part = chosen), load());
    const parts = (carried || superseded.length > 0) && segments("Part", PARTS, part, choose);
    const apart = parts && h(".diff-apart", alsoPublished(answer), parts);
    const lines = parse(text);
    const files = lines.filter((line) => line.kind === "file");
    const refresh = iconButton("refresh", "Refresh", load);
    if (!files.length)
      return fill(element, apart, empty("file", "No changes", "The workspace is as it was checked out.", refresh));
    const rows = new Rows(signal, {
      height: ROW_PX,
      key: (_, index) => index,
      draw: row,
      role: "region",
      "aria-label": "Diff",
    });
    const sum = (name) => files.reduce((total, file) => total + file[name], 0);
    const onchange = ({ target }) => (rows.element.scrollTop = target.value * ROW_PX);
    const picker = h(
      "select",
      { "aria-label": "Go to file", onchange },
      options(files.map((file) => [file.index, file.text])),
    );
    const cut = isCut && h("span.tag", { title: "sandboxd thread pull brings all of it" }, "cut short");
    const totals = h(
      ".inline.grow",
      h("b", plural(files.length, "file")),
      tally({ added: sum("added"), removed: sum("removed") }),
      cut,
    );
    const propose = threads.get(id).project && pullRequestButton(id);
    fill(element, h(".toolbar", totals, picker, propose, refresh), apart, rows.element);
    rows.show(lines);
  }

  async function load() {
    fill(element, loading());
    try {
      draw(await get(path`/threads/${id}/diff`, { part }));
    } catch (error) {
      fill(element, failure(error, load));
    }
  }

  load();
  return element;
}
