// Written by `ccmail setup`. Runs one watcher per session, and passes its notices to the model.
import { spawn } from "node:child_process";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const CCARM = "@CCARM_PATH@";
const AGENT = "@AGENT@";
const ID_VARIABLE = "@ID_VARIABLE@";
// Variables can move the database, and a sender in another terminal may not have them.
const DATABASE = resolve(
  process.env.XDG_DATA_HOME || join(homedir(), ".local/share"),
  AGENT,
  process.env["@DATABASE_VARIABLE@"] || `${AGENT}.db`,
);

/**
 * @typedef {{ agent?: string, model?: object }} Turn
 * @typedef {object} Sessions
 * @property {(request: object) => Promise<{ data?: { parentID?: string } }>} get
 * @property {(request: object) => Promise<unknown>} promptAsync
 */

/** @param {{ client: { session: Sessions } }} input */
export const Ccmail = async ({ client }) => {
  /** @type {Map<string, { turn: Turn, stop: () => void }>} */
  const watched = new Map();

  /**
   * A subagent has no address of its own, so it acts as the session that started it.
   * @param {string} id
   * @returns {Promise<string>}
   */
  const root = async (id) => {
    const parent = watched.has(id) ? undefined : (await client.session.get({ path: { id } })).data?.parentID;
    return parent ? root(parent) : id;
  };

  /** @param {string} id */
  const watch = (id) => {
    const watcher = spawn(CCARM, [id, "--via", AGENT], {
      stdio: ["ignore", "pipe", "ignore"],
      env: { ...process.env, CCMAIL_TRANSCRIPT: DATABASE },
    });
    // After a failure, the next prompt starts another.
    watcher.on("error", () => watched.delete(id)).on("exit", () => watched.delete(id));
    createInterface({ input: watcher.stdout }).on("line", (text) => {
      // Without the last turn's agent and model, a notice would switch the session back to the defaults.
      const body = { ...watched.get(id)?.turn, parts: [{ type: "text", text, metadata: { via: "ccmail" } }] };
      client.session.promptAsync({ path: { id }, body }).catch(() => {});
    });
    return () => void watcher.kill();
  };

  return {
    /** @type {(input: { sessionID: string }, output: { message: Turn }) => Promise<void>} */
    "chat.message": async ({ sessionID }, { message: { agent, model } }) => {
      // A one-shot run gets no watcher, and so no extra turn.
      if (process.argv[2] === "run" || (await root(sessionID)) !== sessionID) return;
      watched.set(sessionID, { turn: { agent, model }, stop: watched.get(sessionID)?.stop ?? watch(sessionID) });
    },
    /** @type {(input: { sessionID?: string }, output: { env: Record<string, string> }) => Promise<void>} */
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env[ID_VARIABLE] = await root(sessionID);
    },
    /** @type {(input: { event: { type: string, properties: { info: { id: string } } } }) => Promise<void>} */
    event: async ({ event }) => {
      if (event.type === "session.deleted") watched.get(event.properties.info.id)?.stop();
    },
  };
};
