//! Proof that something was done outside a sandbox.
//!
//! A sandbox can write anything into the mailbox, so no field in the mailbox shows who wrote it. A sandbox can read the
//! user's files too, which rules out a secret key. But a sandbox cannot create a file in the user's state folder. So a
//! proof is an empty file in the state folder, named after a hash of the fact that it proves.

use std::collections::HashSet;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use sha2::{Digest, Sha256};
use xxhash_rust::xxh64::xxh64;

use crate::envelope::json;
use crate::filesystem::{retry_creation, sync_all};
use crate::{Endpoint, Envelope, Mailbox, MessageId, Presence, Result, SessionMailbox};

/// How long a proof is kept although its message or session is missing. A proof is written before its subject exists.
const GRACE: Duration = Duration::from_secs(3600);

/// An empty file that marks a mailbox as created by a release that writes proofs. The mark only makes the rules
/// stricter, so a sandbox gains nothing by forging it.
const PROOFS_REQUIRED: &str = "proofs-required";

/// A statement that a proof vouches for. The proof is kept for as long as the mailbox has the fact's subject,
/// which is a message or a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fact(String);

impl Fact {
    pub fn new(subject: &str, parts: &[&[u8]]) -> Fact {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part);
        }
        Fact(format!("{subject}.{:x}", hash.finalize()))
    }

    /// The fact that a message comes from a sender whose mail the recipient accepts. The fact stays the same when the
    /// message moves to another session.
    ///
    /// `content` is the body. For mail to another host, `content` is the body and then the attachments.
    pub fn mail(envelope: &Envelope, content: &[&[u8]]) -> Fact {
        let Envelope { id, to, from, kind, re, attachments, far, .. } = envelope;
        // For mail to another host, `to` is the far session before the send, and the host's outbox once stored. Both
        // forms have to give the same fact.
        let host = to.far().map(|(host, _)| host).or_else(|| to.outbox_of());
        let route = far.as_ref().map(|route| (host, &route.to, &route.name));
        let files: Vec<(String, u64)> = attachments.iter().map(|file| (file.name(), file.size)).collect();
        let head = json(&("mail", &from.id, &from.label, &from.names, kind, re, files, route));
        Fact::new(id.as_str(), &[&[&head[..]], content].concat())
    }

    /// A fact that is written only to test whether this process can write proofs.
    pub fn probe() -> Fact {
        Fact::new("", &[b"outside a sandbox"])
    }

    /// The fact that whatever was left by a release that wrote no proofs has since been given
    /// proofs. See [`Proofs::have_begun`].
    pub fn begun() -> Fact {
        Fact::new("", &[b"begun"])
    }

    /// The fact that `asker` waits, or has waited, for an answer to `question`.
    pub fn question(question: &MessageId, asker: &Endpoint) -> Fact {
        Fact::new(question.as_str(), &[b"question", asker.as_str().as_bytes()])
    }
}

/// One mailbox's proofs.
#[derive(Clone, Debug)]
pub struct Proofs {
    /// The folders that may hold proofs. The default folder comes first, since every reader looks in the default
    /// folder, whatever the reader's `XDG_STATE_HOME` is.
    folders: Vec<PathBuf>,
}

impl Proofs {
    pub fn of(mailbox: &Mailbox) -> Proofs {
        let path = mailbox.path().canonicalize().unwrap_or_else(|_| mailbox.path().to_owned());
        let own = format!("ccmail/proofs/{:016x}", xxh64(path.as_os_str().as_encoded_bytes(), 0));
        let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let default = std::env::home_dir().map(|home| home.join(".local/state"));
        Proofs { folders: default.into_iter().chain(chosen).map(|state| state.join(&own)).collect() }
    }

    /// Whether everything that a release without proofs left in the mailbox has been given a proof. From then on,
    /// anything with no proof counts as coming from a sandbox.
    pub fn have_begun(&self) -> bool {
        self.has(&Fact::begun())
    }

    /// Whether any proof has been written for this mailbox.
    pub(crate) fn are_in_use(&self) -> bool {
        self.folders.iter().any(|folder| folder.exists())
    }

    pub fn has(&self, fact: &Fact) -> bool {
        self.folders.iter().any(|folder| folder.join(&fact.0).exists())
    }

    /// Writes the proof of `fact`. Returns false if the system refused the write, as happens in a sandbox.
    pub fn write(&self, fact: &Fact) -> Result<bool> {
        Ok(self.write_somewhere(fact)?.is_some())
    }

