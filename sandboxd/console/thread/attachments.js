// The files of a message, and the images that tools return.

import { button } from "../components/controls.js";
import { download, path } from "../lib/api.js";
import { h } from "../lib/dom.js";

const LARGEST_SIDE = 1600;

/** Drawn from its pixels, so that the page never holds a URL with a file's own type. */
function picture(file, url) {
  const canvas = h("canvas.picture", { role: "img", "aria-label": file.name, width: 0, height: 0 });
  download(url)
    .then(createImageBitmap)
    .then((image) => {
      const scale = Math.min(1, LARGEST_SIDE / Math.max(image.width, image.height));
      Object.assign(canvas, { width: Math.ceil(image.width * scale), height: Math.ceil(image.height * scale) });
      canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
      image.close();
    })
    .catch(() => canvas.remove()); // Its button still saves it, or says why it cannot.
  return canvas;
}

async function save(file, url) {
  const href = URL.createObjectURL(new Blob([await download(url)], { type: "application/octet-stream" }));
  h("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function attachment(file, thread) {
  const url = path`/threads/${thread.id}/attachments/${file.id}`;
  return h(
    ".attachment",
    file.media_type.startsWith("image/") && picture(file, url),
    button(file.name, () => save(file, url), { symbol: "down" }),
  );
}
