//! opencode's database: where it may be, and the rows that are easy to misread.

use rusqlite::{Connection, params};
use serde_json::{Value, json};

use crate::util::{Home, Run, column};

const USUAL: &str = ".local/share/opencode/opencode.db";
const START_MS: i64 = 1_797_760_800_000;

/// A database with only the columns that are read.
pub struct Store(Connection);

impl Store {
    pub fn at(home: &Home, path: &str) -> Store {
        let store = Store(Connection::open(home.write(path, "")).unwrap());
        store.sql(
            "CREATE TABLE session (id, parent_id, directory, title, revert, time_updated);
             CREATE TABLE message (id, session_id, time_created, time_updated, data);
             CREATE TABLE part (id, message_id, session_id, time_updated, data)",
        );
        store
    }

    fn sql(&self, statements: &str) {
        self.0.execute_batch(statements).unwrap();
    }

    /// Adds a session with one exchange, in the messages `msg_0` and `msg_1` if it is the first.
    pub fn with_session(self, id: &str) -> Store {
        self.sql(&format!("INSERT INTO session VALUES ('{id}', NULL, '/', 'Invoices', NULL, {START_MS})"));
        self.message(id, "user", &[text("sum the invoices")]);
        self.message(id, "assistant", &[text("summed")]);
        self
    }

    fn message(&self, session: &str, role: &str, parts: &[Value]) {
        let number: i64 = self.0.query_row("SELECT count(*) FROM message", [], |row| row.get(0)).unwrap();
        let (id, time, data) = (format!("msg_{number}"), START_MS + number, json!({"role": role, "finish": "stop"}));
        let row = params![id, session, time, data.to_string()];
        self.0.execute("INSERT INTO message VALUES (?1, ?2, ?3, ?3, ?4)", row).unwrap();
        for (at, part) in parts.iter().enumerate() {
            let row = params![format!("prt_{number}_{at}"), id, session, time, part.to_string()];
            self.0.execute("INSERT INTO part VALUES (?1, ?2, ?3, ?4, ?5)", row).unwrap();
        }
    }

    fn with_v2_session(self, id: &str, messages: &[(&str, Value)]) -> Store {
        self.sql(&format!(
            "CREATE TABLE session_v2 (id, parent_id, directory, title, revert, time_updated);
             CREATE TABLE session_message (id, session_id, type, seq, time_created, time_updated, data);
             INSERT INTO session_v2 VALUES ('{id}', NULL, '/work', NULL, NULL, {START_MS})"
        ));
        for (seq, (kind, data)) in (0_i64..).zip(messages) {
            let row = params![format!("msg_{seq}"), id, kind, seq, START_MS + seq, data.to_string()];
            self.0.execute("INSERT INTO session_message VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6)", row).unwrap();
        }
        self
    }
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Each turn as `role: text`, with `undone` before one that was taken back.
fn turns(home: &Home, arguments: &str) -> Vec<String> {
    let describe = |turn: &Value| {
        let undone = if turn["abandoned"] == true { "undone " } else { "" };
        format!("{undone}{}: {}", turn["role"].as_str().unwrap(), turn["text"].as_str().unwrap())
    };
    home.run(&format!("ccread {arguments} --json")).ok().json().iter().map(describe).collect()
}

const EXCHANGE: [&str; 2] = ["human: sum the invoices", "assistant: summed"];

#[test]
fn a_database_is_found_by_its_channel_and_by_the_variable() {
    let home = Home::new();
    Store::at(&home, USUAL).with_session("ses_usual");
    Store::at(&home, ".local/share/opencode/opencode-dev.db").with_session("ses_channel");
    Store::at(&home, ".local/share/opencode/mine.sqlite").with_session("ses_relative");
    Store::at(&home, "elsewhere/work.db").with_session("ses_absolute");
    let listed = |database: &str| {
        let mut ids = column(&home.cmd("ccread --json").env("OPENCODE_DB", database).run().ok().json(), "id");
        ids.sort();
        ids
    };
    assert_eq!(listed(":memory:"), ["ses_channel", "ses_usual"]);
    assert_eq!(listed("mine.sqlite"), ["ses_channel", "ses_relative", "ses_usual"]);
    assert_eq!(listed(home.path("elsewhere/work.db").to_str().unwrap()), ["ses_absolute", "ses_channel", "ses_usual"]);
}

#[test]
fn a_database_that_the_plugin_reports_is_found_from_any_terminal() {
    let home = Home::new();
    Store::at(&home, "elsewhere/work.db").with_session("ses_moved");
    let mut watcher = home.cmd("ccarm ses_moved --via opencode");
    let _watcher =
        home.armed("ses_moved", home.spawn(watcher.env("CCMAIL_TRANSCRIPT", home.path("elsewhere/work.db"))));
    assert_eq!(turns(&home, "ses_moved"), EXCHANGE);
}

#[test]
fn a_banner_that_the_model_is_not_given_is_no_turn() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_one");
    store.message("ses_one", "user", &[json!({"type": "text", "text": "3 results pruned", "ignored": true})]);
    assert_eq!(turns(&home, "ses_one"), EXCHANGE);
}

