const PATHS = {
  archive: "M2 3h12v3H2zM3 6v7h10V6M6.5 9h3",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  box: "M8 1.8l5.5 3v6.4L8 14.2l-5.5-3V4.8zM2.5 4.8L8 8l5.5-3.2M8 8v6",
  branch: "M4 2v7a2.5 2.5 0 0 0 2.5 2.5H13M10.5 9l2.5 2.5-2.5 2.5",
  chart: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  chat: "M2 3h12v8H7.5L4.5 13.5V11H2z",
  check: "M3 8.5l3.2 3L13 4.5",
  chevron: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  down: "M8 3v10M4 9l4 4 4-4",
  external: "M9 3h4v4M13 3L7.5 8.5M11 10v3H3V5h3",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  halt: "M5.5 2h5L14 5.5v5L10.5 14h-5L2 10.5v-5zM8 5v3.5M8 11v.1",
  keyboard: "M1.5 4h13v8h-13zM4 6.7h.1M6.7 6.7h.1M9.3 6.7h.1M12 6.7h.1M5 9.5h6",
  leave: "M6.5 2.5H3v11h3.5M7 8h7M11.5 5.5L14 8l-2.5 2.5",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  plus: "M8 3v10M3 8h10",
  refresh: "M13 8a5 5 0 1 1-1.5-3.6L13 6M13 2.5V6H9.5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.3 10.3L14 14",
  sliders: "M2 5h6M11 5h3M2 11h3M8 11h6M8 3.5h3v3H8zM5 9.5h3v3H5z",
  stop: "M4 4h8v8H4z",
  theme: "M13.5 9.5A6 6 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  up: "M8 13V3M4 7l4-4 4 4",
};

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = make("svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `icon-${name}`);
  svg.appendChild(make("path")).setAttribute("d", PATHS[name]);
  return svg;
}
