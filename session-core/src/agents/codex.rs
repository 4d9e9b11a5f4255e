//! Codex: rollout files, the index of names, and the daemon's thread locks.

use std::collections::HashMap;
use std::fs::TryLockError;
use std::path::{Path, PathBuf};

use super::{Agent, Driver, Found, Traits, is_tagged, stem, words};
use crate::event::Sink;
use crate::json::{Object, Raw};
use crate::machine::{modified_at, open_regular, read_small};
use crate::roster::Wanted;
use crate::{Client, Cursor, Event, Liveness, Machine, Millis, Role, Session, Source};

/// Carried between lines: the next user message came from `codex queue`, not from the keyboard.
const QUEUED: u64 = 1;
/// Codex cuts the middle out of a longer tool result, and the rollout keeps it whole.
const DEFAULT_OUTPUT_TOKENS: u64 = 2500;

pub(crate) struct Codex;

impl Driver for Codex {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "codex",
            title: "Codex",
            command: "codex",
            package: "@openai/codex",
            id_variable: "CODEX_THREAD_ID",
            sandbox_setting: Some("sandbox_workspace_write.writable_roots in Codex's config.toml"),
            ..Traits::USUAL
        }
    }

    fn home(&self, machine: &Machine) -> PathBuf {
        machine.folder("CODEX_HOME", ".codex")
    }

    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        let home = self.home(machine);
        let (watched, first) = (home.join("thread-writer-locks").is_dir(), found.sources.len());
        let mut folders = vec![(home.join("archived_sessions"), 0), (home.join("sessions"), 0)];
        while let Some((folder, depth)) = folders.pop() {
            let mut entries = found.list(&folder);
            entries.sort();
            for (name, path) in entries {
                match stem(&name).and_then(|stem| stem.get(stem.len().checked_sub(36)?..)) {
                    Some(id) if wanted.accepts(id) && (!wanted.prefix.is_empty() || !is_subagent(&path)) => {
                        found.add(Agent::Codex, id, path, watched)
                    }
                    None if depth < 3 => folders.push((path, depth + 1)),
                    _ => {}
                }
            }
            // The newest days come first, and a thread has one rollout.
            if wanted.exact && found.sources.len() > first {
                break;
            }
        }
        for (name, path) in found.list(&home.join("thread-writer-locks")) {
            let Some(id) = name.strip_suffix(".lock").filter(|id| wanted.accepts(id)) else { continue };
            // The daemon also loads threads of its own, which never get a rollout.
            let is_session =
                !wanted.prefix.is_empty() || found.sources[first..].iter().any(|(source, _)| source.id == id);
            if let Some(key) = lock_holder(&path).filter(|_| is_session) {
                found.clients.push(Client {
                    home: Some(home.clone()),
                    started_at: modified_at(&path),
                    ..Client::new(Agent::Codex, id.to_owned(), key, Liveness::Alive)
                });
            }
        }
    }

    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let (payload, time) = (record.child("payload"), record.get("timestamp").time());
        match record.word("type") {
            "session_meta" => sink.set_cwd(&payload.string("cwd")),
            "turn_context" => sink.set_cwd(&payload.string("cwd")),
            "event_msg" => event(&payload, time, sink),
            "response_item" => item(&payload, &record.child("metadata"), time, sink),
            "compacted" => sink.compacted(time),
            // The oldest rollouts hold bare items, after a header with the only timestamp.
            "message" => bare_message(record, time, sink),
            "function_call" | "function_call_output" | "reasoning" | "local_shell_call" => {
                item(record, &Object::default(), time, sink)
            }
            "" if record.get("id").is_string() && !record.get("instructions").0.is_empty() => sink.active(time),
            _ => return,
        }
        sink.recognised = true;
    }

    fn annotate(&self, machine: &Machine, sessions: &mut [&mut Session]) {
        let mut titles = titles(machine);
        for session in sessions {
            session.set_titles(titles.remove(&session.id).unwrap_or_default());
        }
    }

    fn side_titles(&self, machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        titles(machine).remove(&source.id).unwrap_or_default()
    }

    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String> {
        prompt.map_or_else(
            || words(["resume", id]),
            |prompt| words(["exec", "resume", "--skip-git-repo-check", id, "--", prompt]),
        )
    }
}

/// Whether a command line is that of the helper that Codex runs each sandboxed command under.
pub(super) fn is_sandbox(arguments: &[String]) -> bool {
    arguments.iter().any(|argument| argument.rsplit('/').next() == Some("codex-linux-sandbox"))
}

/// Names this loading of a thread, if a process holds its lock. A lock shows through a sandbox, where a pid does not.
fn lock_holder(path: &Path) -> Option<String> {
    let file = open_regular(path).ok()?;
    let stamp = crate::reader::Stamp::of(&file.metadata().ok()?);
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| format!("lock@{}", stamp.modified_ns))
}

/// Whether Codex has the thread loaded. It stays so for about a minute after its user quits.
pub fn is_loaded(machine: &Machine, id: &str) -> bool {
    lock_holder(&Codex.home(machine).join(format!("thread-writer-locks/{id}.lock"))).is_some()
}

