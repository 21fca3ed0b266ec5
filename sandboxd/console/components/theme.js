// The system's theme, until the user picks the other one.

const KEY = "sandboxd.theme";
const root = document.documentElement;

export function applyTheme() {
  root.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (root.style.colorScheme && root.style.colorScheme !== system) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, system === "dark" ? "light" : "dark");
  applyTheme();
}
