//! Copilot CLI: a folder per session, with its events, its name and a lock file per process.

use std::path::{Path, PathBuf};

use super::{Agent, Driver, Found, Traits, words};
use crate::event::Sink;
use crate::json::{Object, Raw};
use crate::machine::read_small;
use crate::process::Process;
use crate::roster::Wanted;
use crate::{Client, Event, Liveness, Machine, Role, Session, Source};

/// Carried between lines: a stop hook has just run, and the next queued message is its text, not the human's.
const AFTER_STOP_HOOK: u64 = 1;

pub(crate) struct Copilot;

impl Driver for Copilot {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "copilot",
            title: "Copilot CLI",
            command: "copilot",
            package: "@github/copilot",
            id_variable: "COPILOT_AGENT_SESSION_ID",
            pid_variable: Some("COPILOT_LOADER_PID"),
            marker_variable: Some("COPILOT_CLI"),
            sandbox_setting: Some("sandbox.userPolicy.filesystem.readwritePaths in Copilot's settings.json"),
            ..Traits::USUAL
        }
    }

    fn home(&self, machine: &Machine) -> PathBuf {
        machine.folder("COPILOT_HOME", ".copilot")
    }

    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for (id, folder) in
            found.list(&self.home(machine).join("session-state")).into_iter().filter(|(id, _)| wanted.accepts(id))
        {
            found.add(Agent::Copilot, &id, folder.join("events.jsonl"), true);
            for (name, _) in found.list(&folder) {
                let Some(pid) = name.strip_prefix("inuse.").and_then(|rest| rest.strip_suffix(".lock")?.parse().ok())
                else {
                    continue;
                };
                let mut client = Client::new(Agent::Copilot, id.clone(), String::new(), Liveness::Dead);
                // The file has no start time, so only a Copilot process counts. In a sandbox, pid 1 is not the system's.
                let sandboxed = || {
                    Process::find(1).is_some_and(|first| first.name == "bwrap" || Agent::of_process(&first).is_some())
                };
                client.judge(pid, |process| Agent::of_process(process) == Some(Agent::Copilot), sandboxed);
                client.key = format!("{pid}@{}", client.process.as_ref().map_or(0, |process| process.start));
                client.cwd = workspace(&folder, "cwd").map(PathBuf::from);
                found.clients.push(client);
            }
        }
    }

    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let (kind, data, time) = (record.word("type"), record.child("data"), record.get("timestamp").time());
        sink.recognised |= kind.contains('.') && record.get("data").is_present();
        // A subagent's events share the file.
        if data.get("parentToolCallId").or(record.get("agentId")).is_present() {
            return;
        }
        match kind {
            "session.start" | "session.resume" => sink.set_cwd(&data.child("context").string("cwd")),
            "hook.end" if data.word("hookType") == "agentStop" => {
                sink.carry = if data.child("output").word("decision") == "block" { AFTER_STOP_HOOK } else { 0 };
            }
            "user.message" => {
                let role = match data.word("source") {
                    "" | "user" if sink.carry == AFTER_STOP_HOOK && data.word("delivery") == "queued" => Role::Notice,
                    "" | "user" => Role::Human,
                    source if source.starts_with("agent") => Role::Peer,
                    _ => Role::Notice,
                };
                if !data.get("source").is_present() {
                    sink.carry = 0;
                }
                sink.say(role, data.string("content"), time);
            }
            "assistant.message" => {
                let calls: Vec<_> = data.get("toolRequests").objects().collect();
                sink.reply(time);
                sink.say(Role::Assistant, data.string("content"), time);
                for call in &calls {
                    sink.call(
                        call.word("toolCallId"),
                        call.word("name"),
                        || call.get("arguments").main_argument(),
                        time,
                    );
                }
                if calls.is_empty() {
                    sink.push(Event::TurnEnd(time));
                }
            }
            "tool.execution_complete" => {
                let content = data.child("result").get("content");
                sink.output(data.word("toolCallId"), content.0, || content.text(), time);
            }
            "system.notification" => {
                let text = data.string("content");
                sink.say(
                    Role::Notice,
                    crate::json::between(&text, "system_notification").unwrap_or(&text).trim().to_owned(),
                    time,
                );
            }
            "session.compaction_complete" => sink.compacted(time),
            "abort" | "session.error" | "session.shutdown" => sink.push(Event::TurnEnd(time)),
            _ => {}
        }
    }

    fn annotate(&self, machine: &Machine, sessions: &mut [&mut Session]) {
        for session in sessions {
            session
                .set_titles(session.transcript().map(|source| self.side_titles(machine, source)).unwrap_or_default());
        }
    }

    fn side_titles(&self, _machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        let title =
            source.path.parent().and_then(|folder| workspace(folder, "name").or_else(|| workspace(folder, "summary")));
        title.map(|title| (title, false)).into_iter().collect()
    }

    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String> {
        let session = format!("--resume={id}");
        prompt.map_or_else(|| words([&session]), |prompt| words([&session, "--silent", &format!("--prompt={prompt}")]))
    }
}

/// One top-level string of `workspace.yaml`, which Copilot writes as a flat map.
fn workspace(folder: &Path, key: &str) -> Option<String> {
    let text = String::from_utf8(read_small(&folder.join("workspace.yaml")).ok()?).ok()?;
    let mut lines = text.lines();
    let first = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?.trim();
    let first = if first.starts_with(['|', '>']) { "" } else { first };
    let rest = lines.take_while(|line| line.starts_with(' ') || line.is_empty()).map(str::trim);
    let value = std::iter::once(first).chain(rest).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    let value = match value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(quoted) => quoted.replace("''", "'"),
        None if value.starts_with('"') => Raw(&value).string().into_owned(),
        None => value,
    };
    (!value.is_empty()).then_some(value)
}
