//! Builds the turns of a conversation from a transcript's events.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::event::{Detail, Event, Millis, Role};
use crate::sink::Sink;
use crate::transcript::{Cursor, Source};

/// The most titles, and the most directories, that are remembered for one transcript. At the limit,
/// the oldest but one is dropped.
const MAX_REMEMBERED: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub role: Role,
    pub text: String,
    pub time: Option<Millis>,
    /// Whether the turn is on a branch of the conversation that was rewound.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
    /// Who received the mail. Set only on a turn that is mail sent by the session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipients: Option<Box<Recipients>>,
    #[serde(skip)]
    pub(crate) anchor: Option<u64>,
}

/// The recipients of one `ccsend` command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipients {
    /// The recipients as the sender named them.
    pub to: String,
    /// The id of each recipient's message.
    pub messages: Vec<String>,
}

pub struct SentMail {
    pub text: String,
    pub recipients: Recipients,
}

impl Turn {
    /// A hash of the turn's content, by which the turn is recognised after its transcript is rewritten or moved.
    pub fn fingerprint(&self) -> u64 {
        xxhash_rust::xxh64::xxh64(self.text.as_bytes(), self.time.unwrap_or(0) * 8 + self.role as u64)
    }
}

/// How to recognise other sessions' words inside injected text and tool results. The caller supplies this, because this
/// crate knows no mail format.
#[derive(Clone, Copy, Debug)]
pub struct Peers {
    /// Text that every passage from another session contains, and that JSON does not escape.
    pub marker: &'static str,
    /// The text with which an automatic notice starts. Some agents record a notice as if the human had typed it.
    pub notice: &'static str,
    pub extract: fn(&str) -> Vec<String>,
    /// The name of the program that sends mail.
    pub program: &'static str,
    /// Finds the mail that a shell command sent, given the command and its output.
    pub sent: fn(&str, &str) -> Vec<SentMail>,
}

/// What a transcript says about its session, apart from the turns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Facts {
    /// Each title and whether a human set it, with the most recently used last.
    pub titles: Vec<(String, bool)>,
    /// The session's working directories, with the most recently used last.
    pub cwds: Vec<String>,
    /// The latest worktree that the client has moved the session into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    worktree: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues_in: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// The API error in which the last turn ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Facts {
    /// The worktree that the client moved the session into, unless the session has worked outside it since.
    pub fn current_worktree(&self) -> Option<&str> {
        let last = std::path::Path::new(self.cwds.last()?);
        self.worktree.as_deref().filter(|worktree| last.starts_with(worktree))
    }
}

/// Whether each tool call becomes a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolCalls {
    Omitted,
    Included,
}

pub struct Conversation {
    pub turns: Vec<Turn>,
    pub cursor: Cursor,
    pub(crate) facts: Facts,
    peers: Peers,
    tools: ToolCalls,
    /// For each anchor, the index of the turn that has it. An anchor is the id by which a rewind names a turn.
    anchors: HashMap<u64, usize>,
    /// The anchor to give the next turn, if that turn has no anchor of its own.
    mark: Option<u64>,
    /// The ids of the records read so far, which show whether a rewind points to before where reading began. `None`
    /// unless only the end of the transcript is being read.
    nodes: Option<HashSet<u64>>,
    /// When only the end of the transcript is read: how many turns came before the latest record that refers to the
    /// unread part. Those turns may have been rewound.
    unresolved: usize,
    /// The anchor of a rewind that is put off until the next event. If that event only replays an old prompt, nothing
    /// is rewound.
    rewind: Option<u64>,
    /// The latest time of any turn.
    latest: Option<Millis>,
}

impl Conversation {
    pub fn new(peers: Peers, tools: ToolCalls) -> Conversation {
        let (cursor, facts) = (Cursor::default(), Facts::default());
        Conversation {
            turns: Vec::new(),
            cursor,
            facts,
            peers,
            tools,
            anchors: HashMap::new(),
            mark: None,
            nodes: None,
            unresolved: 0,
            rewind: None,
            latest: None,
        }
    }

    pub(crate) fn resume(peers: Peers, turns: Vec<Turn>, cursor: Cursor, facts: Facts) -> Conversation {
        let anchors = turns.iter().enumerate().filter_map(|(at, turn)| Some((turn.anchor?, at))).collect();
        let latest = turns.iter().filter_map(|turn| turn.time).max();
        Conversation { turns, cursor, facts, anchors, latest, ..Conversation::new(peers, ToolCalls::Omitted) }
    }

