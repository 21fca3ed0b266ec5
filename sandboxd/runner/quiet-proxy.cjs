// Node 22 warns at every start that its proxy support is experimental. `--disable-warning` would keep older
// versions from starting at all, and NODE_NO_WARNINGS would hide a project's own warnings.
for (const print of process.listeners("warning")) {
  process.off("warning", print);
  process.on("warning", (warning) => warning.code === "UNDICI-EHPA" || print(warning));
}
