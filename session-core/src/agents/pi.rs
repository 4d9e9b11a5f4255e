//! pi: one file per session, whose entries form a tree.

use std::path::PathBuf;

use super::{Agent, Driver, Found, Traits, stem, words};
use crate::event::Sink;
use crate::json::Object;
use crate::machine::path_variable;
use crate::roster::Wanted;
use crate::{Event, Machine, Millis, Role};

pub(crate) struct Pi;

impl Driver for Pi {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "pi",
            title: "pi",
            command: "pi",
            package: "pi-coding-agent",
            id_variable: "PI_SESSION_ID",
            marker_variable: Some("PI_CODING_AGENT"),
            may_inherit_id: true,
            title_needle: Some("\"session_info\""),
            ..Traits::USUAL
        }
    }

    fn home(&self, machine: &Machine) -> PathBuf {
        machine.folder("PI_CODING_AGENT_DIR", ".pi/agent")
    }

    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        let roots =
            path_variable("PI_CODING_AGENT_SESSION_DIR").into_iter().chain([self.home(machine).join("sessions")]);
        let mut folders: Vec<_> = roots.map(|root| (root, true)).collect();
        while let Some((folder, top)) = folders.pop() {
            for (name, path) in found.list(&folder) {
                match stem(&name).and_then(|stem| stem.split_once('_')) {
                    Some((_, id)) if wanted.accepts(id) => found.add(Agent::Pi, id, path, false),
                    None if top => folders.push((path, false)),
                    _ => {}
                }
            }
        }
    }

    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let time = record.get("timestamp").time();
        if let Some(node) = record.get("id").id_hash() {
            sink.push(Event::Node(node));
        }
        match record.word("type") {
            "session" => sink.set_cwd(&record.string("cwd")),
            "session_info" => sink.title(record.string("name"), true),
            "message" => message(record, time, sink),
            "custom_message" => sink.say(Role::Peer, record.get("content").text(), time),
            "compaction" => sink.compacted(time),
            _ => return,
        }
        sink.recognised = true;
    }

    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String> {
        // pi takes a leading `-` for a flag and a leading `@` for a file, and has no `--`.
        prompt.map_or_else(
            || words(["--session", id]),
            |prompt| words(["--session", id, "--print", &format!(" {prompt}")]),
        )
    }
}

fn message(record: &Object<'_>, time: Option<Millis>, sink: &mut Sink<'_>) {
    let message = record.child("message");
    let content = message.get("content");
    match message.word("role") {
        "user" => sink.prompt(content.text(), time, record.get("parentId").id_hash()),
        "bashExecution" => sink.say(Role::Human, format!("! {}", message.string("command")), time),
        "toolResult" => sink.output(message.word("toolCallId"), content.0, || content.text(), time),
        "assistant" => {
            let stop = message.word("stopReason");
            if !matches!(stop, "error" | "aborted") {
                sink.reply(time);
            }
            sink.say(Role::Assistant, content.text(), time);
            sink.say(Role::Notice, message.string("errorMessage"), time);
            for block in content.objects().filter(|block| block.word("type") == "toolCall") {
                sink.call(block.word("id"), block.word("name"), || block.get("arguments").main_argument(), time);
            }
            if stop != "toolUse" {
                sink.push(Event::TurnEnd(time));
            }
        }
        _ => {}
    }
}