    /// Reads what is new in `source`, or starts over if the part that was already read has changed.
    pub fn update(&mut self, source: &Source) -> Result<()> {
        if !source.continues(&self.cursor) {
            *self = Conversation::new(self.peers, self.tools);
        }
        if source.is_read(&self.cursor) { Ok(()) } else { self.read(source) }
    }

    fn read(&mut self, source: &Source) -> Result<()> {
        let detail = if self.tools == ToolCalls::Included || self.nodes.is_some() {
            Detail::Full
        } else {
            Detail::Prose { marker: self.peers.marker }
        };
        let (mut cursor, program) = (self.cursor.clone(), self.peers.program);
        let mut add = |event| self.add(event);
        let mut sink = Sink::new(source, detail, &mut add);
        sink.mail_program = Some(program);
        source.read_until(&mut cursor, u64::MAX, sink)?;
        self.apply_rewind();
        self.cursor = cursor;
        Ok(())
    }

    /// Reads only as much of the end of `source` as is needed to get `count` turns that `wanted` accepts.
    pub fn tail(
        source: &Source,
        peers: Peers,
        tools: ToolCalls,
        count: usize,
        wanted: impl Fn(&Turn) -> bool,
    ) -> Result<Conversation> {
        let mut conversation = Conversation::new(peers, tools);
        for cursor in source.windows() {
            conversation = Conversation {
                nodes: (cursor.offset() > 0).then(HashSet::new),
                cursor,
                ..Conversation::new(peers, tools)
            };
            conversation.read(source)?;
            // Do not count the window's first turn: the state that a parser carries between lines is unknown there.
            let sure = conversation.turns.get(conversation.unresolved + 1..).unwrap_or_default();
            if sure.iter().filter(|turn| wanted(turn)).count() >= count {
                break;
            }
        }
        conversation.nodes = None;
        Ok(conversation)
    }

    fn add(&mut self, event: Event) {
        if !matches!(event, Event::Said { .. }) {
            self.apply_rewind();
        }
        if event.clears_error() {
            self.facts.error = None;
        }
        match event {
            Event::Said { role: Role::Human | Role::Peer, text, time, anchor }
                if text.starts_with(self.peers.notice) =>
            {
                self.push(Role::Notice, text, time, anchor)
            }
            Event::Said { role: role @ (Role::Notice | Role::Peer), text, time, anchor } => {
                let was_mail = self.add_peers(&text, time);
                if !was_mail {
                    self.push(role, text, time, anchor);
                }
            }
            Event::Said { role: Role::Human, text, time, anchor } if text.trim_start().starts_with('<') => {
                let (context, words) = split_app_context(&text);
                let mut anchor = anchor;
                for (role, part) in [(Role::Notice, context), (Role::Human, words)] {
                    if !part.is_empty() {
                        self.push(role, part.to_owned(), time, anchor.take());
                    }
                }
            }
            Event::Said { role, text, time, anchor } => self.push(role, text, time, anchor),
            Event::Quoted { role, text, time } => self.push(role, text, time, None),
            Event::MailCommand { command, output, time } => {
                for SentMail { text, recipients } in (self.peers.sent)(&command, &output) {
                    let recipients = Some(Box::new(recipients));
                    self.push_turn(Turn { role: Role::Sent, text, time, abandoned: false, recipients, anchor: None });
                }
            }
            Event::LocalCommand { text, time } => self.push(Role::Human, text, time, None),
            Event::Output { text, time, .. } => _ = self.add_peers(&text, time),
            Event::Call { name, input, time, .. } if self.tools == ToolCalls::Included => {
                let line = input.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
                self.push(Role::Tool, name.chars().chain(line).collect(), time, None);
            }
            Event::Title { text, human } => remember(&mut self.facts.titles, (text, human)),
            Event::Cwd(cwd) => remember(&mut self.facts.cwds, cwd),
            Event::Worktree(path) => self.facts.worktree = Some(path),
            Event::Relocated(cwd) if self.facts.current_worktree().is_none() => remember(&mut self.facts.cwds, cwd),
            Event::GitBranch(branch) => self.facts.branch = Some(branch),
            Event::Failed(error, _) => self.facts.error = Some(error),
            Event::Team(team) => self.facts.team = Some(team),
            Event::ContinuedIn(id) => self.facts.continues_in = Some(id),
            Event::Reply(_) => self.facts.continues_in = None,
            Event::Node(node) => {
                if let Some(nodes) = &mut self.nodes {
                    nodes.insert(node);
                }
            }
            Event::Branch(anchors) => self.keep_branch(&anchors),
            Event::Mark(anchor) => {
                self.anchors.insert(anchor, self.turns.len());
                self.mark = Some(anchor);
            }
            Event::Dangling if self.nodes.is_some() => self.unresolved = self.turns.len(),
            Event::Rewind(anchor) => self.rewind = Some(anchor),
            Event::RewindPrompts(count) => {
                let prompts =
                    self.turns.iter().enumerate().rev().filter(|(_, turn)| turn.role == Role::Human && !turn.abandoned);
                if let Some(last) = count.checked_sub(1) {
                    self.abandon(prompts.map(|(at, _)| at).nth(last).unwrap_or(0));
                }
            }
            _ => {}
        }
    }

