//! A program with an address of its own, which answers each message with the same text in capitals.
//!
//! Start it with `cargo run -p mailbox-core --example echo -- ADDRESS [GREETED]`, and try `ccsend ADDRESS --ask hello`.

use std::time::Duration;

use mailbox_core::{Mailbox, Outgoing, SessionId};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let own: SessionId = arguments.next().ok_or("usage: echo ADDRESS [SESSION or @NAME to greet]")?.parse()?;
    let mailbox = Mailbox::open_default()?;
    let mut receiver = mailbox.receiver(&own)?;
    if let Some(greeted) = arguments.next() {
        mailbox.send(Outgoing::new(greeted.parse()?, "echo is listening").sender(own.clone()))?;
    }

    while let Some(message) = receiver.receive(Duration::MAX)? {
        if let Some(sender) = message.sender() {
            let reply = Outgoing::new(sender.clone().into(), message.text().to_uppercase())
                .sender(own.clone())
                .replying_to(message.id().clone())
                // If this program dies before acknowledging, the message comes again. The key prevents a second reply.
                .key(message.id().as_str());
            mailbox.send(reply)?;
        }
        message.acknowledge()?;
    }
    Ok(())
}
