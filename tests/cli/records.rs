//! Writing an agent's records by hand, and reading them back with `ccread`.

use serde_json::Value;

use crate::util::*;

pub fn json_text(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

/// Each turn as `role: text`, in brackets if it is abandoned. There must be nothing to warn of.
#[track_caller]
pub fn reading(home: &Home, arguments: &str) -> Vec<String> {
    let ran = home.run(&format!("ccread {arguments} --json")).ok();
    assert_eq!(ran.warnings(), "");
    let line = |turn: &Value| {
        let line = format!("{}: {}", turn["role"].as_str().unwrap(), turn["text"].as_str().unwrap());
        if turn["abandoned"] == true { format!("({line})") } else { line }
    };
    ran.json().iter().map(line).collect()
}

/// Sends a message to `id`, and returns its id with what `ccmail inbox` prints of it.
pub fn fetched_mail(home: &Home, id: &str) -> (String, String) {
    let message = home.send(&format!("{id} --force hello"));
    (message, home.run(&format!("ccmail inbox --as {id}")).ok().out)
}
