//! `docs/json.md` is generated from the types of the lines that `--json` prints.

use agents::claude::care::converge::Convergence;
use ccmail::results::machine::*;
use ccmail::results::mail::*;
use ccmail::results::reading::*;
use ccmail::results::sessions::*;
use engine::showing::json::MailLine;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

const INTRODUCTION: &str = "# JSON

This page is generated from the types in `src/results/`. `--json` prints one object a line. Times are in RFC 3339 UTC. \
A later release may add fields.
";

#[derive(Default)]
struct Page {
    text: String,
    /// The heading and the rows of each table so far.
    tables: Vec<(String, Vec<String>)>,
}

impl Page {
    fn add<Line: JsonSchema>(&mut self, heading: &str) -> &mut Page {
        let settings = SchemaSettings::default().for_serialize().with(|settings| settings.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<Line>().to_value();
        let row = |(name, field): (&String, &Value)| {
            let is_required = schema["required"].as_array().unwrap().contains(&name.as_str().into());
            let meaning = own_description(field);
            let presence = if is_required { "" } else { ", if present" };
            format!("| `{name}` | {}{presence} | {meaning} |\n", self.type_of(field))
        };
        let rows: Vec<String> = schema["properties"].as_object().unwrap().iter().map(row).collect();
        let extended = self.tables.iter().find(|(_, earlier)| earlier.len() > 4 && rows.starts_with(earlier));
        let (note, known) = extended
            .map_or((String::new(), 0), |(other, rows)| (format!(" It has the fields of {other}, and:"), rows.len()));
        self.text += &format!(
            "\n## {heading}\n\n{}{note}\n\n| Field | Type | Meaning |\n|---|---|---|\n{}",
            schema["description"].as_str().unwrap(),
            rows[known..].concat()
        );
        self.tables.push((format!("\"{heading}\""), rows));
        self
    }

    fn type_of(&self, field: &Value) -> String {
        let either = |types: Vec<String>| types.join(" or ");
        if let Some(choices) = field.get("oneOf").or(field.get("anyOf")).and_then(Value::as_array) {
            return either(choices.iter().map(|choice| self.type_of(choice)).collect());
        }
        let word = |value: &Value| value.as_str().map_or("null".to_owned(), |word| format!("`{word}`"));
        if let Some(words) = field.get("enum").and_then(Value::as_array) {
            return either(words.iter().map(word).collect());
        }
        if let Some(constant) = field.get("const") {
            return word(constant);
        }
        let name = |kind: &Value| match kind.as_str().unwrap() {
            "array" => format!("list of {}", self.type_of(&field["items"])),
            "object" => {
                let names = field["properties"].as_object().unwrap().keys().map(|name| format!("`{name}`"));
                format!("{{{}}}", names.collect::<Vec<_>>().join(", "))
            }
            plain => plain.to_owned(),
        };
        field["type"].as_array().map_or_else(|| name(&field["type"]), |kinds| either(kinds.iter().map(name).collect()))
    }
}

/// A field with no comment of its own has that of its type, which is written for the type's callers.
fn own_description(field: &Value) -> &str {
    let of_types = [
        schemars::schema_for!(mailbox_core::MessageId),
        schemars::schema_for!(mailbox_core::internal::Host),
        schemars::schema_for!(mailbox_core::internal::Name),
    ];
    let is_of_type = of_types.iter().any(|schema| schema.get("description") == field.get("description"));
    if is_of_type { "" } else { field["description"].as_str().unwrap_or("") }
}

/// To rewrite the page, run this with `UPDATE_DOCS=1`.
#[test]
fn the_json_docs_are_the_result_types() {
    let mut page = Page { text: INTRODUCTION.to_owned(), ..Page::default() };
    page.add::<StateLine>("ccmail status, cancel, ccsend --wait")
        .add::<SentLine>("ccsend")
        .add::<NotSentLine>("ccsend, for a recipient that got nothing")
        .add::<AnswerLine>("ccsend --ask, ccmail status --answer")
        .add::<RecipientLine>("ccsend --list")
        .add::<VerdictLine>("ccsend --self, --ping")
        .add::<ArmLine>("ccsend --arm")
        .add::<MailLine>("ccarm, ccmail inbox, show")
        .add::<LogLine>("ccmail log")
        .add::<NameLine>("ccmail name")
        .add::<GcLine>("ccmail gc")
        .add::<SessionLine>("A session")
        .add::<ListedSession>("ccread")
        .add::<ListedFarSession>("ccread --hosts")
        .add::<DoingLine>("ccread --doing")
        .add::<TurnLine>("ccread --all --grep")
        .add::<ReadTurn>("ccread SESSION")
        .add::<SubagentLine>("ccread SESSION --subagent")
        .add::<RelatedSession>("ccread --commit, --pr")
        .add::<EditorLine>("ccread --file")
        .add::<OverlapLine>("ccread --overlap")
        .add::<CheckpointLine>("A checkpoint")
        .add::<FoundCheckpoint>("ccread --commit, for a checkpoint")
        .add::<TakenCheckpoint>("ccmail checkpoint")
        .add::<CallerLine>("ccmail whoami")
        .add::<RestLine>("ccmail wait")
        .add::<EventLine>("ccmail watch, in a plain shell")
        .add::<WatchingLine>("ccmail watch, in a session")
        .add::<PlannedLaunch>("ccmail resume, new, adopt, with --dry-run")
        .add::<NewSession>("ccmail new")
        .add::<HeadlessReply>("ccmail resume, new, adopt, with --prompt")
        .add::<DesktopLink>("ccmail open, new --desktop")
        .add::<RenameLine>("ccmail rename")
        .add::<RecoverLine>("ccmail recover")
        .add::<Convergence>("ccmail converge")
        .add::<ChangeLine>("ccmail setup")
        .add::<FindingLine>("ccmail doctor")
        .add::<LinkLine>("ccmail link, link add")
        .add::<AllowLine>("ccmail link allow")
        .add::<JoinLine>("ccmail link join")
        .add::<RemovalLine>("ccmail link remove")
        .add::<HubLine>("ccmail link hub");
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/json.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page.text).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page.text;
    assert!(is_current, "docs/json.md is out of date: run the tests with UPDATE_DOCS=1");
}
