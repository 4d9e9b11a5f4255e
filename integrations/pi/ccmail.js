// Written by `ccmail setup`. Runs one watcher for the open session, and passes its notices to the model.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const CCARM = "@CCARM_PATH@";

/**
 * @typedef {{ hasUI: boolean, sessionManager: { getSessionId(): string } }} Context
 * @typedef {object} Pi
 * @property {(event: string, handler: (event: unknown, context: Context) => void) => void} on
 * @property {(message: object, options: object) => void} sendMessage
 */

/** @param {Pi} pi */
export default function (pi) {
  /** @type {() => void} */
  let stop = () => {};
  pi.on("session_shutdown", () => stop());
  pi.on("session_start", (_event, context) => {
    stop();
    // A one-shot run gets no watcher, and so no extra turn.
    if (!context.hasUI) return;
    const watcher = spawn(CCARM, [context.sessionManager.getSessionId(), "--via", "pi"], { stdio: ["ignore", "pipe", "ignore"] });
    // A missing binary must not crash pi. `ccmail doctor` reports it.
    watcher.on("error", () => {});
    const lines = createInterface({ input: watcher.stdout });
    lines.on("line", (content) =>
      pi.sendMessage({ customType: "ccmail", content, display: true }, { triggerTurn: true, deliverAs: "steer" }),
    );
    stop = () => {
      lines.close();
      watcher.kill();
    };
  });
}
