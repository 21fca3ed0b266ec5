import { h } from "../lib/dom.js";

/** Resolves to whether the `confirm` button was pressed. The focus starts on the harmless button. */
export function dialog(title, content, confirm) {
  const close = (answer) => () => box.close(answer);
  const box = h(
    "dialog.dialog",
    { "aria-label": title },
    h("h2", title),
    h(".dialog-body", content),
    h(
      "footer",
      h("button.button", { autofocus: true, onclick: close("") }, confirm ? "Cancel" : "Close"),
      confirm && h("button.button", { "data-kind": "danger", onclick: close("yes") }, confirm),
    ),
  );
  document.body.append(box);
  box.showModal();
  return new Promise((resolve) => {
    box.addEventListener("close", () => {
      box.remove();
      resolve(box.returnValue === "yes");
    });
  });
}
