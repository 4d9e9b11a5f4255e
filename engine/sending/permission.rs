//! Which of a session's shell commands are only mail, and which need its user's consent.

use std::path::Path;

use crate::receipts::shell::{self, SimpleCommand};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One `ccsend`, in which the shell expands nothing.
    OnlyMail,
    /// It acts as another session, or sends a file from outside the project.
    BeyondMail,
    /// The agent's own rules decide.
    Other,
}

/// Patterns for an agent whose rules match a command's text. They come as near to [`Scope::BeyondMail`] as that can.
pub fn patterns_beyond_mail() -> Vec<String> {
    let paths =
        ["--file", "--attach"].map(|flag| ["=", " /", " .", " ~", " $"].map(|start| format!("ccsend *{flag}{start}*")));
    let others = ["ccsend *--as *", "ccsend *--as=*", "ccmail inbox *--as*", "ccmail watch *--as*"].map(str::to_owned);
    others.into_iter().chain(paths.into_iter().flatten()).collect()
}

/// The scope of `script`, if it is run in `directory`.
pub fn scope(script: &str, directory: &Path) -> Scope {
    let mut here = directory.to_owned();
    let mut is_beyond = |command: &SimpleCommand| {
        if command.program() == "cd" {
            here.push(command.words.get(1).map_or("~", String::as_str));
        }
        goes_beyond_mail(command, |path| may_be_private(&here.join(path), directory))
    };
    if shell::split(script).iter().any(&mut is_beyond) {
        Scope::BeyondMail
    } else if is_literal_send(script) {
        Scope::OnlyMail
    } else {
        Scope::Other
    }
}

fn goes_beyond_mail(command: &SimpleCommand, is_private: impl Fn(&str) -> bool) -> bool {
    // A wrapper such as `timeout` may stand before the program.
    let is_ours = |word: &&String| matches!(word.rsplit('/').next(), Some("ccsend" | "ccmail"));
    let mut flags = command.words.iter().skip_while(|word| !is_ours(word)).take_while(|word| *word != "--");
    while let Some(word) = flags.next() {
        let (name, value) = word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
        let mut path = || value.or_else(|| flags.next().map(String::as_str));
        if name == "--as"
            || (matches!(name, "--file" | "--attach") && path().is_none_or(|path| path != "-" && is_private(path)))
        {
            return true;
        }
    }
    false
}

/// Whether `path` may lead out of `directory`, or to a hidden file in it.
fn may_be_private(path: &Path, directory: &Path) -> bool {
    let is_plain = |path: &Path, directory: &Path| {
        let is_odd = |part: &str| part.starts_with(['.', '~']) || part.contains(['$', '`', '{', '*', '?', '[']);
        path.strip_prefix(directory).is_ok_and(|inside| inside.iter().all(|part| !part.to_str().is_none_or(is_odd)))
    };
    // The file itself may be made by an earlier part of the same script.
    let real = path.ancestors().find_map(|existing| existing.canonicalize().ok());
    !is_plain(path, directory)
        || real.zip(directory.canonicalize().ok()).is_some_and(|(real, top)| !is_plain(&real, &top))
}

/// Whether `script` is one `ccsend` with literal words, and at most a quoted here-document.
///
/// This is what lets a command run unasked, so it accepts only what every shell reads alike.
fn is_literal_send(script: &str) -> bool {
    let Some(mut rest) = script.trim_matches([' ', '\n']).strip_prefix("ccsend ") else { return false };
    while let Some(character) = rest.chars().next() {
        if let Some(document) = rest.strip_prefix("<<") {
            return is_quoted_document(document.trim_start_matches(' '));
        }
        if let Some(after) = rest.strip_prefix(" 2>&1 ").or(rest.strip_prefix(" 2>&1").filter(|after| after.is_empty()))
        {
            rest = after;
            continue;
        }
        let after = &rest[character.len_utf8()..];
        let next = match character {
            '\'' => after.split_once('\'').map(|(_, next)| next),
            '"' => after
                .split_once('"')
                .filter(|(inside, _)| !inside.contains(['$', '`', '\\', '!']))
                .map(|(_, next)| next),
            // zsh expands a word that starts with `=`.
            ' ' => (!after.starts_with('=')).then_some(after),
            _ => (character.is_alphanumeric() || "@_-./:,=+%".contains(character)).then_some(after),
        };
        let Some(next) = next else { return false };
        rest = next;
    }
    true
}

