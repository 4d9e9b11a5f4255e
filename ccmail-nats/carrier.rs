//! The carrier: a process that relays records between a hub and a link's process, over standard input and output.
//!
//! The carrier exits at the first fault. The link's process then restarts the carrier, and offers again any message
//! that may have been lost.

use std::io::Write;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::Stream;
use async_nats::{Client, ConnectOptions, Event, Message, Request, jetstream};
use engine::failure::{Failure, Result};
use engine::hosts::invite::Invite;
use engine::hosts::settings::HubHosts;
use futures_util::StreamExt;
use links::records::{Aim, Packet, Record};
use mailbox_core::internal::{Host, MachineId};
use tokio::sync::mpsc::{self, Receiver};

use crate::{connection, subjects};

/// How often the hub's clock is read again, because clocks drift.
const READ_CLOCK_EVERY: Duration = Duration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_QUEUED: usize = 32;

pub async fn run() -> Result<()> {
    let (sender, mut input) = mpsc::channel(MAX_QUEUED);
    std::thread::spawn(move || {
        let mut stdin = std::io::stdin().lock();
        while let Ok(Some(packet)) = Packet::read(&mut stdin)
            && sender.blocking_send(packet).is_ok()
        {}
    });
    let Some(Packet { record: Record::Join { machine, aim }, bytes }) = input.recv().await else {
        return Err(Failure::no("ccmail and ccmail-nats are of different versions").hint("install ccmail again"));
    };
    let invite: Invite = serde_json::from_slice(&bytes).map_err(Failure::no)?;
    carry(&invite, &machine, aim, input).await.or_else(|failure| write(&Record::rejection(&failure).into()))
}

fn write(packet: &Packet) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    Ok(stdout.write_all(&packet.encode()).and_then(|()| stdout.flush())?)
}

fn lost(error: impl std::fmt::Display) -> Failure {
    Failure::no(format!("the connection to the hub was lost: {error}")).hint("check that the hub runs")
}

fn unprovisioned(error: impl std::fmt::Display) -> Failure {
    Failure::no(format!("the hub's streams do not answer: {error}")).hint("remake them with: ccmail link hub DIR")
}

async fn carry(invite: &Invite, machine: &MachineId, aim: Aim, mut input: Receiver<Packet>) -> Result<()> {
    let (host, (report, mut disconnections)) = (&invite.host, mpsc::channel(1));
    let options =
        ConnectOptions::new().custom_inbox_prefix(subjects::inbox_prefix(host)).event_callback(move |event| {
            if matches!(event, Event::Disconnected | Event::Closed) {
                let _ = report.try_send(());
            }
            async {}
        });
    let client = connection::connect(&invite.access, options.client_capacity(MAX_QUEUED)).await?;
    refuse_namesake(&client, host, machine).await?;
    let mut streams = jetstream::new(client.clone());
    streams.set_timeout(REQUEST_TIMEOUT);
    let shared = streams.get_stream_no_info(subjects::HUB_STREAM).await.map_err(unprovisioned)?;
    let mut changes = client.subscribe(subjects::HOSTS).await.map_err(lost)?;
    let mut clock = HubClock::read(&streams, &shared, host).await?;
    announce(&shared.get_last_raw_message_by_subject(subjects::HOSTS).await.map_err(unprovisioned)?.payload)?;
    if aim == Aim::Trial {
        return Ok(());
    }
    let mut inquiries = client.subscribe(subjects::presence(host)).await.map_err(lost)?;
    let mut deliveries = client.subscribe(subjects::delivery(host)).await.map_err(lost)?;
    loop {
        tokio::select! {
            packet = input.recv() => match packet {
                // Do not ask the hub to acknowledge. The sender keeps a message until the receiving host reports on it.
                Some(Packet { record: Record::Carried { host: to, .. }, bytes }) => {
                    client.publish(subjects::between(host, &to), bytes.into()).await.map_err(lost)?;
                }
                Some(_) => {}
                None => return Ok(()),
            },
            Some(message) = deliveries.next() => pass_on(jetstream::Message { message, context: streams.clone() }, host, &clock).await?,
            Some(change) = changes.next() => announce(&change.payload)?,
            Some(Message { reply: Some(reply), .. }) = inquiries.next() => {
                client.publish(reply, machine.to_string().into()).await.map_err(lost)?;
            }
            () = tokio::time::sleep_until((clock.read_at + READ_CLOCK_EVERY).into()) => {
                clock = HubClock::read(&streams, &shared, host).await?;
            }
            _ = disconnections.recv() => return Err(lost("the server closed it, or stopped answering")),
        }
    }
}

/// Fails if another machine is connected as `host`. Two machines with one invite would each take the other's mail.
async fn refuse_namesake(client: &Client, host: &Host, machine: &MachineId) -> Result<()> {
    match client.send_request(subjects::presence(host), Request::new().timeout(Some(PRESENCE_TIMEOUT))).await {
        Ok(answer) if answer.payload != machine.as_str() => Err(Failure::no(format!(
            "another machine is connected to the hub as {host}"
        ))
        .hint(format!("give each machine an invite of its own, or run on the other: ccmail link remove {host}"))),
        _ => Ok(()),
    }
}

fn announce(list: &[u8]) -> Result<()> {
    serde_json::from_slice::<HubHosts>(list).map_or(Ok(()), |hosts| write(&Record::Joined(hosts).into()))
}

async fn pass_on(message: jetstream::Message, host: &Host, clock: &HubClock) -> Result<()> {
    let Ok(info) = message.info() else { return Ok(()) };
    let held_ms = u64::try_from((clock.now_ns() - info.published.unix_timestamp_nanos()) / 1_000_000).unwrap_or(0);
    if let Some(from) = subjects::sender(&message.subject, host) {
        write(&Packet { record: Record::Carried { host: from, held_ms }, bytes: message.payload.to_vec() })?;
    }
    message.ack().await.map_err(lost)
}

/// The hub's clock. The time that the hub has held a record is measured by this clock only, never by a host's clock.
struct HubClock {
    then_ns: i128,
    read_at: Instant,
}

impl HubClock {
    async fn read(streams: &jetstream::Context, shared: &Stream<()>, host: &Host) -> Result<HubClock> {
        let stored = streams.publish(subjects::clock(host), "".into()).await.map_err(unprovisioned)?;
        stored.await.map_err(unprovisioned)?;
        let read_at = Instant::now();
        let stamped = shared.get_last_raw_message_by_subject(&subjects::clock(host)).await.map_err(unprovisioned)?;
        Ok(HubClock { then_ns: stamped.time.unix_timestamp_nanos(), read_at })
    }

    fn now_ns(&self) -> i128 {
        self.then_ns + self.read_at.elapsed().as_nanos() as i128
    }
}
