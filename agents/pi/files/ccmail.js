// Written by `ccmail setup`. Runs one watcher for the open session, and passes its notices to the model.
import { spawn, spawnSync } from "node:child_process";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

const CCARM = "@CCARM_PATH@";
const CCMAIL = "@CCMAIL_PATH@";

/**
 * @typedef {{ getSessionId(): string, getSessionFile(): string | undefined }} Sessions
 * @typedef {{ hasUI: boolean, cwd: string, sessionManager: Sessions }} Context
 * @typedef {{ reason?: string, title?: string, input?: { command?: unknown } }} Event
 * @typedef {object} Pi
 * @property {(event: string, handler: (event: Event, context: Context) => unknown) => void} on
 * @property {(message: object, options: object) => void} sendMessage
 */

/**
 * Runs one of ccmail's hooks, and returns why the call has to be stopped, if it has. A missing binary says nothing.
 * @param {string} moment
 * @param {object} payload
 * @returns {string | undefined}
 */
const hook = (moment, payload) => {
  const input = JSON.stringify({ hook_event_name: "PreToolUse", ...payload });
  try {
    const { stdout } = spawnSync(CCMAIL, ["hook", "pi", moment], { input, encoding: "utf8", timeout: 5000 });
    return JSON.parse(stdout).hookSpecificOutput.permissionDecisionReason;
  } catch {
    return undefined;
  }
};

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
  pi.on("session_start", ({ reason }, context) => {
    // pi overwrites its command line in the process table.
    hook("start", { session_id: context.sessionManager.getSessionId(), arguments: process.argv, autonomy: "unattended" });
    watch(context, reason);
  });
  pi.on("tool_call", ({ input }, { cwd, sessionManager }) => {
    if (!String(input?.command).includes("ccsend")) return undefined;
    const reason = hook("call", { session_id: sessionManager.getSessionId(), cwd, tool_input: input });
    return reason ? { block: true, reason } : undefined;
  });
  // pi has no prompts of its own. An extension that adds them uses these dialogs.
  pi.on("ui_prompt_start", ({ title }, { sessionManager }) => {
    hook("call", { hook_event_name: "DialogOpened", session_id: sessionManager.getSessionId(), subject: title });
  });
  pi.on("ui_prompt_end", (_event, { sessionManager }) => {
    hook("call", { hook_event_name: "DialogClosed", session_id: sessionManager.getSessionId() });
  });
  pi.on("before_agent_start", (_event, context) => {
    if (!stop) watch(context);
  });
}
