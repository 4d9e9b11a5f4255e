//! Gemini CLI: a log of operations on a list of messages, which has to be replayed from its start.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::{Agent, Driver, Found, Traits, is_tagged, words};
use crate::event::Sink;
use crate::json::{Object, Raw, between};
use crate::machine::read_small;
use crate::roster::Wanted;
use crate::{Cursor, Event, Machine, Millis, Role, Source};

const STEERING: &str = "User steering update:";

pub(crate) struct Gemini;

impl Driver for Gemini {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "gemini",
            title: "Gemini CLI",
            command: "gemini",
            package: "@google/gemini-cli",
            id_variable: "GEMINI_SESSION_ID",
            marker_variable: Some("GEMINI_CLI"),
            may_inherit_id: true,
            appends: false,
            ..Traits::USUAL
        }
    }

    fn home(&self, machine: &Machine) -> PathBuf {
        machine.folder("GEMINI_CLI_HOME", "").join(".gemini")
    }

    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for (_, project) in found.list(&self.home(machine).join("tmp")) {
            for (name, path) in found.list(&project.join("chats")) {
                // The name ends in the id's first eight characters. Only the header has all of it.
                let stem =
                    super::stem(&name).or(name.strip_suffix(".json")).filter(|stem| stem.starts_with("session-"));
                let Some(short) = stem.and_then(|stem| stem.rsplit('-').next()) else { continue };
                if !short.starts_with(wanted.prefix) && !wanted.prefix.starts_with(short) {
                    continue;
                }
                let source = Source {
                    agent: Agent::Gemini,
                    id: String::new(),
                    path,
                    stamp: Default::default(),
                    subagent: false,
                };
                let mut header = None;
                let read = records(&source, &mut Cursor::default(), 1, &mut |first| {
                    header = Some((first.string("sessionId"), first.word("kind") == "subagent"))
                });
                match (read, header) {
                    (Err(error), _) => found.skip(&source.path, error),
                    (Ok(()), Some((id, subagent))) if crate::is_valid_id(&id) => {
                        if wanted.accepts(&id) && !(subagent && wanted.prefix.is_empty()) {
                            found.add(Agent::Gemini, &id, source.path, false);
                        }
                    }
                    (Ok(()), _) => found.skip(&source.path, io::Error::other("it has no session header")),
                }
            }
        }
    }

    fn read(&self, source: &Source, cursor: &mut Cursor, end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        let mut log = Log::default();
        records(source, cursor, end, &mut |record| log.apply(record, sink))?;
        let mut hook_text = None;
        for step in log.steps {
            match step {
                Step::Message(json) => message(&Raw(&json).object(), &mut hook_text, sink),
                Step::Rewind(anchor) => sink.push(Event::Rewind(anchor)),
                Step::Removed => {}
            }
        }
        Ok(())
    }

    fn directory(&self, source: &Source, _recorded: &[String]) -> Option<PathBuf> {
        let project = source.path.parent()?.parent()?;
        let marked =
            read_small(&project.join(".project_root")).ok().map(|root| String::from_utf8_lossy(&root).trim().into());
        marked.or_else(|| registered_root(project))
    }

    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String> {
        prompt.map_or_else(|| words(["--resume", id]), |prompt| words(["--resume", id, &format!("--prompt={prompt}")]))
    }
}

fn registered_root(project: &Path) -> Option<PathBuf> {
    let registry = read_small(&project.parent()?.parent()?.join("projects.json")).ok()?;
    let projects = serde_json::from_slice::<Object>(&registry).ok()?.child("projects");
    let slug = project.file_name()?.to_str()?;
    projects.0.iter().find(|(_, name)| name.word() == slug).map(|(root, _)| root.string().into_owned().into())
}

