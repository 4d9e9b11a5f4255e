//! `ccmail converge`: hard links that put a repository's scattered sessions in its main checkout's picker.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ccmail::cli::ccmail::Converge;
use ccmail::failure::{Exit, Failure, Result};
use ccmail::output::{Out, count, warn};
use ccmail::repository::Repository;
use ccmail::world::{World, warn_skipped};
use mailbox_core::fault;
use serde::Serialize;
use serde_json::json;
use session_core::{Agent, Session, Source, claude};

use super::links::{Link, Links};

const PRICE: &str = "With two links, claude --resume ID fails from an unrelated directory. ccmail resume still works. To remove them: ccmail converge --undo";
const LIVE_PRICE: &str = "A live worktree's session may now show in only one of its two pickers.";

#[derive(Default, Serialize)]
struct Outcome {
    linked: Vec<PathBuf>,
    unlinked: Vec<PathBuf>,
    already_there: usize,
    live_worktrees: usize,
    subagent_worktrees: usize,
    subagent_files: usize,
    live_files: usize,
    skipped: Vec<String>,
}

struct Run<'a> {
    world: &'a World,
    args: &'a Converge,
    repository: Repository,
    main: PathBuf,
    ledger: Links,
    outcome: Outcome,
}

pub fn run(world: &World, args: &Converge, json: bool) -> Result<Exit> {
    let repository =
        Repository::around(Path::new(".")).ok_or_else(|| Failure::no("this directory is in no git repository"))?;
    let main =
        repository.main_checkout().ok_or_else(|| Failure::no("this repository is bare, so it has no main checkout"))?;
    let _one_at_a_time = repository.lock()?;
    let mut run =
        Run { world, args, ledger: Links::load(world, &main)?, repository, main, outcome: Outcome::default() };
    if args.undo { run.undo() } else { run.link() }?;
    run.report(json)
}

