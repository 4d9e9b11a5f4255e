// Written by `ccmail setup`. Runs one watcher for the open session, and passes its notices to the model.
import { spawn } from "node:child_process";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

const CCARM = "@CCARM_PATH@";

/**
 * @typedef {{ getSessionId(): string, getSessionFile(): string | undefined }} Sessions
 * @typedef {{ hasUI: boolean, sessionManager: Sessions }} Context
 * @typedef {object} Pi
 * @property {(event: string, handler: (event: { reason?: string }, context: Context) => void) => void} on
 * @property {(message: object, options: object) => void} sendMessage
 */

/** @param {Pi} pi */
export default function (pi) {
  /** @type {(() => void) | undefined} */
  let stop;

  /** @type {(context: Context, reason?: string) => void} */
  const watch = (context, reason = "") => {
    stop?.();
    // A one-shot run gets no watcher, and so no extra turn.
    if (!context.hasUI) return;
    const sessions = context.sessionManager;
    const file = sessions.getSessionFile();
    const watcher = spawn(CCARM, [sessions.getSessionId(), "--via", "pi"], {
      stdio: ["ignore", "pipe", "ignore"],
      env: { ...process.env, CCMAIL_SESSION_START: reason, CCMAIL_TRANSCRIPT: file ? resolve(file) : "" },
    });
    const lines = createInterface({ input: watcher.stdout });
    lines.on("line", (content) =>
      pi.sendMessage({ customType: "ccmail", content, display: true }, { triggerTurn: true, deliverAs: "steer" }),
    );
    const end = () => {
      lines.close();
      watcher.kill();
      if (stop === end) stop = undefined;
    };
    stop = end;
    // After a failure, the next prompt starts another. A missing binary must not crash pi.
    watcher.on("error", end).on("exit", end);
  };

  pi.on("session_shutdown", () => stop?.());
  pi.on("session_start", ({ reason }, context) => watch(context, reason));
  pi.on("before_agent_start", (_event, context) => {
    if (!stop) watch(context);
  });
}
