// Pi's own shell tool, except that it stops waiting for its command at SIGURG. The command then writes to a file.

import { appendFileSync, readFileSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { pathToFileURL } from "node:url";

// Only Pi's compiler knows Pi's package by name, and loading it delays the start. So try the file beside Pi's program.
// If Node cannot load this module, Pi compiles it and runs it again.
const { createBashToolDefinition, createLocalBashOperations } = await import(
  new URL("index.js", pathToFileURL(realpathSync(process.argv[1]))).href
).catch(() => import("@earendil-works/pi-coding-agent"));

let local;

function exec(command, cwd, { onData, signal, ...options }) {
  return new Promise((resolve, reject) => {
    const own = new AbortController();
    const abort = () => own.abort();
    let log;

    function write(data) {
      try {
        log ? appendFileSync(log, data) : onData(data);
      } catch {} // A full disk must not end Pi.
    }

    function letGo() {
      process.off("SIGURG", detach);
      signal?.removeEventListener("abort", abort);
    }

    function detach() {
      letGo();
      const path = `${tmpdir()}/command-${crypto.randomUUID().slice(0, 8)}.log`;
      write(Buffer.from(`\n${process.env.SANDBOXD_DETACHED_NOTE} ${path}\n`));
      log = path;
      write("");
      resolve({ exitCode: 0 });
    }

    function ended(status) {
      letGo();
      if (log) write(`\n[exit status ${status}]\n`);
    }

    process.on("SIGURG", detach);
    signal?.aborted ? abort() : signal?.addEventListener("abort", abort);
    local.exec(command, cwd, { ...options, onData: write, signal: own.signal }).then(
      (result) => (ended(result.exitCode), resolve(result)),
      (error) => (ended(error.message), reject(error)),
    );
  });
}

// This runs again for each session, whose settings may have the repository's shell and prefix.
export default (pi) => {
  const settings = JSON.parse(readFileSync(`${process.env.PI_CODING_AGENT_DIR}/settings.json`, "utf8"));
  local = createLocalBashOperations({ shellPath: settings.shellPath });
  const options = { operations: { exec }, commandPrefix: settings.shellCommandPrefix };
  pi.registerTool(createBashToolDefinition(process.cwd(), options));
};