    /// Writes the proof in the first folder that can be written, and returns that folder.
    fn write_somewhere(&self, fact: &Fact) -> Result<Option<&PathBuf>> {
        for folder in &self.folders {
            let path = folder.join(&fact.0);
            let create = || retry_creation(|| File::options().append(true).create(true).mode(0o600).open(&path));
            let with_folder = |_| DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| create());
            match create().or_else(with_folder) {
                Ok(_) => return Ok(Some(folder)),
                // Report a full disk as an error. Mistaking a full disk for a sandbox would hold
                // the mail for a wrong reason.
                Err(source) if matches!(source.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                    return Err(crate::Error::Io { path, source });
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }

    /// As [`Proofs::write`], for mail to a session whose watcher is in the state `presence`.
    ///
    /// If no watcher is live, the mail may wait for a long time, so the proof is synced. Otherwise the sync is skipped:
    /// if power loss erases the proof, the mail is held, and is not lost.
    pub fn write_for(&self, presence: &Presence, fact: &Fact) -> Result<bool> {
        let folder = self.write_somewhere(fact)?;
        if !matches!(presence, Presence::Live(_))
            && let Some(Ok(folder)) = folder.map(File::open)
        {
            let _ = sync_all(&folder);
        }
        Ok(folder.is_some())
    }

    pub fn remove(&self, fact: &Fact) {
        for folder in &self.folders {
            let _ = std::fs::remove_file(folder.join(&fact.0));
        }
    }

    /// Deletes the proofs whose subjects `mailbox` no longer has.
    pub fn prune(&self, mailbox: &Mailbox) -> Result<()> {
        if !self.are_in_use() {
            return Ok(());
        }
        let (mailbox, mut subjects) = (mailbox.surveyed()?, HashSet::new());
        for session in mailbox.sessions()? {
            if let Some(spool) = mailbox.for_session(&session).spool()? {
                let names = spool.list("")?;
                subjects.extend(names.iter().filter_map(|name| Some(name.split_once('.')?.0.to_owned())));
            }
            // A small body may be only in the inbox line, with no file in the spool.
            subjects.extend(
                mailbox.for_session(&session).inbox().pending()?.iter().map(|message| message.id().to_string()),
            );
            subjects.insert(session.to_string());
        }
        for entry in self.folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let subject = name.split('.').next().unwrap_or_default();
            let is_old = || {
                entry
                    .metadata()
                    .and_then(|meta| meta.modified())
                    .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > GRACE))
            };
            // A fact about the mailbox itself has no subject.
            if !subject.is_empty() && !subjects.contains(subject) && is_old() {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        Ok(())
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Marks a new mailbox as created by a release that writes proofs. If the write fails, the mailbox is treated as an
    /// earlier release's until [`Proofs::have_begun`] is true.
    pub(crate) fn mark_as_requiring_proofs(&self) {
        let _ = self.root.replace(PROOFS_REQUIRED, b"");
    }

    /// Whether an earlier release, which wrote no proofs, may have left anything in the mailbox.
    pub fn may_predate_proofs(&self) -> bool {
        self.root.stat(PROOFS_REQUIRED).is_none()
    }
}

impl Presence {
    /// Whether a sender should write a proof for `envelope`, given that `self` is the state of the recipient's watcher.
    pub fn calls_for_proof(&self, envelope: &Envelope) -> bool {
        // Quiet mail always gets a proof, because quiet mail may still be waiting when another watcher takes over.
        let is_taken_as_it_is = matches!(self, Presence::Live(holder) if holder.needs_no_proof) && !envelope.quiet;
        envelope.from.is_person() || envelope.far.is_some() || !(is_taken_as_it_is || envelope.to.is_person())
    }
}

impl SessionMailbox {
    /// Writes proofs for the waiting mail that a release without proofs left,
    /// so that the upgrade does not hold that mail.
    pub fn prove_waiting(&self, proofs: &Proofs) -> Result<()> {
        for message in self.inbox().pending()?.iter().filter(|message| !message.envelope.confined) {
            let envelope = &message.envelope;
            // A message whose body cannot be read is never shown, and so needs no proof.
            let Ok(body) = self.bodies().read(envelope, message.place.as_ref()) else { continue };
            let files = if envelope.far.is_some() { self.bodies().attached_bytes(envelope)? } else { Vec::new() };
            let content: Vec<&[u8]> =
                [&body.bytes].into_iter().chain(files.iter().flatten()).map(Vec::as_slice).collect();
            proofs.write(&Fact::mail(envelope, &content))?;
        }
        Ok(())
    }
}
