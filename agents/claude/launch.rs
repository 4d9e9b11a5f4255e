//! Starting a Claude Code session, and resuming one in the account that has it.

use std::os::unix::fs::MetadataExt;

use engine::care::launch::{Launch, Launcher, Presets, Prompt, Target};
use engine::context::Context;
use engine::failure::{Failure, Result};
use engine::powers::driving::last_mode;
use engine::powers::start::{Start, values_of};
use engine::repositories::converged::Links;
use session_core::Source;

use super::{AGENT, Claude, POWER_FLAGS};
use crate::claude::care::files::{home_of, project_folder};
use crate::common::words;

impl Launcher for Claude {
    fn arguments(&self, target: Target<'_>, prompt: Prompt<'_>, passed: &[String]) -> Vec<String> {
        let session = match target {
            Target::Existing(id) => words(["--resume", id]),
            Target::New { id, title } => {
                [words(["--session-id", id]), title.map_or(Vec::new(), |title| vec![format!("--name={title}")])]
                    .concat()
            }
        };
        let prompt = match prompt {
            Prompt::None => Vec::new(),
            Prompt::Opening(text) => words(["--", text]),
            Prompt::Headless(text) => words(["--print", "--", text]),
        };
        [&session, passed, &prompt].concat()
    }

    fn presets(&self) -> Presets {
        Presets::IdAndTitle
    }

    fn prepare(&self, context: &Context, source: &Source, launch: &mut Launch) -> Result<()> {
        let path = Links::original_of(context, &source.path).unwrap_or_else(|| source.path.clone());
        let (original, id) = (Source { path, ..source.clone() }, &source.id);
        let Some(home) = home_of(&original) else { return Ok(()) };
        // The client prefers the copy in its own directory's project folder, even if that copy is older.
        let first = project_folder(home, &launch.directory).join(format!("{id}.jsonl"));
        if first.metadata().is_ok_and(|meta| (meta.dev(), meta.ino()) != (source.stamp.device, source.stamp.inode)) {
            let (directory, first) = (launch.directory.display(), first.display());
            return Err(Failure::no(format!("in {directory}, Claude Code would continue an older copy: {first}"))
                .hint(format!("give the current one a directory of its own with: ccmail recover {id} --into DIR")));
        }
        if home != AGENT.home(context.machine()) {
            // Unset the variable for the default account. With `CLAUDE_CONFIG_DIR=~/.claude`, Claude Code would look
            // for that account's state in another place.
            let is_default = home == context.machine().home.join(".claude");
            launch.variable = Some(("CLAUDE_CONFIG_DIR", (!is_default).then(|| home.to_owned())));
        }
        Ok(())
    }

    /// The flags that restore the session's last permission mode, which Shift+Tab may have changed since the start.
    ///
    /// `plan`, `default` and `dontAsk` are restored unless the session started in `plan`. The looser `acceptEdits` and
    /// `auto` are restored only if the start was not recorded. `bypassPermissions` is never restored.
    fn last_mode_flags(&self, source: &Source, start: Option<&Start>) -> Vec<String> {
        let started_in_plan =
            start.is_some_and(|start| values_of(POWER_FLAGS, &start.limits, "--permission-mode") == ["plan"]);
        match last_mode(source).as_deref() {
            Some(mode @ ("plan" | "default" | "dontAsk")) if !started_in_plan => words(["--permission-mode", mode]),
            Some(mode @ ("acceptEdits" | "auto")) if start.is_none() => words(["--permission-mode", mode]),
            _ => Vec::new(),
        }
    }

    fn hint_for_lost_directory(&self, id: &str) -> String {
        format!("give it another with: ccmail recover {id} --into DIR")
    }

    fn takeover_command(&self, id: &str) -> Option<String> {
        Some(format!("ccmail adopt {id}"))
    }
}
