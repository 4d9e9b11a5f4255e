//! Fetching the sessions and conversations of other hosts for `top`.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use engine::addressing::overview::{self, Row};
use engine::context::Context;
use engine::failure::Result;
use engine::hosts::requests::ReadRequest;
use engine::hosts::roster::Extent;
use engine::reading::far_reading;
use mailbox_core::internal::{Endpoint, Host};
use session_core::Turn;

const REFRESH: Duration = Duration::from_secs(2);

/// The other hosts' sessions, and an error for each host that could not be listed. A background thread refreshes both,
/// because a host may be slow to answer.
#[derive(Clone, Default)]
pub struct FarRows(Arc<Mutex<(Vec<Row>, Vec<String>)>>);

impl FarRows {
    pub fn follow(context: &Context) -> FarRows {
        let (rows, context) = (FarRows::default(), context.clone());
        let shared = rows.clone();
        std::thread::spawn(move || {
            loop {
                let found = overview::far_rows_and_faults(&context, Extent::Reachable);
                *shared.0.lock().unwrap_or_else(PoisonError::into_inner) =
                    found.unwrap_or_else(|failure| (Vec::new(), vec![failure.message]));
                std::thread::sleep(REFRESH);
            }
        });
        rows
    }

    pub fn latest(&self) -> (Vec<Row>, Vec<String>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub fn last_turns(context: &Context, host: &Host, session: &Endpoint, count: usize) -> Result<Vec<Turn>> {
    let request = ReadRequest {
        query: session.to_string(),
        subagent: None,
        tools: false,
        sent: true,
        last: Some(count),
        unless: None,
    };
    Ok(far_reading::read(context, host, &request)?.turns)
}
