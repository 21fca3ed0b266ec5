// The server parses Markdown into [tag, attributes, ...children]; this makes elements of it.

import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";

const MAX_CHARACTERS = 100_000;
const MAX_TEXTS = 1000;

function element(node) {
  if (typeof node === "string") return node;
  const [tag, { href, start, align }, ...children] = node;
  const link = href && { href, title: href, target: "_blank", rel: "noopener noreferrer" };
  return h(tag, { ...link, start, align }, children.map(element));
}

/** Maps each text to its tree. One that is too long, or that the server could not be asked about, is left out. */
export async function parse(texts) {
  const batches = [];
  let room = 0;
  for (const text of new Set(texts)) {
    if (text.length > MAX_CHARACTERS) continue;
    if (text.length >= room || batches.at(-1).length === MAX_TEXTS) {
      batches.push([]);
      room = MAX_CHARACTERS;
    }
    batches.at(-1).push(text);
    room -= text.length;
  }
  const parsed = new Map();
  for (const batch of batches) {
    const trees = await request("POST", "/console/markdown", { texts: batch.map((text) => text.toWellFormed()) }).catch(
      () => [],
    );
    trees.forEach((tree, index) => parsed.set(batch[index], tree));
  }
  return parsed;
}

export const markdown = (tree) => h(".markdown", tree.map(element));