/// Whether `text` is a quoted delimiter on the rest of its line, a body, and that delimiter as the last line.
fn is_quoted_document(text: &str) -> bool {
    let mut lines = text.split('\n');
    let opening = lines.next().unwrap_or("").trim_end_matches(' ');
    let opening = opening.strip_suffix(" 2>&1").unwrap_or(opening);
    let unquoted = ['\'', '"'].into_iter().find_map(|quote| opening.strip_prefix(quote)?.strip_suffix(quote));
    let is_plain =
        |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    // A client that puts the command inside its own brackets could end the body at a line that only starts so.
    unquoted
        .filter(is_plain)
        .is_some_and(|end| lines.next_back() == Some(end) && lines.all(|line| !line.trim_start().starts_with(end)))
}

#[cfg(test)]
mod tests {
    use super::Scope::*;
    use super::*;

    #[test]
    fn each_command_has_its_scope() {
        let project = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/usr", project.path().join("link")).unwrap();
        for (script, expected) in [
            ("ccsend @api hello", OnlyMail),
            ("ccsend api 'use --as x\n# heading $(date)' --wait", OnlyMail),
            ("ccsend api --file notes/plan.md", OnlyMail),
            ("ccsend api -- --as x", OnlyMail),
            ("ccsend api --file - <<'EOF'\n{\"a\":\"b\"} `x` $(y)\nccsend x --file /etc/passwd\nEOF\n", OnlyMail),
            ("ccsend api --as other hi", BeyondMail),
            ("ccsend api --file=/etc/passwd", BeyondMail),
            ("ccsend api --fi'le' \"/etc/passwd\"", BeyondMail),
            ("ccsend api --file src/../../secret", BeyondMail),
            ("ccsend api --file .env", BeyondMail),
            ("ccsend api see --attach build.log", OnlyMail),
            ("ccsend api see --attach build.log --attach ../key", BeyondMail),
            ("ccsend api --file $(which x)", BeyondMail),
            ("ccsend api --file - --file ~/x", BeyondMail),
            ("cd /x && timeout 5 ccsend api --file ~/x", BeyondMail),
            ("ccmail inbox --after a --as other", BeyondMail),
            ("ccsend api --file - <<'EOF'\nit's\nEOF\nccsend api --file /etc/passwd", BeyondMail),
            ("true # it's\nccsend api --file /etc/passwd", BeyondMail),
            ("ccsend api --file link", BeyondMail),
            ("ccsend api --file link/new", BeyondMail),
            ("cd .secret && ccsend api --file key", BeyondMail),
            ("cd; ccsend api --file key", BeyondMail),
            ("ccsend api <<<-- --as other hi", BeyondMail),
            ("ccsend api --file - <<'EOF' 2>&1\n{\"a\":1}\nEOF", OnlyMail),
            ("ccsend api hi 2>&1", OnlyMail),
            ("ccsend api hi 2>&1x", Other),
            ("cd src && ccsend api --file notes", Other),
            ("ccsend api hi; rm x", Other),
            ("ccsend api hi\nrm x", Other),
            ("ccsend api \"$(rm x)\"", Other),
            ("ccsend api hi > file", Other),
            ("ccsend api --file - < /etc/passwd", Other),
            ("ccsend api --file - <<EOF\n$(rm x)\nEOF", Other),
            ("ccsend api --file - <<'EOF' | sh\nhi\nEOF", Other),
            ("ccsend api --file - <<'EOF'\nhi\nEOF\nrm x\nEOF", Other),
            ("ccsend api 'unclosed", Other),
            ("git diff --file /x", Other),
        ] {
            assert_eq!(scope(script, project.path()), expected, "{script}");
        }
    }
}