/// As [`Source::records`]. Older versions keep a session as one JSON document.
fn records(source: &Source, cursor: &mut Cursor, end: u64, parse: &mut dyn FnMut(&Object<'_>)) -> io::Result<()> {
    if source.path.extension().is_some_and(|extension| extension == "json") {
        parse(&serde_json::from_str(&String::from_utf8_lossy(&read_small(&source.path)?))?);
        return Ok(());
    }
    source.records(cursor, end, parse)
}

enum Step {
    Message(String),
    Rewind(u64),
    Removed,
}

#[derive(Default)]
struct Log {
    steps: Vec<Step>,
    places: HashMap<String, usize>,
}

impl Log {
    fn apply(&mut self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let (set, patch) = (record.child("$set"), record.child("$patch"));
        sink.recognised |= record.get("sessionId").is_string();
        sink.title(set.get("summary").or(record.get("summary")).string().into_owned(), false);
        // A later list only restates the conversation, after a compaction or a rewind.
        if self.steps.is_empty() {
            set.get("messages").or(record.get("messages")).objects().for_each(|message| self.put(&message));
        }
        if record.get("id").is_string() {
            self.put(record);
        }
        self.steps.extend(record.get("$rewindTo").id_hash().map(Step::Rewind));
        for update in patch.get("updates").objects() {
            if let Some(Step::Message(json)) = self.places.get(update.word("id")).map(|&at| &mut self.steps[at]) {
                *json = text_of(&Object([Raw(json).object().0, update.0].concat()));
            }
        }
        for id in patch.get("removeIds").items() {
            if let Some(&at) = self.places.get(id.word()) {
                self.steps[at] = Step::Removed;
            }
        }
    }

    /// Adds a message, or replaces the one with its id.
    fn put(&mut self, message: &Object<'_>) {
        let step = Step::Message(text_of(message));
        match self.places.get(message.word("id")) {
            Some(&at) => self.steps[at] = step,
            None => {
                self.places.insert(message.string("id"), self.steps.len());
                self.steps.push(step);
            }
        }
    }
}

fn text_of(object: &Object<'_>) -> String {
    format!(
        "{{{}}}",
        object.0.iter().map(|(key, value)| format!("{}:{}", key.0, value.0)).collect::<Vec<_>>().join(",")
    )
}

/// `hook_text` is what a hook last continued the turn with. It comes back as a bare user message.
fn message(message: &Object<'_>, hook_text: &mut Option<String>, sink: &mut Sink<'_>) {
    let (content, time) = (message.get("content"), message.get("timestamp").time());
    match message.word("type") {
        "user" => {
            let anchor = message.get("id").id_hash();
            let texts = content
                .is_string()
                .then(|| content.text())
                .into_iter()
                .chain(content.objects().map(|part| part.string("text")));
            content.objects().for_each(|part| response(&part, time, sink));
            for text in texts.filter(|text| !is_tagged(text)) {
                let steering = between(&text, "user_input").filter(|_| text.starts_with(STEERING)).map(str::trim);
                let injected = steering.is_some_and(|text| text.starts_with("<output>"))
                    || hook_text.take_if(|own| own == text.trim()).is_some();
                sink.say_at(
                    if injected { Role::Notice } else { Role::Human },
                    steering.unwrap_or(&text).to_owned(),
                    time,
                    anchor,
                );
            }
        }
        "gemini" => {
            let calls: Vec<_> = message.get("toolCalls").objects().collect();
            let spoken =
                content.objects().filter(|part| !part.get("thought").is_true()).map(|part| part.string("text"));
            let text = if content.is_string() { content.text() } else { spoken.collect() };
            let ends = calls.is_empty() && !text.is_empty();
            sink.reply(time);
            sink.say(Role::Assistant, text, time);
            for call in &calls {
                sink.call(call.word("id"), call.word("name"), || call.get("args").main_argument(), time);
            }
            if ends || calls.iter().any(|call| call.word("status") == "cancelled") {
                sink.push(Event::TurnEnd(time));
            }
        }
        "warning" => {
            *hook_text = content.text().strip_prefix("Agent execution blocked:").map(|text| text.trim().to_owned())
        }
        "error" => {
            sink.say(Role::Notice, content.text(), time);
            sink.push(Event::TurnEnd(time));
        }
        _ => {}
    }
}

fn response(part: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let response = part.child("functionResponse");
    let output = response.child("response").get("output");
    if !response.0.is_empty() {
        let unwrap = || {
            let text = output.text();
            // The shell tool starts its result with a label, on the first line of the command's own output.
            text.replacen("Output: ", "", 1)
        };
        sink.output(response.word("id"), output.0, unwrap, time);
    }
}
