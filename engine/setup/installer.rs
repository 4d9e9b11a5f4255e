//! The trait that each agent implements so that `ccmail setup` installs its integration and `ccmail doctor` checks it.

use std::path::{Path, PathBuf};

use serde_json::Value;
use session_core::{Agent, AgentPart, Machine, variable};

use crate::autonomy::{ACCEPT_KEY, choices_path};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::findings::Findings;
use crate::platform::on_path;
use crate::setup::edit::{Entry, HARMLESSLY};
use crate::setup::record::{Content, read_settings};
use crate::wording::quote;

const SKILLS: [(&str, &str); 2] = [
    ("arm-inbox", include_str!("../../skills/arm-inbox/SKILL.md")),
    ("working-with-other-sessions", include_str!("../../skills/working-with-other-sessions/SKILL.md")),
];

pub trait Installer: AgentPart {
    /// The files that the agent needs. `accepted` has the entries of the optional settings that the user has agreed to.
    fn files(&self, site: &Site<'_>, accepted: Vec<Entry>) -> Vec<(PathBuf, Content)>;

    /// The agent's home that this shell's variables name, and then each home that was set up before.
    fn homes(&self, machine: &Machine) -> Vec<PathBuf> {
        self.agent().homes(machine)
    }

    /// What the user should know before agreeing to set this agent up.
    fn note(&self) -> &'static str;

    /// The agent's version that the live tests run. A test checks this against the version that the live tests install.
    fn tested_version(&self) -> Option<&'static str> {
        None
    }

    fn offers(&self) -> Vec<Offer> {
        vec![Offer::accept_in_bypass()]
    }

    /// If the channel that set-up normally installs cannot work here: the reason, and the command that sets up another.
    fn detour(&self, _context: &Context, _version: &dyn Fn() -> Option<String>) -> Option<(String, String)> {
        None
    }

    /// Whether `value` in the list `key` is a rule that an earlier release's set-up wrote, and this release's does not.
    fn is_retired(&self, _key: &str, _value: &str) -> bool {
        false
    }

    /// Whether `home` shows that the agent is used on this machine, even if the agent is not on PATH.
    fn is_in_use(&self, home: &Path) -> bool {
        home.is_dir()
    }

    /// Looks for settings that keep mail from the agent even when ccmail's files are in place.
    fn check(&self, _machine: &Machine, _home: &Path, _files: FileState, _findings: &mut Findings) -> Result<()> {
        Ok(())
    }
}

pub fn is_installed(context: &Context, installer: &dyn Installer) -> bool {
    on_path(installer.agent().command()).is_some()
        || installer.homes(context.machine()).iter().any(|home| installer.is_in_use(home))
}

/// The homes to set up and to check. A default home that was never used is left out if the agent has another home.
pub fn homes_to_set_up(machine: &Machine, installer: &dyn Installer) -> Vec<PathBuf> {
    let mut homes = installer.homes(machine);
    let is_default = installer.agent().facts().home_variable.is_some_and(|(name, _)| variable(name).is_none());
    if homes.len() > 1 && is_default && !installer.is_in_use(&homes[0]) {
        homes.remove(0);
    }
    homes
}

/// Whether set-up has anything left to change for an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileState {
    Current,
    Outdated,
}

/// An optional setting, which set-up makes only if the user agrees.
pub struct Offer {
    /// The flag of `ccmail setup` that accepts the offer.
    pub flag: &'static str,
    pub explanation: &'static str,
    /// The settings file that gets `entries`, relative to the agent's home. With `None`, the entries go in ccmail's own
    /// file of choices for the agent.
    pub file: Option<&'static str>,
    pub entries: Vec<Entry>,
    /// Whether set-up suggests the offer by itself. Otherwise the user has to pass `flag`.
    pub is_proposed: bool,
}

impl Offer {
    /// The offer to accept mail in sessions that never prompt, for an agent with no inbound setting of its own.
    pub fn accept_in_bypass() -> Offer {
        Offer {
            flag: "--accept-in-bypass",
            explanation: "A session that acts with no prompt and no sandbox, as pi, opencode and Kilo do by default and others with --yolo, \
                          would do for a sandboxed or prompting session what that one may not. So such mail to it is held, unless you accept that.",
            file: None,
            entries: vec![Entry::set(ACCEPT_KEY, true)],
            is_proposed: true,
        }
    }

