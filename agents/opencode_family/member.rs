//! The engine's traits, implemented once for opencode and all its forks.

use std::io;
use std::path::{Path, PathBuf};

use engine::addressee::Addressee;
use engine::autonomy::PowerFlag;
use engine::care::launch::{Launcher, Presets, Prompt, Target};
use engine::delivering::call_hook::CallHook;
use engine::delivering::extension::Extension;
use engine::failure::Result;
use engine::findings::Findings;
use engine::setup::edit::Entry;
use engine::setup::installer::{FileState, Installer, Site};
use engine::setup::record::Content;
use mailbox_core::internal::Endpoint;
use session_core::{Agent, AgentPart, Cursor, Found, Machine, Millis, Reader, Sink, Source, TranscriptFormat, Wanted};

use crate::common::arming_by_setup;

#[derive(Debug)]
pub(crate) struct Member {
    pub agent: Agent,
    pub tested_version: &'static str,
    /// Returns the static that holds this member. Each `Source` needs a `'static` reference to its format.
    pub itself: fn() -> &'static Member,
}

pub(crate) const fn extension(agent: Agent) -> Extension {
    Extension { agent, must_wait: Some(super::has_undone_turns) }
}

impl AgentPart for Member {
    fn agent(&self) -> Agent {
        self.agent
    }
}

impl CallHook for Member {}

impl Addressee for Member {
    fn power_flags(&self) -> &'static [PowerFlag] {
        super::POWER_FLAGS
    }
    fn arming(&self, _session: &Endpoint) -> String {
        arming_by_setup(self.agent)
    }
}

impl Launcher for Member {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        super::arguments(target, prompt, passed)
    }

    fn presets(&self) -> Presets {
        Presets::Nothing
    }
}

impl Installer for Member {
    fn files(&self, site: &Site<'_>, _accepted: Vec<Entry>) -> Vec<(PathBuf, Content)> {
        site.with_shared_skills([super::plugin(self.agent, site)])
    }

    fn check(&self, _machine: &Machine, _home: &Path, _files: FileState, findings: &mut Findings) -> Result<()> {
        super::check_switches(self.agent, findings);
        Ok(())
    }

    fn note(&self) -> &'static str {
        "a session is reachable from its first prompt after a restart"
    }

    fn tested_version(&self) -> Option<&'static str> {
        Some(self.tested_version)
    }
}

impl Reader for Member {
    fn discover(&self, machine: &Machine, wanted: Wanted<'_>, found: &mut Found) {
        super::discover((self.itself)(), machine, wanted, found);
    }

    fn side_titles(&self, _machine: &Machine, source: &Source) -> Vec<(String, bool)> {
        super::titles(source)
    }
}

impl TranscriptFormat for Member {
    fn read(&self, source: &Source, _cursor: &mut Cursor, _end: u64, sink: &mut Sink<'_>) -> io::Result<()> {
        super::read(source, sink)
    }

    fn created_at(&self, source: &Source) -> Option<Millis> {
        super::created_at(source)
    }

    fn subagents(&self, session: &Source) -> Vec<(Source, String)> {
        super::subagents(session)
    }
}