#[test]
fn a_plugins_prompt_is_not_the_humans_but_the_humans_markup_is() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_one");
    for prompt in [
        "<system-reminder>keep going</system-reminder>\n<!-- OMO_INTERNAL_INITIATOR -->",
        "a task has ended\n<!-- SLIM_INTERNAL_INITIATOR -->\n",
        "<system-reminder>keep going</system-reminder>",
        "<my-widget>why is this blank</my-widget>",
    ] {
        store.message("ses_one", "user", &[text(prompt)]);
    }
    let human: Vec<_> = turns(&home, "ses_one").into_iter().filter(|turn| turn.starts_with("human")).collect();
    assert_eq!(human, [EXCHANGE[0], "human: <my-widget>why is this blank</my-widget>"]);
}

#[test]
fn undone_turns_are_marked_until_they_are_redone() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_one");
    store.message("ses_one", "user", &[text("shred them")]);
    store.message("ses_one", "assistant", &[text("starting"), text("shredded")]);
    let after = |revert: &str| {
        store.sql(&format!("UPDATE session SET revert = {revert}"));
        turns(&home, "ses_one").split_off(2)
    };
    assert_eq!(
        after(r#"'{"messageID":"msg_2"}'"#),
        ["undone human: shred them", "undone assistant: starting", "undone assistant: shredded"]
    );
    assert_eq!(
        after(r#"'{"messageID":"msg_3","partID":"prt_3_1"}'"#),
        ["human: shred them", "assistant: starting", "undone assistant: shredded"]
    );
    assert_eq!(after("NULL"), ["human: shred them", "assistant: starting", "assistant: shredded"]);
}

#[test]
fn what_is_skipped_is_counted_unless_it_is_noise() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_one");
    store.message("ses_one", "assistant", &["step-start", "reasoning", "patch"].map(|kind| json!({"type": kind})));
    assert_eq!(home.run("ccread ses_one --json").ok().err, "");
    store.message("ses_one", "user", &[json!({"type": "dictation"})]);
    store.message("ses_one", "moderator", &[text("order")]);
    home.run("ccread ses_one").ok().says("2 records").says("dictation, moderator");
}

#[test]
fn a_subagent_is_read_under_its_parent_and_has_no_human() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_parent").with_session("ses_child");
    store.sql("UPDATE session SET parent_id = 'ses_parent' WHERE id = 'ses_child'");
    assert_eq!(column(&home.run("ccread --json").ok().json(), "id"), ["ses_parent"]);
    assert_eq!(turns(&home, "ses_parent --subagent ses_child"), ["peer: sum the invoices", EXCHANGE[1]]);
}

