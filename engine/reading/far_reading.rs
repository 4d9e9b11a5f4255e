//! Reads a session on another host, by asking that host over its link.

use mailbox_core::internal::Host;

use crate::context::Context;
use crate::failure::Result;
use crate::hosts::calls;
use crate::hosts::requests::{ReadRequest, Reading, Request};

pub fn read(context: &Context, host: &Host, request: &ReadRequest) -> Result<Reading> {
    calls::call(context, host, &Request::Read(request.clone())).map_err(|error| error.into_failure(host))
}
