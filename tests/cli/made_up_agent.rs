//! An agent that ccmail has never heard of, written only against the traits, gets everything that a real one does.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use engine::addressee::Addressee;
use engine::addressing::address::{self, Purpose};
use engine::context::{Context, PEERS};
use engine::delivering::channel::{Channel, Style};
use engine::delivering::plan::{Integration, MONITOR, Plan, Planned, WatchRequest};
use engine::delivering::watch;
use engine::failure::{Hint, Result};
use engine::observer::{Observer, Warning};
use engine::sending::send::{Recipients, SendRequest, send};
use engine::setup::changes;
use engine::setup::edit::Entry;
use engine::setup::installer::{Installer, Site, is_installed};
use engine::setup::record::{Content, SetupRecord};
use engine::showing::progress::Progress;
use mailbox_core::State;
use mailbox_core::internal::{Awaited, ChannelName, Rank};
use serde_json::json;
use session_core::json::Object;
use session_core::{
    Agent, AgentFacts, AgentPart, Conversation, Found, Machine, Reader, Role, Sink, Status, ToolCalls,
    TranscriptFormat, Wanted,
};

use crate::util::*;

const AGENT: Agent = Agent(&AgentFacts {
    name: "quill",
    title: "Quill",
    command: "quill-agent",
    package: "/quill-agent/",
    home: |machine| machine.home.join(".quill"),
    id_variable: "QUILL_SESSION",
    ..AgentFacts::USUAL
});

#[derive(Debug)]
struct Quill;

impl AgentPart for Quill {
    fn agent(&self) -> Agent {
        AGENT
    }
}

impl TranscriptFormat for Quill {
    fn parse(&self, record: &Object<'_>, sink: &mut Sink<'_>) {
        sink.recognised = true;
        match record.word("kind") {
            "title" => sink.human_title(record.string("text")),
            "typed" => sink.say(Role::Human, record.string("text"), None),
            "injected" => sink.say(Role::Notice, record.string("text"), None),
            _ => {
                sink.reply(None);
                sink.say(Role::Assistant, record.string("text"), None);
            }
        }
    }
}

impl Reader for Quill {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        for (id, path) in found.list(&AGENT.home(machine).join("chats")) {
            if wanted.accepts(&id) {
                found.add(&Quill, &id, path, Status::Unknown);
            }
        }
    }
}

impl Addressee for Quill {}

impl Installer for Quill {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        vec![(
            AGENT.home(site.machine).join("config.json"),
            Content::Entries(vec![Entry::add("writable", site.mailbox)]),
        )]
    }

    fn note(&self) -> &'static str {
        "restart it"
    }
}

/// Quill's client takes events from a queue.
#[derive(Clone)]
struct Queue(Sender<String>);

impl Channel for Queue {
    fn name(&self) -> ChannelName {
        ChannelName::Other("quill".to_owned())
    }

    fn style(&mut self) -> Style {
        MONITOR
    }

    fn push(&mut self, text: &str, _so_far: Progress) -> Progress {
        self.0.send(text.to_owned()).unwrap();
        Progress::of_call(text, Ok(()))
    }
}

impl Integration for Queue {
    fn name(&self) -> &'static str {
        "quill"
    }

    fn plan(&self, context: &Context, request: &WatchRequest) -> Result<Option<Planned>> {
        let plan = Plan::new(context, request.id.clone().unwrap(), Some(AGENT), Rank::Integration, request);
        Ok(Some((Plan { hang_up: false, ..plan }, Box::new(self.clone()))))
    }
}

#[derive(Debug)]
struct NoWarnings;

impl Observer for NoWarnings {
    fn word(&self, hint: &Hint) -> String {
        format!("{hint:?}")
    }

    fn warn(&self, warning: Warning) {
        panic!("{warning:?}");
    }
}

/// Set in the scratch home of the test below.
const INSIDE: &str = "IN_SCRATCH_HOME";

/// The engine runs inside this test, which therefore starts itself again, in a scratch home and beside the binaries.
#[test]
fn a_made_up_agent_is_listed_read_set_up_sent_to_and_receipted() {
    if std::env::var_os(INSIDE).is_some() {
        return use_the_agent();
    }
    let (home, own) = (Home::new(), std::env::current_exe().unwrap());
    let install = r#"mkdir bin && ln -s "$(command -v ccarm)" "$(command -v ccmail)" bin && cp "$0" bin/tests"#;
    home.shell(install).arg(own).run().ok();
    home.cmd("tests made_up_agent").env(INSIDE, "1").run().ok().says("1 passed");
    assert!(home.path(".quill/chats").exists());
}

fn use_the_agent() {
    let context = Context::new(Machine::from_env(), &[&Quill], Arc::new(NoWarnings));
    let chats = AGENT.home(context.machine()).join("chats");
    std::fs::create_dir_all(&chats).unwrap();
    let mut transcript = File::create(chats.join("chat-0001")).unwrap();
    let mut record = |kind: &str, text: &str| writeln!(transcript, "{}", json!({"kind": kind, "text": text})).unwrap();
    record("title", "Fix the parser");
    record("typed", "why does it crash?");

    let sessions = context.roster().sessions;
    assert_eq!((sessions.len(), sessions[0].agent, sessions[0].title.as_deref()), (1, AGENT, Some("Fix the parser")));

    let mut conversation = Conversation::new(PEERS, ToolCalls::Omitted);
    conversation.update(sessions[0].transcript().unwrap()).unwrap();
    assert_eq!((conversation.turns[0].role, conversation.turns[0].text.as_str()), (Role::Human, "why does it crash?"));

    let (mut setup_record, config) =
        (SetupRecord::load(&context).unwrap(), AGENT.home(context.machine()).join("config.json"));
    assert!(is_installed(&context, &Quill));
    setup_record.apply(&context, changes::to_install(&context, &setup_record, &[&Quill], &[]).unwrap()).unwrap();
    assert!(std::fs::read_to_string(&config).unwrap().contains(context.mailbox_path.to_str().unwrap()));
    setup_record.apply(&context, changes::to_remove(&context, &setup_record, &[&Quill]).unwrap()).unwrap();
    assert!(!config.exists());

    let target = address::resolve(&context, "parser", Purpose::Send { sender: None }).unwrap();
    let ((queue, events), watchers_context) = (channel(), context.clone());
    let request = WatchRequest { id: Some(target.id.clone()), ..WatchRequest::default() };
    std::thread::spawn(move || {
        let (plan, channel) = Queue(queue).plan(&watchers_context, &request).unwrap().unwrap();
        watch::run(&watchers_context, plan, channel).unwrap();
    });
    let request = SendRequest {
        to: Recipients::Picked(&target),
        body: Some(b"the schema changed"),
        awaited: Some(Awaited::Seen),
        ..SendRequest::default()
    };
    let mut followed = until_some("a watcher", || send(&context, &request, &mut |_, _, _| {}).unwrap().awaited.pop());
    let event = events.recv_timeout(Duration::from_secs(60)).unwrap();
    assert!(event.contains("| the schema changed"), "{event}");

    let mut reaches =
        |state: State| until("the state", || followed.update().is_ok() && followed.message.status.state == state);
    reaches(State::Handed);
    record("injected", &event);
    record("reply", "noted");
    reaches(State::Seen);
}
