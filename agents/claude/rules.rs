//! The user's permission rules, from every source of settings and from the client's command line.

use std::path::Path;

use engine::context::Context;
use engine::guarding::files::{Anchors, FileRules, project};
use engine::guarding::guard::ToolCall;
use engine::powers::start::values_of;
use serde_json::json;
use session_core::Client;

use super::policy::{self, Layer, Policy};
use super::{AGENT, POWER_FLAGS};
use crate::common::{add_read_rules, allows_a_flag};

/// The client that makes `call`.
fn client_of(context: &Context, call: &ToolCall) -> Client {
    let registered = context.finder.session(Some(AGENT), &call.session).and_then(|mut session| {
        // If two clients have the session open, take the client that started this hook.
        let own = context.finder.nearest_process(AGENT);
        session.clients.sort_by_key(|client| client.process == own);
        session.clients.pop()
    });
    registered.unwrap_or_else(|| {
        policy::unregistered(&call.session, context.finder.nearest_process(AGENT), Some(call.start.clone()))
    })
}

pub(super) fn allow_a_flag(context: &Context, call: &ToolCall) -> bool {
    let policy = Policy::read(context.machine(), Some(&client_of(context, call)));
    policy.layers().flat_map(|layer| &layer.settings).any(|settings| allows_a_flag(&settings["permissions"], &["Bash"]))
}

pub(super) fn on_reading(context: &Context, call: &ToolCall) -> FileRules {
    let client = client_of(context, call);
    let working = [&*call.start, project(&call.start, &call.directory), &call.directory];
    let (mut rules, anchors) =
        (FileRules::default(), Anchors { home: &context.machine().home, working: &working, settings: None });
    // The client caches its organisation's server-side settings in `remote-settings.json`.
    let from_server = Layer::read(&AGENT.home(context.machine()).join("remote-settings.json"));
    for layer in Policy::read(context.machine(), Some(&client)).layers().chain([&from_server]) {
        let folder = Path::new(&layer.place).parent().filter(|folder| folder.is_absolute());
        let permissions = layer.settings.as_ref().map(|settings| &settings["permissions"]);
        add_read_rules(&mut rules, permissions, &["Read"], &Anchors { settings: folder, ..anchors });
    }
    let given = values_of(POWER_FLAGS, &policy::arguments(Some(&client)).unwrap_or_default(), "--disallowedTools");
    let denied: Vec<&str> = given.iter().flat_map(|list| split_rules(list)).collect();
    add_read_rules(&mut rules, Some(&json!({"deny": denied})), &["Read"], &anchors);
    rules
}

/// Splits one argument into rules at commas and spaces outside brackets: `Read(a b),Edit` holds two rules.
fn split_rules(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let parts = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0 && matches!(character, ',' | ' ')
    };
    list.split(parts).collect()
}
