//! A command's claim on the answer to its question, which keeps the asker's watcher from delivering the answer too.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::time::Millis;
use crate::{Endpoint, Envelope, Fact, Mailbox, Message, MessageId, Proofs, ReplyKind, Result, SessionMailbox};

/// A command that has not renewed its claim on an answer for this long is assumed to be stopped.
const CLAIM_STALE_AFTER: Duration = Duration::from_secs(15);

/// While this guard lives, the asker's watcher does not deliver answers to one question. The claim is a lock, and so
/// ends if the asking command is killed.
pub struct AnswerClaim {
    session_mailbox: SessionMailbox,
    name: String,
    lock: File,
}

impl AnswerClaim {
    /// Renews the claim, to show that the asking command still runs.
    /// If renewing fails, the watcher may deliver the answer too.
    pub fn beat(&self) {
        let _ = self.lock.set_modified(SystemTime::now());
    }
}

impl Drop for AnswerClaim {
    fn drop(&mut self) {
        // Commands that wait for the same answer share the lock file. Only the last command can get an exclusive lock,
        // and that command removes the file.
        if let (Ok(()), Ok(Some(spool))) = (self.lock.try_lock(), self.session_mailbox.spool()) {
            let _ = spool.remove(&self.name);
        }
    }
}

#[doc(hidden)]
impl Mailbox {
    /// Whether a command is waiting for an answer to `question`.
    pub fn is_awaited(&self, question: &Message) -> bool {
        self.asker_of(question)
            .is_some_and(|asker| self.for_session(&asker).questions().claim_renewed_at(question.id()).is_some())
    }
}

/// The questions that one session has asked.
pub struct Questions<'a> {
    own: &'a SessionMailbox,
}

impl SessionMailbox {
    pub fn questions(&self) -> Questions<'_> {
        Questions { own: self }
    }
}

impl Questions<'_> {
    /// Notes the latest question from this session to `asked`, so that `asked` can find the question without a search.
    pub fn note(&self, asked: &Endpoint, question: &MessageId) -> Result<()> {
        self.own.in_spool(|spool| spool.replace(&format!("{asked}.awaits"), question.as_str().as_bytes()).map(drop))
    }

    /// The question to `asked` that a command of this session is waiting to have answered, if any.
    pub fn open_to(&self, asked: &Endpoint) -> Option<MessageId> {
        let of_asked = self.own.mailbox.for_session(asked).forwards().own_ids();
        self.own.forwards().own_ids().iter().filter_map(|own| own.spool().ok()?).find_map(|spool| {
            let mut questions = of_asked.iter().filter_map(|one| spool.read_id(&one.name("awaits")).ok()?);
            questions.find(|question| spool.is_locked(&format!("{question}.asking")))
        })
    }

    pub fn claim_answer(&self, question: &MessageId) -> Result<AnswerClaim> {
        let name = format!("{question}.asking");
        let lock = self.own.in_spool(|spool| spool.lock_shared(&name, Duration::from_secs(2)))?;
        let claim = AnswerClaim { session_mailbox: self.own.clone(), name, lock };
        claim.beat();
        Ok(claim)
    }

    /// Whether a running command is going to print the answer to `question`. A stopped command's claim does not count,
    /// so that the claim cannot hold up mail.
    pub fn is_answer_claimed(&self, question: &MessageId) -> bool {
        self.claim_renewed_at(question).is_some_and(|at| self.own.clock().distance(at) < CLAIM_STALE_AFTER)
    }

    /// When the claim on the answer to `question` was last renewed. The session's earlier ids are searched too, because
    /// `/clear` can change the id while a command waits.
    fn claim_renewed_at(&self, question: &MessageId) -> Option<Millis> {
        let name = format!("{question}.asking");
        self.own
            .forwards()
            .own_ids()
            .iter()
            .filter_map(|own| own.spool().ok()?)
            .filter(|spool| spool.is_locked(&name))
            .find_map(|spool| spool.modified(&name))
    }

    /// Whether `answer`, which replies to `re`, is the answer to a question that this session asked.
    pub fn is_own_answer(&self, re: &MessageId, answer: &Envelope, proofs: &Proofs) -> bool {
        if !self.own.forwards().own_ids().iter().any(|asker| proofs.has(&Fact::question(re, &asker.session))) {
            return false;
        }
        let Ok(Some(mut question)) = self.own.mailbox.find(re) else { return false };
        let _ = self.own.mailbox.catch_up(&mut question);
        let kind = self.own.mailbox.judge_reply(&answer.from, &answer.to, &question);
        let is_from_asked = matches!(kind, ReplyKind::Answer | ReplyKind::FromRecipientsHost);
        // Only the first answer counts, unless that answer was withdrawn. An answer needs no proof, so otherwise one
        // question would let the asked session send the asker mail from a sandbox for ever.
        let stands = |earlier: &MessageId| {
            let found = self.own.mailbox.find(earlier).ok().flatten();
            found.is_none_or(|one| !one.is_withdrawn())
        };
        is_from_asked && !question.status.answer.as_ref().is_some_and(|first| *first != answer.id && stands(first))
    }
}
