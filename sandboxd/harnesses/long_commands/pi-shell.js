// Pi's own shell tool, except that it stops waiting for its command at SIGURG. The command then writes to a file.

import { appendFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { createBashToolDefinition, createLocalBashOperations } from "@earendil-works/pi-coding-agent";

const local = createLocalBashOperations();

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

export default (pi) => pi.registerTool(createBashToolDefinition(process.cwd(), { operations: { exec } }));