    fn apply_rewind(&mut self) {
        let Some(anchor) = self.rewind.take() else { return };
        match self.anchors.get(&anchor) {
            Some(&from) => self.abandon(from),
            None if self.nodes.as_ref().is_some_and(|nodes| !nodes.contains(&anchor)) => {
                self.unresolved = self.turns.len()
            }
            None => {}
        }
    }

    fn abandon(&mut self, from: usize) {
        for turn in self.turns.iter_mut().skip(from) {
            turn.abandoned = true;
        }
    }

    fn keep_branch(&mut self, anchors: &HashSet<u64>) {
        let mut abandoned = false;
        for turn in &mut self.turns {
            abandoned = turn.anchor.map_or(abandoned, |anchor| !anchors.contains(&anchor));
            turn.abandoned = abandoned;
        }
    }

    fn add_peers(&mut self, text: &str, time: Option<Millis>) -> bool {
        let passages = if text.contains(self.peers.marker) { (self.peers.extract)(text) } else { Vec::new() };
        let any = !passages.is_empty();
        for passage in passages {
            self.push(Role::Peer, passage, time, None);
        }
        any
    }

    fn push(&mut self, role: Role, text: String, time: Option<Millis>, anchor: Option<u64>) {
        self.push_turn(Turn { role, text, time, abandoned: false, recipients: None, anchor });
    }

    fn push_turn(&mut self, new: Turn) {
        let Turn { role, time, anchor, .. } = new;
        // After a compaction, a client can write old records again, with their old times.
        if time.is_some() && time < self.latest {
            if self.turns.iter().any(|turn| turn.time == time && turn.role == role && turn.text == new.text) {
                self.rewind = None;
                return;
            } else if role == Role::Assistant && self.nodes.is_some() {
                self.unresolved = self.turns.len();
            }
        }
        self.apply_rewind();
        self.latest = self.latest.max(time);
        let anchor = anchor.or(self.mark.take());
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, self.turns.len());
        }
        self.turns.push(Turn { anchor, ..new });
    }
}

/// Splits a prompt into the tagged blocks that an editor or another app put at its start, and what the person typed.
///
/// People type tags too, so only the tag names that apps are known to use count.
pub(crate) fn split_app_context(prompt: &str) -> (&str, &str) {
    const APP_TAGS: [&str; 11] = [
        "additional_data",
        "app_context",
        "attached_files",
        "editor_",
        "environment_",
        "ide_",
        "in_app_",
        "session_context",
        "system_instruction",
        "system_reminder",
        "workspace_",
    ];
    fn after_block(text: &str) -> Option<&str> {
        let tag = text.trim_start().strip_prefix('<')?.split(['>', ' ', '\n']).next()?;
        let is_apps = APP_TAGS.iter().any(|start| tag.replace('-', "_").starts_with(start));
        is_apps.then(|| Some(text.split_once(&format!("</{tag}>"))?.1.trim_start()))?
    }
    let words = std::iter::successors(Some(prompt), |text| after_block(text)).last().unwrap_or(prompt);
    (prompt[..prompt.len() - words.len()].trim(), words)
}

fn remember<T: PartialEq>(list: &mut Vec<T>, item: T) {
    list.retain(|known| *known != item);
    if list.len() == MAX_REMEMBERED {
        list.remove(1);
    }
    list.push(item);
}
