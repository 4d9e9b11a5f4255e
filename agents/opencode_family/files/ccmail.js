// Written by `ccmail setup`. Runs one watcher per session, and passes its notices to the model.
import { spawn, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const CCARM = "@CCARM_PATH@";
const CCMAIL = "@CCMAIL_PATH@";
const CHOICES = "@CHOICES@";
const AGENT = "@AGENT@";
const ID_VARIABLE = "@ID_VARIABLE@";
// Variables can move the database, and a sender in another terminal may not have them.
const DATABASE = resolve(
  process.env.XDG_DATA_HOME || join(homedir(), ".local/share"),
  AGENT,
  process.env["@DATABASE_VARIABLE@"] || `${AGENT}.db`,
);

const EDITING_TOOLS = ["edit", "write", "multiedit", "patch", "apply_patch"];
const ASK_FIRST =
  "ccmail: nothing was edited. Mail started this turn, and your user may have switched to a read-only agent since their " +
  "last prompt. Ask them first, with the question tool or in your reply. They can lift this for good with: " +
  `ccmail setup ${AGENT} --accept-in-bypass`;

/**
 * @typedef {{ agent?: string, model?: { variant?: string }, variant?: string }} Turn
 * @typedef {{ permission: string, pattern: string, action: string }} Rule
 * @typedef {{ parentID?: string, revert?: object, permission?: Rule[] }} Session
 * @typedef {{ id: string, requestID?: string, sessionID: string, permission?: string, patterns?: string[] }} Request
 * @typedef {object} Client
 * @property {{ get(request: object): Promise<{ data?: Session }>, promptAsync(request: object): Promise<unknown> }} session
 * @property {{ agents(): Promise<{ data?: { name: string, permission: Rule[] }[] }> }} app
 * @typedef {object} State
 * @property {Turn} turn The user's last one.
 * @property {string} [reported] What ccmail was last told of the session's powers.
 * @property {boolean} [isBusy]
 * @property {boolean} [isMailTurn] Whether mail started the turn, and the user has not been heard since.
 * @property {() => void} [stop] Ends its watcher.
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
    const { stdout } = spawnSync(CCMAIL, ["hook", AGENT, moment], { input, encoding: "utf8", timeout: 5000 });
    return JSON.parse(stdout).hookSpecificOutput.permissionDecisionReason;
  } catch {
    return undefined;
  }
};

const hasAccepted = () => {
  try {
    return JSON.parse(readFileSync(CHOICES, "utf8")).accept_in_bypass === true;
  } catch {
    return false;
  }
};

/** @param {{ client: Client, directory: string }} input */
export const Ccmail = async ({ client, directory }) => {
  /** @type {Map<string, State>} */
  const sessions = new Map();

  /** @param {string} id */
  const describe = async (id) => (await client.session.get({ path: { id } })).data;

  /**
   * A subagent has no address of its own, so it acts as the session that started it.
   * @param {string} id
   * @returns {Promise<string>}
   */
  const root = async (id) => {
    const parent = sessions.has(id) ? undefined : (await describe(id))?.parentID;
    return parent ? root(parent) : id;
  };

  /** @type {(id: string, state: State) => Promise<void>} */
  const reportPowers = async (id, state) => {
    const agent = (await client.app.agents()).data?.find(({ name }) => name === state.turn.agent);
    const rules = [...(agent?.permission ?? []), ...((await describe(id))?.permission ?? [])];
    const last = rules.filter(({ permission, pattern }) => ["*", "bash"].includes(permission) && pattern === "*").pop();
    const autonomy = last && last.action !== "allow" ? "confined" : "unattended";
    const report = { session_id: id, arguments: ["--agent", state.turn.agent], autonomy };
    if (state.reported !== JSON.stringify(report)) hook("start", report);
    state.reported = JSON.stringify(report);
  };

  /** @type {(id: string, state: State, text: string) => Promise<void>} */
  const announce = async (id, state, text) => {
    // The watcher waits while turns are undone, since a prompt deletes them. This covers an undo that it just missed.
    if ((await describe(id))?.revert) return;
    if (!state.isBusy) state.isMailTurn = true;
    // Without the last turn's choices, a notice would switch the session back to the defaults.
    const body = { ...state.turn, parts: [{ type: "text", text, metadata: { via: "ccmail" } }] };
    await client.session.promptAsync({ path: { id }, body });
  };

  /** @type {Map<string, { session: string, subject: string }>} The open requests for consent. */
  const dialogs = new Map();

  /** @type {(type: string, request: Request) => Promise<void>} */
  const reportDialogs = async (type, { id, requestID, sessionID, permission, patterns }) => {
    const session = await root(sessionID);
    if (type === "permission.asked") dialogs.set(id, { session, subject: [permission, ...(patterns ?? [])].join(" ") });
    const ended = [...dialogs].filter(([key, open]) => key === requestID || (type === "session.idle" && open.session === sessionID));
    for (const [key] of ended) dialogs.delete(key);
    if (type === "session.idle" && ended.length === 0) return;
    const subject = [...dialogs.values()].find((open) => open.session === session)?.subject;
    hook("call", { hook_event_name: subject ? "DialogOpened" : "DialogClosed", session_id: session, subject });
  };
  // Finding a subagent's session takes a request, and the reports must keep their order.
  let reporting = Promise.resolve();

  /** @type {(id: string, state: State) => void} */
  const watch = (id, state) => {
    const watcher = spawn(CCARM, [id, "--via", AGENT], {
      stdio: ["ignore", "pipe", "ignore"],
      env: { ...process.env, CCMAIL_TRANSCRIPT: DATABASE },
    });
    state.stop = () => void watcher.kill();
    // After a failure, the next prompt starts another.
    watcher.on("error", () => delete state.stop).on("exit", () => delete state.stop);
    createInterface({ input: watcher.stdout }).on("line", (text) => announce(id, state, text).catch(() => {}));
  };

  return {
    /** @type {(input: { sessionID: string } & Turn, output: { message: Turn, parts: { metadata?: { via?: string } }[] }) => Promise<void>} */
    "chat.message": async ({ sessionID, variant }, { message: { agent, model }, parts }) => {
      if (parts.some((part) => part.metadata?.via === "ccmail") || (await root(sessionID)) !== sessionID) return;
      const state = sessions.get(sessionID) ?? { turn: {} };
      sessions.set(sessionID, state);
      state.turn = { agent, model, variant: model?.variant ?? variant };
      state.isMailTurn = false;
      // Whatever goes wrong here must not fail the user's prompt.
      try {
        await reportPowers(sessionID, state);
      } catch {
        hook("start", { session_id: sessionID, arguments: [], autonomy: "unknown" });
      }
      try {
        // A one-shot run gets no watcher, and so no extra turn.
        if (!state.stop && process.argv[2] !== "run") watch(sessionID, state);
      } catch {
        delete state.stop;
      }
    },
    /** @type {(input: { tool: string, sessionID: string }, output: { args?: { command?: unknown } }) => Promise<void>} */
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      // A plugin cannot read the agent that Tab has selected.
      if (EDITING_TOOLS.includes(tool) && sessions.get(await root(sessionID))?.isMailTurn && !hasAccepted()) {
        throw new Error(ASK_FIRST);
      }
      if (tool !== "bash" || !String(args?.command).includes("ccsend")) return;
      const reason = hook("call", { session_id: sessionID, cwd: directory, tool_input: args });
      if (reason) throw new Error(reason);
    },
    /** @type {(input: { tool: string, sessionID: string }) => Promise<void>} */
    "tool.execute.after": async ({ tool, sessionID }) => {
      const state = sessions.get(sessionID);
      if (state && tool === "question") state.isMailTurn = false;
    },
    /** @type {(input: { sessionID?: string }, output: { env: Record<string, string> }) => Promise<void>} */
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env[ID_VARIABLE] = await root(sessionID);
    },
    /** @type {(input: { event: { type: string, properties: Request & { status: { type: string }, info: { id: string } } } }) => Promise<void>} */
    event: async ({ event: { type, properties } }) => {
      if (type === "session.deleted") sessions.get(properties.info.id)?.stop?.();
      if (["permission.asked", "permission.replied", "session.idle"].includes(type)) {
        reporting = reporting.then(() => reportDialogs(type, properties)).catch(() => {});
      }
      const state = type === "session.status" && sessions.get(properties.sessionID);
      if (state) state.isBusy = properties.status.type !== "idle";
    },
  };
};
