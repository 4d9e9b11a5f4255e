//! The streams and consumers of a hub, which only its administrator makes.

use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::consumer::{AckPolicy, push};
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use engine::failure::{Failure, Result};
use engine::hosts::settings::HubHosts;

use crate::subjects;

/// The most records that a host's stream keeps from each sender. Beyond this limit the oldest records are dropped, and
/// the sender offers them again.
const MAX_RECORDS: i64 = 5000;
/// The size limit of a record. One piece of a message, with its envelope, takes about half of the limit.
const MAX_RECORD_BYTES: i32 = 200 << 10;
const MAX_AGE: Duration = Duration::from_secs(14 * 86_400);
const MAX_UNACKNOWLEDGED: i64 = 64;
const REDELIVER_AFTER: Duration = Duration::from_secs(2);
const CLUSTER_REPLICAS: usize = 3;

fn refused(error: impl std::fmt::Display) -> Failure {
    Failure::no(format!("cannot make the hub's streams: {error}"))
        .hint("check that the server has JetStream on, and a cluster three nodes up, and run this again")
}

/// Creates the missing streams and consumers, deletes the streams of revoked hosts, and publishes the list of hosts.
pub async fn provision(client: Client, list: &HubHosts) -> Result<()> {
    let num_replicas = if client.server_info().cluster.is_some() { CLUSTER_REPLICAS } else { 1 };
    let streams = async_nats::jetstream::new(client);
    let shared = Config {
        name: subjects::HUB_STREAM.to_owned(),
        subjects: vec![subjects::HOSTS.to_owned(), subjects::ALL_CLOCKS.to_owned()],
        max_messages_per_subject: 1,
        num_replicas,
        ..Config::default()
    };
    streams.get_or_create_stream(shared).await.map_err(refused)?;
    for host in &list.hosts {
        let stream = Config {
            name: subjects::stream(host),
            subjects: vec![subjects::all_to(host)],
            retention: RetentionPolicy::WorkQueue,
            max_messages_per_subject: MAX_RECORDS,
            max_message_size: MAX_RECORD_BYTES,
            max_age: MAX_AGE,
            num_replicas,
            ..Config::default()
        };
        let consumer = push::Config {
            durable_name: Some(subjects::CONSUMER.to_owned()),
            deliver_subject: subjects::delivery(host),
            ack_policy: AckPolicy::Explicit,
            ack_wait: REDELIVER_AFTER,
            max_ack_pending: MAX_UNACKNOWLEDGED,
            ..push::Config::default()
        };
        let stream = streams.get_or_create_stream(stream).await.map_err(refused)?;
        stream.get_or_create_consumer(subjects::CONSUMER, consumer).await.map_err(refused)?;
    }
    for host in &list.revoked {
        if streams.get_stream(subjects::stream(host)).await.is_ok() {
            streams.delete_stream(subjects::stream(host)).await.map_err(refused)?;
        }
    }
    let list = serde_json::to_vec(list).map_err(Failure::no)?;
    streams.publish(subjects::HOSTS, list.into()).await.map_err(refused)?.await.map_err(refused)?;
    Ok(())
}
