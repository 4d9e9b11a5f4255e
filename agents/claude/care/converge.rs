//! `ccmail converge`: hard links that show all of a repository's sessions in its main checkout's resume picker.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use engine::context::{Context, Effect};
use engine::failure::{Failure, Result};
use engine::observer::Warning;
use engine::repositories::converged::{Link, Links};
use engine::repositories::here::Here;
use engine::repositories::repository::Repository;
use mailbox_core::fault;
use schemars::JsonSchema;
use serde::Serialize;
use session_core::{Session, Source};

use crate::claude::AGENT;
use crate::claude::care::files::{home_of, is_subagent_worktree, project_folder};

/// The drawback of the links, as told to the user.
pub const PRICE: &str = "With two links, claude --resume ID fails from an unrelated directory. ccmail resume still works. To remove them: ccmail converge --undo";
pub const LIVE_PRICE: &str = "A live worktree's session may now show in only one of its two pickers.";

/// What `converge` has linked, removed and left out.
#[derive(Default, Serialize, JsonSchema)]
pub struct Convergence {
    /// The links that were made.
    #[serde(serialize_with = "as_text")]
    pub linked: Vec<PathBuf>,
    /// The links that were removed.
    #[serde(serialize_with = "as_text")]
    pub unlinked: Vec<PathBuf>,
    /// How many sessions needed no link.
    pub already_there: usize,
    /// How many sessions of live worktrees were left out.
    pub live_worktrees: usize,
    /// How many sessions of subagents' worktrees were left out.
    pub subagent_worktrees: usize,
    /// How many subagents' transcripts were left out.
    pub subagent_files: usize,
    /// How many `.live.jsonl` files were left out.
    pub live_files: usize,
    /// What could not be linked, and why.
    pub skipped: Vec<String>,
    #[serde(skip)]
    pub main: PathBuf,
}

fn as_text<S: serde::Serializer>(paths: &[PathBuf], serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConvergeTask {
    /// Link the sessions of deleted worktrees and of other accounts.
    Link,
    /// Also link the sessions of worktrees that still exist.
    LinkLiveWorktrees,
    Undo,
}

struct Converging<'a> {
    context: &'a Context,
    task: ConvergeTask,
    effect: Effect,
    repository: Repository,
    main: PathBuf,
    links_made: Links,
    outcome: Convergence,
}

/// Does `task` for the repository that the current directory is in.
pub fn run(context: &Context, task: ConvergeTask, effect: Effect) -> Result<Convergence> {
    let repository =
        Repository::around(Path::new(".")).ok_or_else(|| Failure::no("this directory is in no git repository"))?;
    let main =
        repository.main_checkout().ok_or_else(|| Failure::no("this repository is bare, so it has no main checkout"))?;
    let _one_at_a_time = repository.lock()?;
    let mut run = Converging {
        context,
        task,
        effect,
        links_made: Links::load(context, &main)?,
        repository,
        main,
        outcome: Convergence::default(),
    };
    if task == ConvergeTask::Undo { run.undo() } else { run.link() }?;
    Ok(Convergence { main: run.main, ..run.outcome })
}

