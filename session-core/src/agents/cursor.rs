//! Cursor, from third-party descriptions of its files. It has never been run against the real program.

use std::path::PathBuf;

use super::{Agent, Driver, Found, Traits, is_tagged, stem, words};
use crate::event::Sink;
use crate::json::{Object, between};
use crate::roster::Wanted;
use crate::{Machine, Role};

pub(crate) struct CursorAgent;

impl Driver for CursorAgent {
    fn traits(&self) -> &'static Traits {
        &Traits {
            name: "cursor",
            title: "Cursor",
            command: "cursor-agent",
            package: "/cursor-agent/",
            id_variable: "CURSOR_CONVERSATION_ID",
            marker_variable: Some("CURSOR_AGENT"),
            confirms: false,
            sandbox_setting: Some("additionalReadwritePaths in Cursor's sandbox.json"),
            ..Traits::USUAL
        }
    }

    fn home(&self, machine: &Machine) -> PathBuf {
        machine.folder("CURSOR_CONFIG_DIR", ".cursor")
    }

    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for (_, project) in found.list(&self.home(machine).join("projects")) {
            for (name, path) in found.list(&project.join("agent-transcripts")) {
                let (id, path) = stem(&name)
                    .map_or_else(|| (name.as_str(), path.join(format!("{name}.jsonl"))), |id| (id, path.clone()));
                if wanted.accepts(id) {
                    found.add(Agent::Cursor, id, path, false);
                }
            }
        }
    }

    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        let content = record.child("message").get("content");
        let text = content.text();
        match (record.word("role"), between(&text, "user_query")) {
            ("user", Some(query)) => sink.say(Role::Human, query.trim().to_owned(), None),
            ("user", None) if is_tagged(&text) => {}
            ("user", None) => sink.say(Role::Human, text, None),
            ("assistant", _) => {
                sink.say(Role::Assistant, text, None);
                for call in content.objects().filter(|block| block.word("type") == "tool_use") {
                    sink.call("", call.word("name"), || call.get("input").main_argument(), None);
                }
            }
            _ => return,
        }
        sink.recognised = true;
    }

    fn resume(&self, id: &str, prompt: Option<&str>) -> Vec<String> {
        prompt.map_or_else(|| words(["--resume", id]), |prompt| words(["--resume", id, "--print", "--", prompt]))
    }
}