#[test]
fn the_tables_of_opencode_2_are_read_and_outrank_the_frozen_ones() {
    let home = Home::new();
    let messages = [
        ("user", json!({"text": "mail them"})),
        ("synthetic", json!({"text": "the mode has changed"})),
        ("assistant", json!({"content": [{"type": "reasoning", "text": "hm"}, text("mailed")]})),
        ("idle", json!({})),
        ("hologram", json!({})),
    ];
    let store = Store::at(&home, USUAL).with_session("ses_old").with_session("ses_both");
    let store = store.with_v2_session("ses_both", &messages);
    assert_eq!(turns(&home, "ses_old"), EXCHANGE);
    assert_eq!(turns(&home, "ses_both"), ["human: mail them", "assistant: mailed"]);
    store.sql("DROP TABLE session; DROP TABLE message; DROP TABLE part");
    home.run("ccread ses_both").ok().says("mailed").says("hologram");
}

#[test]
fn an_api_error_is_a_failure_and_an_interruption_is_not() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_one");
    let ends_in = |error: Value| {
        let data = json!({"role": "assistant", "error": error, "time": {"completed": START_MS + 9}});
        store.sql(&format!("UPDATE message SET data = '{data}', time_updated = time_updated + 9 WHERE id = 'msg_1'"));
        home.run("ccread --json").ok().field("error")
    };
    assert_eq!(ends_in(json!({"name": "MessageAbortedError", "data": {"message": "Aborted"}})), "null");
    // A prompt that was waiting behind the failed turn starts none.
    store.message("ses_one", "user", &[text("and the credits")]);
    assert_eq!(ends_in(json!({"name": "APIError", "data": {"message": "overloaded"}})), "overloaded");
}

#[test]
fn a_session_goes_on_in_session_message_and_its_copies_there_are_left_out() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_both");
    store.sql("CREATE TABLE session_message (id, session_id, type, seq, time_created, time_updated, data)");
    let add = |time: i64, kind: &str, data: Value| {
        let row = params![kind, START_MS + time, data.to_string()];
        store.0.execute("INSERT INTO session_message VALUES ('m', 'ses_both', ?1, NULL, ?2, ?2, ?3)", row).unwrap();
    };
    add(0, "user", json!({"text": "sum the invoices"}));
    add(1, "assistant", json!({"content": [text("summed")]}));
    assert_eq!(turns(&home, "ses_both"), EXCHANGE);
    home.run("ccread --all --grep again").exits(1);
    add(9, "user", json!({"text": "again"}));
    assert_eq!(turns(&home, "ses_both")[2..], ["human: again"]);
    home.run("ccread --all --grep again").ok();
}

#[test]
fn a_turn_that_a_synthetic_part_starts_is_a_notice() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_one");
    store.message("ses_one", "user", &[json!({"type": "text", "text": "wake up", "synthetic": true})]);
    assert_eq!(turns(&home, "ses_one")[2..], ["notice: wake up"]);
}

#[test]
fn a_turn_goes_on_until_its_last_answer_is_completed() {
    let home = Home::new();
    let store = Store::at(&home, USUAL).with_session("ses_one");
    let _watcher = home.armed("ses_one", home.spawn(&mut home.cmd("ccarm ses_one --via opencode")));
    store.message("ses_one", "user", &[text("and the credits")]);
    store.message("ses_one", "assistant", &[json!({"type": "step-start"}), text("summed too")]);
    // Later than the client's start, so that the turn is this client's.
    store.sql("UPDATE message SET time_created = time_created + 1000000000000");
    home.run("ccmail wait ses_one --timeout 0").exits(4).says("still busy");
    store.sql(
        "UPDATE message SET data = json_set(data, '$.time.completed', time_created), time_updated = 9 + time_updated",
    );
    assert_eq!(home.run("ccmail wait ses_one --timeout 0 --json").ok().field("detail"), "summed too");
}