impl Converging<'_> {
    fn save(&self) -> Result<()> {
        if self.effect == Effect::DryRun { Ok(()) } else { self.links_made.save(self.context) }
    }

    fn belongs(here: &Here, session: &Session) -> bool {
        let ours = |directory: &PathBuf| here.has_directory(directory);
        session
            .cwd
            .as_ref()
            .is_some_and(|cwd| ours(cwd) || (!cwd.exists() && session.directories.first().is_some_and(ours)))
    }

    fn link(&mut self) -> Result<()> {
        let context = self.context;
        let (before, live) = (self.links_made.clone(), self.repository.worktrees());
        self.links_made.worktrees.extend(live.clone());
        let here = Here::current(context)?;
        let mut only_claude = context.clone();
        only_claude.finder.only = Some(AGENT);
        let (roster, home) = (only_claude.roster(), AGENT.home(context.machine()));
        let (folder, mut wanted, mut folders) = (project_folder(&home, &self.main), Vec::new(), BTreeSet::new());
        for session in roster.sessions.iter().filter(|session| Converging::belongs(&here, session)) {
            let (Some(source), Some(cwd)) = (session.transcript(), &session.cwd) else { continue };
            let link = folder.join(source.path.file_name().unwrap_or_default());
            let there = link.symlink_metadata().ok().map(|meta| (meta.dev(), meta.ino()));
            if there == Some((source.stamp.device, source.stamp.inode)) {
                self.outcome.already_there += 1;
                continue;
            }
            folders.extend(source.path.parent());
            self.outcome.subagent_files += source.format.subagents(source).len();
            if is_subagent_worktree(cwd) {
                self.outcome.subagent_worktrees += 1;
            } else if cwd.exists() && live.iter().any(|tree| cwd.starts_with(tree)) {
                if self.task == ConvergeTask::LinkLiveWorktrees {
                    wanted.push((source, link))
                } else {
                    self.outcome.live_worktrees += 1
                }
            } else if !cwd.exists() || home_of(source) != Some(&home) {
                wanted.push((source, link));
            }
        }
        if wanted.iter().any(|(source, _)| {
            live.iter().any(|tree| !tree.exists() && source.path.starts_with(project_folder(&home, tree)))
        }) {
            context.warn(Warning::Note(
                "git still lists a deleted worktree, and its sessions stay out of the picker until you run: git worktree prune".to_owned(),
            ));
        }
        let is_live_file = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().ends_with(".live.jsonl");
        self.outcome.live_files = folders
            .iter()
            .filter_map(|folder| fs::read_dir(folder).ok())
            .flatten()
            .flatten()
            .filter(is_live_file)
            .count();

        let (collisions, wanted): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|(_, link)| link.symlink_metadata().is_ok());
        self.outcome.skipped.extend(
            collisions.iter().map(|(source, link)| format!("{}: another file is at {}", source.id, link.display())),
        );
        // Record the links before making them, so that a killed run leaves no link that `--undo` does not know.
        self.links_made.links.extend(
            wanted.iter().map(|(source, link)| {
                (link.clone(), Link { inode: source.stamp.inode, original: source.path.clone() })
            }),
        );
        if self.links_made != before {
            self.save()?;
        }
        let recorded = self.links_made.clone();
        for (source, link) in wanted {
            match if self.effect == Effect::DryRun { Ok(()) } else { make_link(source, &link) } {
                Ok(()) => self.outcome.linked.push(link),
                Err(error) => {
                    let reason = if error.kind() == ErrorKind::CrossesDevices {
                        "it is on another filesystem".to_owned()
                    } else {
                        error.to_string()
                    };
                    self.outcome.skipped.push(format!("{}: {reason}", source.id));
                    self.links_made.links.remove(&link);
                }
            }
        }
        if self.links_made == recorded { Ok(()) } else { self.save() }
    }

    fn undo(&mut self) -> Result<()> {
        for (link, made) in std::mem::take(&mut self.links_made.links) {
            // If the link is gone, or another file has taken its path, there is nothing of ours to remove.
            if !made.is_at(&link) {
                continue;
            }
            let removal = || {
                if self.effect == Effect::DryRun {
                    Ok(())
                } else {
                    fault::point(None).and_then(|()| fs::remove_file(&link))
                }
            };
            // Remove the link only if the original path still holds the file. The link count is not enough: a hard link
            // elsewhere, such as in a backup, would not keep the session visible.
            match made.is_at(&made.original).then(removal) {
                Some(Ok(())) => self.outcome.unlinked.push(link),
                Some(Err(error)) => {
                    self.outcome.skipped.push(format!("{}: {error}", link.display()));
                    self.links_made.links.insert(link, made);
                }
                None => self.outcome.skipped.push(format!(
                    "{}: the original is gone, so this may be the transcript's last name",
                    link.display()
                )),
            }
        }
        self.save()
    }
}

fn make_link(source: &Source, link: &Path) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(link.parent().unwrap_or(link))?;
    fault::point(None)?;
    // Resolve symlinks first. A hard link to a symlink would not keep the transcript alive, and a relative symlink
    // could point elsewhere from its new folder.
    fs::hard_link(source.path.canonicalize()?, link)?;
    if link.symlink_metadata()?.ino() == source.stamp.inode {
        Ok(())
    } else {
        Err(std::io::Error::other("it was replaced while it was being linked"))
    }
}