    fn settings(&self, machine: &Machine, agent: Agent) -> Value {
        let path = self.file.map_or_else(|| choices_path(machine, agent), |file| agent.home(machine).join(file));
        read_settings(&path).unwrap_or_default()
    }

    /// Whether the user's settings already give each of the offer's keys some value.
    pub fn is_decided(&self, machine: &Machine, agent: Agent) -> bool {
        let settings = self.settings(machine, agent);
        self.entries.iter().all(|entry| settings.pointer(&format!("/{}", entry.key.replace('.', "/"))).is_some())
    }

    pub fn is_in_force(&self, machine: &Machine, agent: Agent) -> bool {
        let settings = self.settings(machine, agent);
        self.entries.iter().all(|entry| entry.is_in(&settings))
    }
}

/// The paths on this machine that set-up writes into an agent's files.
pub struct Site<'a> {
    pub machine: &'a Machine,
    /// The agent's home that is being set up.
    pub home: PathBuf,
    pub mailbox: &'a str,
    pub ccarm: String,
    pub ccmail: String,
    /// The flags of the agent's offers that the user has accepted, now or earlier.
    pub taken: Vec<&'static str>,
}

impl<'a> Site<'a> {
    pub fn of(context: &'a Context) -> Result<Site<'a>> {
        let (ccarm, ccmail) = (binary("ccarm")?, binary("ccmail")?);
        let mailbox = utf8(&context.mailbox_path)?;
        Ok(Site { machine: context.machine(), home: PathBuf::new(), mailbox, ccarm, ccmail, taken: Vec::new() })
    }

    /// The files that `installer` needs, across all of its agent's homes.
    pub fn files_of(&mut self, installer: &dyn Installer, accepted: &[Entry]) -> Vec<(PathBuf, Content)> {
        let mut files = Vec::new();
        for home in homes_to_set_up(self.machine, installer) {
            self.home = home;
            files.extend(installer.files(self, accepted.to_vec()));
        }
        files
    }

    /// Fills in `template`, for a file that is wholly ccmail's. Each placeholder must be inside a JSON or JavaScript
    /// string.
    pub fn fill(&self, template: &str) -> Content {
        let fields = [
            ("@CCARM@", quote(&self.ccarm)),
            ("@CCMAIL@", quote(&self.ccmail)),
            ("@CCARM_PATH@", (&self.ccarm).into()),
            ("@CCMAIL_PATH@", (&self.ccmail).into()),
            ("@HARMLESSLY@", HARMLESSLY.into()),
            ("@VERSION@", env!("CARGO_PKG_VERSION").into()),
        ];
        Content::Whole(fields.iter().fold(template.to_owned(), |text, (placeholder, value)| {
            let encoded = Value::from(&**value).to_string();
            text.replace(placeholder, &encoded[1..encoded.len() - 1])
        }))
    }

    /// `files`, plus ccmail's skills in `~/.agents/skills`, which several agents read.
    pub fn with_shared_skills(&self, files: impl IntoIterator<Item = (PathBuf, Content)>) -> Vec<(PathBuf, Content)> {
        files.into_iter().chain(skills_in(&self.machine.home.join(".agents/skills"))).collect()
    }
}

pub fn skills_in(folder: &Path) -> [(PathBuf, Content); 2] {
    SKILLS.map(|(name, text)| (folder.join(name).join("SKILL.md"), Content::Whole(text.to_owned())))
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Failure::no(format!("{} is not UTF-8, so no settings file can hold it", path.display())))
}

/// The absolute path of one of ccmail's binaries, since hooks may run with a different PATH. The path found on PATH is
/// preferred, because a package manager keeps that path the same across upgrades.
fn binary(name: &str) -> Result<String> {
    let beside = std::env::current_exe()?.with_file_name(name);
    let real = beside.canonicalize().map_err(Failure::at(&beside))?;
    Ok(utf8(&on_path(name).filter(|found| found.canonicalize().is_ok_and(|found| found == real)).unwrap_or(beside))?
        .to_owned())
}
