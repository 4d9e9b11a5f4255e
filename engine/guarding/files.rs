//! Decides which files a session may mail with no prompt: files in its project that are not hidden, and that none of
//! the user's rules restricts.

use std::path::{Component, Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use regex::Regex;

/// The shell may expand a word that contains one of these characters.
const EXPANDED: [char; 6] = ['$', '`', '{', '*', '?', '['];

/// What one of the user's rules says about reading a file, ordered from mildest to strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restriction {
    Ask,
    Deny,
}

enum Matcher {
    Everything,
    Paths(Gitignore),
    /// The regex is matched against the text that the function makes from a path.
    Text(Regex, fn(&Path) -> String),
}

/// The user's rules on reading files, in one form for every agent.
#[derive(Default)]
pub struct FileRules(Vec<(Matcher, Restriction)>);

/// The folders to which a rule's path can be relative.
pub struct Anchors<'a> {
    pub home: &'a Path,
    /// The folder where the session started, and the folder where it is now.
    pub working: &'a [&'a Path],
    /// The folder of the settings file that has the rule.
    pub settings: Option<&'a Path>,
}

impl FileRules {
    /// Adds a rule that covers every file. Used for settings that cannot be understood, and so could cover any file.
    pub fn add_everything(&mut self, restriction: Restriction) {
        self.0.push((Matcher::Everything, restriction));
    }

    /// Adds lines in the syntax of `.gitignore`, as they would apply in `root`.
    pub fn add_lines(&mut self, root: &Path, lines: &str, restriction: Restriction) {
        // A file is looked up both as written and with its symlinks resolved, so add both forms of `root`.
        for root in [root.to_owned()].into_iter().chain(root.canonicalize().ok().filter(|real| real != root)) {
            let mut builder = GitignoreBuilder::new(root);
            let is_understood = builder.case_insensitive(cfg!(target_os = "macos")).is_ok()
                && lines.lines().all(|line| builder.add_line(None, line).is_ok());
            match builder.build() {
                Ok(paths) if is_understood => self.0.push((Matcher::Paths(paths), restriction)),
                _ => self.add_everything(Restriction::Ask),
            }
        }
    }

    /// Adds the path of a rule such as `Read(./secrets/**)`: `//` is the root, and `~/` the home folder.
    pub fn add_path(&mut self, path: &str, anchors: &Anchors<'_>, restriction: Restriction) {
        let (roots, line): (Vec<&Path>, String) = if let Some(rest) = path.strip_prefix("//") {
            (vec![Path::new("/")], format!("/{rest}"))
        } else if let Some(rest) = path.strip_prefix("~/") {
            (vec![anchors.home], format!("/{rest}"))
        } else if path.starts_with('/') {
            (anchors.working.iter().copied().chain(anchors.settings).collect(), path.to_owned())
        } else if path.starts_with("../") {
            let resolve = |folder: &&Path| without_dots(&folder.join(path)).to_string_lossy().into_owned();
            (vec![Path::new("/")], anchors.working.iter().map(resolve).collect::<Vec<_>>().join("\n"))
        } else {
            // Clients differ on the depth at which a relative path matches, so match it at any depth.
            (anchors.working.to_vec(), format!("**/{}", path.trim_start_matches("./")))
        };
        for root in roots {
            self.add_lines(root, &line, restriction);
        }
    }

    /// Adds a rule that matches `pattern` against the text that `describe` makes from a path.
    pub fn add_regex(&mut self, pattern: &str, describe: fn(&Path) -> String, restriction: Restriction) {
        match Regex::new(pattern) {
            Ok(regex) => self.0.push((Matcher::Text(regex, describe), restriction)),
            Err(_) => self.add_everything(Restriction::Ask),
        }
    }

    /// The strictest restriction on the file at the absolute `path`.
    pub fn on(&self, path: &Path) -> Option<Restriction> {
        // The shell may expand a path with `*` or `$` in it into a file that a rule covers.
        let doubt = (!self.0.is_empty() && path.to_string_lossy().contains(EXPANDED)).then_some(Restriction::Ask);
        let spellings = [without_dots(path), resolved(path)];
        let covers = |matcher: &Matcher, path: &PathBuf| match matcher {
            Matcher::Everything => true,
            Matcher::Paths(paths) => path
                .strip_prefix(paths.path())
                .is_ok_and(|inside| paths.matched_path_or_any_parents(inside, false).is_ignore()),
            Matcher::Text(regex, describe) => regex.is_match(&describe(path)),
        };
        let applying = self.0.iter().filter(|(matcher, _)| spellings.iter().any(|path| covers(matcher, path)));
        applying.map(|(_, restriction)| *restriction).chain(doubt).max()
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            part => plain.push(part),
        }
    }
    plain
}

/// `path`, with symlinks resolved in the part that exists. An earlier command in the same script may create the rest.
pub fn resolved(path: &Path) -> PathBuf {
    let resolve = |base: &Path| {
        Some(base.canonicalize().ok()?.components().chain(path.strip_prefix(base).ok()?.components()).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// The project folder of a session that started in `start` and is now in `directory`. A worktree is its own project.
pub fn project<'a>(start: &'a Path, directory: &'a Path) -> &'a Path {
    if !directory.starts_with(start) {
        return directory;
    }
    let mut between = directory.ancestors().take_while(|folder| folder.starts_with(start));
    between.find(|folder| session_core::Checkout::is_top(folder)).unwrap_or(start)
}

/// Whether `path` certainly leads to a file inside `project`, with no hidden part in between.
pub fn is_plain_file_of(project: &Path, path: &Path) -> bool {
    let is_plain = |path: &Path, project: &Path| {
        let is_odd = |part: &str| part.starts_with(['.', '~']) || part.contains(EXPANDED);
        path.strip_prefix(project).is_ok_and(|inside| inside.iter().all(|part| !part.to_str().is_none_or(is_odd)))
    };
    is_plain(&without_dots(path), project) && is_plain(&resolved(path), &resolved(project))
}