impl Run<'_> {
    fn save(&self) -> Result<()> {
        if self.args.dry_run { Ok(()) } else { self.ledger.save(self.world) }
    }

    fn belongs(&self, session: &Session) -> bool {
        let ours = |directory: &PathBuf| {
            self.repository.contains(directory)
                || (!directory.exists() && self.ledger.worktrees.iter().any(|tree| directory.starts_with(tree)))
        };
        session
            .cwd
            .as_ref()
            .is_some_and(|cwd| ours(cwd) || (!cwd.exists() && session.directories.first().is_some_and(ours)))
    }

    fn link(&mut self) -> Result<()> {
        let world = self.world;
        let (before, live) = (self.ledger.clone(), self.repository.worktrees());
        self.ledger.worktrees.extend(live.clone());
        let mut only_claude = world.clone();
        only_claude.machine.agent = Some(Agent::Claude);
        let (roster, home) = (only_claude.roster(), Agent::Claude.home(&world.machine));
        warn_skipped(&roster);
        let (folder, mut wanted, mut folders) =
            (claude::project_folder(&home, &self.main), Vec::new(), BTreeSet::new());
        for session in roster.sessions.iter().filter(|session| self.belongs(session)).collect::<Vec<_>>() {
            let (Some(source), Some(cwd)) = (session.transcript(), &session.cwd) else { continue };
            let link = folder.join(source.path.file_name().unwrap_or_default());
            let there = link.symlink_metadata().ok().map(|meta| (meta.dev(), meta.ino()));
            if there == Some((source.stamp.device, source.stamp.inode)) {
                self.outcome.already_there += 1;
                continue;
            }
            folders.extend(source.path.parent());
            self.outcome.subagent_files += claude::subagents(source).len();
            if claude::is_subagent_worktree(cwd) {
                self.outcome.subagent_worktrees += 1;
            } else if cwd.exists() && live.iter().any(|tree| cwd.starts_with(tree)) {
                if self.args.live_worktrees { wanted.push((source, link)) } else { self.outcome.live_worktrees += 1 }
            } else if !cwd.exists() || claude::home_of(source) != Some(&home) {
                wanted.push((source, link));
            }
        }
        if wanted.iter().any(|(source, _)| {
            live.iter().any(|tree| !tree.exists() && source.path.starts_with(claude::project_folder(&home, tree)))
        }) {
            warn(
                "note: git still lists a deleted worktree, and its sessions stay out of the picker until you run: git worktree prune",
            );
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
        // The ledger comes first, so that a kill leaves no link that --undo does not know.
        self.ledger.links.extend(
            wanted.iter().map(|(source, link)| {
                (link.clone(), Link { inode: source.stamp.inode, original: source.path.clone() })
            }),
        );
        if self.ledger != before {
            self.save()?;
        }
        let recorded = self.ledger.clone();
        for (source, link) in wanted {
            match if self.args.dry_run { Ok(()) } else { make_link(source, &link) } {
                Ok(()) => self.outcome.linked.push(link),
                Err(error) => {
                    let reason = if error.kind() == ErrorKind::CrossesDevices {
                        "it is on another filesystem".to_owned()
                    } else {
                        error.to_string()
                    };
                    self.outcome.skipped.push(format!("{}: {reason}", source.id));
                    self.ledger.links.remove(&link);
                }
            }
        }
        if self.ledger == recorded { Ok(()) } else { self.save() }
    }

    fn undo(&mut self) -> Result<()> {
        for (link, made) in std::mem::take(&mut self.ledger.links) {
            // A file that is gone, or is another one now, is no longer converge's.
            if !made.is_at(&link) {
                continue;
            }
            let removal =
                || if self.args.dry_run { Ok(()) } else { fault::point(None).and_then(|()| fs::remove_file(&link)) };
            // Another name elsewhere, such as a backup's, would not keep the session in sight.
            match made.is_at(&made.original).then(removal) {
                Some(Ok(())) => self.outcome.unlinked.push(link),
                Some(Err(error)) => {
                    self.outcome.skipped.push(format!("{}: {error}", link.display()));
                    self.ledger.links.insert(link, made);
                }
                None => self.outcome.skipped.push(format!(
                    "{}: the original is gone, so this may be the transcript's last name",
                    link.display()
                )),
            }
        }
        self.save()
    }

    fn report(&self, json: bool) -> Result<Exit> {
        let (outcome, mut out) = (&self.outcome, Out::default());
        outcome.skipped.iter().for_each(|problem| warn(format!("skipped {problem}")));
        let (would, linked) = (if self.args.dry_run { "would " } else { "" }, outcome.linked.len());
        if json {
            out.json(&json!(outcome))?;
        } else if self.args.quiet {
        } else if self.args.undo {
            out.line(format!(
                "{would}remove{} {}",
                if self.args.dry_run { "" } else { "d" },
                count(outcome.unlinked.len(), "link")
            ))?;
        } else {
            let left_out = [
                (outcome.live_worktrees, "live-worktree session"),
                (outcome.subagent_worktrees, "subagent-worktree session"),
                (outcome.subagent_files, "subagents/ file"),
                (outcome.live_files, ".live.jsonl file"),
            ];
            let left_out: Vec<String> =
                left_out.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun)).collect();
            let left_out =
                if left_out.is_empty() { String::new() } else { format!("; left out {}", left_out.join(", ")) };
            let verb = if self.args.dry_run { "would link" } else { "linked" };
            out.line(format!("{verb} {} into {}{left_out}", count(linked, "session"), self.main.display()))?;
            if linked > 0 {
                out.line(format!(
                    "{}{PRICE}",
                    if self.args.live_worktrees { format!("{LIVE_PRICE} ") } else { String::new() }
                ))?;
            }
        }
        Ok(Exit::Done)
    }
}

fn make_link(source: &Source, link: &Path) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(link.parent().unwrap_or(link))?;
    fault::point(None)?;
    // A link to a symlink would not keep the transcript alive, and could point elsewhere from its new folder.
    fs::hard_link(source.path.canonicalize()?, link)?;
    if link.symlink_metadata()?.ino() == source.stamp.inode {
        Ok(())
    } else {
        Err(std::io::Error::other("it was replaced while it was being linked"))
    }
}
