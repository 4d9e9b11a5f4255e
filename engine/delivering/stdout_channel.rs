//! Standard output as a channel.

use std::os::fd::AsFd;

use mailbox_core::internal::ChannelName;

use crate::delivering::channel::{Channel, Style};
use crate::failure::{Failure, Result};
use crate::showing::descriptor::DescriptorWriter;
use crate::showing::progress::Progress;
use crate::showing::writer::MailWriter;

pub struct StdoutChannel {
    output: DescriptorWriter,
    name: &'static str,
    style: Style,
    is_paused: Box<dyn Fn() -> bool>,
}

impl StdoutChannel {
    pub fn new(name: &'static str, style: Style) -> Result<StdoutChannel> {
        let output = DescriptorWriter::new(std::io::stdout().as_fd())?;
        if output.is_discarded() {
            return Err(Failure::no("standard output is closed or goes to /dev/null, so nobody would get the mail")
                .hint("run ccarm where its output is read"));
        }
        let style = match style {
            Style::Frames { units, .. } if output.is_terminal() => Style::Frames { units, paced: false },
            style => style,
        };
        Ok(StdoutChannel { output, name, style, is_paused: Box::new(|| false) })
    }

    /// Makes the channel carry nothing for as long as `is_paused` returns true.
    pub fn pause_while(&mut self, is_paused: impl Fn() -> bool + 'static) {
        self.is_paused = Box::new(is_paused);
    }
}

impl Channel for StdoutChannel {
    fn name(&self) -> ChannelName {
        if self.style == Style::Json { ChannelName::Json } else { ChannelName::Other(self.name.to_owned()) }
    }

    fn style(&mut self) -> Style {
        if (self.is_paused)() { Style::Paused } else { self.style }
    }

    fn push(&mut self, text: &str, so_far: Progress) -> Progress {
        self.output.push(text.as_bytes(), so_far)
    }

    fn joins_events(&self) -> bool {
        true
    }

    fn recovers(&self) -> bool {
        false
    }
}