fn is_subagent(path: &Path) -> bool {
    let source = Source {
        agent: Agent::Codex,
        id: String::new(),
        path: path.to_owned(),
        stamp: Default::default(),
        subagent: false,
    };
    let mut subagent = false;
    let _ = source.records(&mut Cursor::default(), 1, &mut |record| {
        subagent = record.child("payload").child("source").get("subagent").is_present()
    });
    subagent
}

fn titles(machine: &Machine) -> HashMap<String, Vec<(String, bool)>> {
    let index = read_small(&Codex.home(machine).join("session_index.jsonl")).unwrap_or_default();
    let mut titles: HashMap<String, Vec<(String, bool)>> = HashMap::new();
    for entry in String::from_utf8_lossy(&index).lines().filter_map(|line| serde_json::from_str::<Object>(line).ok()) {
        titles.entry(entry.string("id")).or_default().push((entry.string("thread_name"), false));
    }
    titles
}

fn event(payload: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    match payload.word("type") {
        "task_started" => {
            sink.carry = if payload.child("turn_attribution").word("turn_trigger") == "queue" { QUEUED } else { 0 }
        }
        "task_complete" | "turn_aborted" => sink.push(Event::TurnEnd(time)),
        "thread_rolled_back" => {
            sink.push(Event::RewindPrompts(payload.get("num_turns").number().unwrap_or(0) as usize))
        }
        "user_message" => user(payload.string("message"), time, sink),
        "agent_message" => sink.say(Role::Assistant, payload.string("message"), time),
        "item_completed" => {
            let item = payload.child("item");
            match item.word("type") {
                "UserMessage" => user(item.get("content").text(), time, sink),
                "AgentMessage" => sink.say(Role::Assistant, item.get("content").text(), time),
                "HookPrompt" => sink.say(Role::Notice, item.get("fragments").text(), time),
                _ => {}
            }
        }
        _ => {}
    }
}

fn user(text: String, time: Option<Millis>, sink: &mut Sink<'_>) {
    let role = match std::mem::take(&mut sink.carry) {
        QUEUED => Role::Peer,
        _ if is_tagged(&text) => Role::Notice,
        _ => Role::Human,
    };
    sink.say(role, text, time);
}

/// A `response_item`. Its messages repeat the events' prose, so only its tool traffic is taken.
fn item(item: &Object<'_>, metadata: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    match item.word("type") {
        "message" if metadata.get("compaction_output").is_true() => {}
        "message" if item.word("role") == "assistant" => sink.reply(time),
        // What the human runs with `!` has no event of its own.
        "message" if item.word("role") == "user" && item.get("content").0.contains("<user_shell_command>") => {
            let text = item.get("content").text();
            let command = text
                .strip_prefix("<user_shell_command>")
                .and_then(|rest| rest.split_once("<command>")?.1.split_once("</command>"));
            command.into_iter().for_each(|(command, _)| sink.say(Role::Human, format!("! {}", command.trim()), time));
        }
        "function_call" | "custom_tool_call" | "local_shell_call" => {
            sink.reply(time);
            let input = item.get("arguments").or(item.get("input")).or(item.get("action"));
            sink.call(
                item.word("call_id"),
                item.get("name").or(Raw("\"shell\"")).word(),
                || input.main_argument(),
                time,
            );
        }
        "function_call_output" | "custom_tool_call_output" => {
            let (output, call) = (item.get("output"), item.word("call_id"));
            let tokens = metadata.get("fallback_token_limit_override").number().unwrap_or(DEFAULT_OUTPUT_TOKENS);
            if call.is_empty() {
                // No call asked for it: another program put it in through the daemon.
                sink.say(Role::Peer, shown(output, tokens), time);
            } else {
                sink.output(call, output.0, || shown(output, tokens), time);
            }
        }
        _ => {}
    }
}

/// The part of a tool's output that the model is given.
fn shown(output: Raw<'_>, tokens: u64) -> String {
    let mut text = output.text();
    if let Some(inner) = serde_json::from_str::<Object>(&text)
        .ok()
        .map(|wrapper| wrapper.get("output"))
        .filter(|inner| inner.is_string())
    {
        text = inner.string().into_owned();
    }
    let half = tokens.saturating_mul(2).min(1 << 30) as usize;
    if text.len() <= 2 * half {
        return text;
    }
    format!("{}\n…\n{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}

fn bare_message(message: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    for text in message.get("content").objects().map(|block| block.string("text")) {
        match message.word("role") {
            "assistant" => {
                sink.reply(time);
                sink.say(Role::Assistant, text, time);
            }
            "user" if is_tagged(&text) || text.starts_with("# AGENTS.md instructions") => {
                sink.set_cwd(
                    crate::json::between(&text, "cwd")
                        .filter(|_| text.starts_with("<environment_context>"))
                        .unwrap_or(""),
                );
            }
            "user" => sink.say(Role::Human, text, time),
            _ => {}
        }
    }
}
