//! Finds the sessions that a person could mean by a title, a directory or a branch.

use std::path::Path;

use crate::branch::Branches;
use crate::checkout::Checkout;
use crate::session::Session;

/// The shortest id prefix that a command may act on.
pub const MIN_PREFIX: usize = 6;

/// The `candidates` whose title is `query`, or else those whose title has the words of `query` in a row.
pub fn by_title<'a, T>(query: &str, candidates: &'a [T], title_of: impl Fn(&T) -> Option<&str>) -> Vec<&'a T> {
    let query = query.trim().to_lowercase();
    let with_title = |is_named: &dyn Fn(&str) -> bool| {
        Vec::from_iter(candidates.iter().filter(|candidate| title_of(candidate).is_some_and(is_named)))
    };
    let whole = with_title(&|title| title.to_lowercase() == query);
    if whole.is_empty() { with_title(&|title| has_words(title, &query)) } else { whole }
}

/// The sessions that `query` names by title, or else by an earlier title or by directory.
pub fn by_words<'a>(query: &str, sessions: &[&'a Session]) -> Vec<&'a Session> {
    let titled = by_title(query, sessions, |session| session.title.as_deref());
    if !titled.is_empty() {
        return titled.into_iter().copied().collect();
    }
    let query = query.trim().to_lowercase();
    let is_named = |session: &&Session| {
        session.former_titles.iter().any(|title| has_words(title, &query))
            || session.cwd.as_ref().is_some_and(|cwd| names_directory(&query, cwd))
    };
    sessions.iter().copied().filter(is_named).collect()
}

/// The sessions whose branch is exactly `query`, or else those whose branch has `query` as whole words.
pub fn by_branch<'a>(query: &str, sessions: &[&'a Session], branches: &Branches) -> Vec<&'a Session> {
    let query = query.trim().to_lowercase();
    let on_branch = |is_named: &dyn Fn(String) -> bool| {
        Vec::from_iter(sessions.iter().copied().filter(|session| branches.of(session).is_some_and(is_named)))
    };
    let whole = on_branch(&|branch| branch.to_lowercase() == query);
    if whole.is_empty() { on_branch(&|branch| has_words(&branch, &query)) } else { whole }
}

/// The sessions whose id starts with `query`, or whose titles, directory or branch contain `query` anywhere. The match
/// is loose, so only a command that just reads may use it.
pub fn by_fragment<'a>(query: &str, sessions: &[&'a Session], branches: &Branches) -> Vec<&'a Session> {
    let query = query.trim().to_lowercase();
    let named = |session: &Session| {
        let names = session.title.clone().into_iter().chain(other_names(session));
        names.chain(branches.of(session)).any(|name| name.to_lowercase().contains(&query))
    };
    sessions
        .iter()
        .copied()
        .filter(|session| !query.is_empty() && (session.id.to_lowercase().starts_with(&query) || named(session)))
        .collect()
}

fn other_names(session: &Session) -> impl Iterator<Item = String> {
    session.former_titles.iter().cloned().chain(session.cwd.iter().map(|cwd| cwd.to_string_lossy().into_owned()))
}

/// Whether `query` is whole words of the name of `directory` or of its repository, or is the end of its path.
///
/// The other folders in the path, such as `home` and `.claude/worktrees`, do not tell one session from another.
fn names_directory(query: &str, directory: &Path) -> bool {
    let is_named = |folder: &Path| folder.file_name().is_some_and(|name| has_words(&name.to_string_lossy(), query));
    is_named(directory)
        || directory.ancestors().any(|folder| is_named(folder) && Checkout::is_top(folder))
        || (query.contains(char::is_alphanumeric)
            && Path::new(&directory.to_string_lossy().to_lowercase()).ends_with(query))
}

/// Whether `text` holds `query` with no letter or digit joined to either end: `TOR-55` is not in `TOR-551`.
fn has_words(text: &str, query: &str) -> bool {
    let text = text.to_lowercase();
    let joined = |outside: Option<char>, inside: Option<char>| {
        outside.zip(inside).is_some_and(|(a, b)| a.is_alphanumeric() && b.is_alphanumeric())
    };
    query.contains(char::is_alphanumeric)
        && text.char_indices().filter(|(at, _)| text[*at..].starts_with(query)).any(|(at, _)| {
            !joined(text[..at].chars().next_back(), query.chars().next())
                && !joined(text[at + query.len()..].chars().next(), query.chars().next_back())
        })
}

#[cfg(test)]
mod tests {
    use super::by_title;

    #[test]
    fn a_title_is_matched_by_whole_words_in_a_row() {
        let titles = ["Plan TOR-55", "Fix TOR-551", "Delete old tests, keep the database", "api", "api tests"];
        for (query, expected) in [
            ("tor-55", vec!["Plan TOR-55"]),
            ("delete database", vec![]),
            ("keep the database", vec!["Delete old tests, keep the database"]),
            (" API ", vec!["api"]),
            ("tests", vec!["Delete old tests, keep the database", "api tests"]),
            ("data", vec![]),
            ("-", vec![]),
        ] {
            let found: Vec<&str> = by_title(query, &titles, |title| Some(title)).into_iter().copied().collect();
            assert_eq!(found, expected, "{query}");
        }
    }
}
