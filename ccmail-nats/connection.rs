//! Connecting to a NATS server, and saying why that failed.

use std::time::Duration;

use async_nats::rustls::crypto::ring;
use async_nats::rustls::pki_types::CertificateDer;
use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::{ClientConfig, RootCertStore};
use async_nats::{Client, ConnectErrorKind, ConnectOptions};
use engine::failure::{Failure, Result};
use engine::hosts::invite::{Access, Login};

/// How often the server is pinged. Two unanswered pings end the connection, which detects a half-open connection.
const PING_INTERVAL: Duration = Duration::from_secs(4);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn connect(access: &Access, options: ConnectOptions) -> Result<Client> {
    let damaged = |error: &dyn std::fmt::Display| {
        Failure::no(format!("the login or the certificate is damaged: {error}")).hint("copy it again from its source")
    };
    let mut options = match &access.login {
        Login::Password { user, password } => options.user_and_password(user.clone(), password.clone()),
        Login::Credentials(text) => options.credentials(text).map_err(|error| damaged(&error))?,
    };
    if let Some(pem) = &access.certificate {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            roots.add(certificate.map_err(|error| damaged(&error))?).map_err(|error| damaged(&error))?;
        }
        #[expect(deprecated, reason = "rustls prefers a provider that needs CMake to build")]
        let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(Failure::no)?;
        let config = builder.with_root_certificates(roots).with_no_client_auth();
        options = options.require_tls(true).tls_client_config(config);
    }
    if let Some(name) = &access.server_name {
        options = options.tls_server_name(name);
    }
    let options = options.ping_interval(PING_INTERVAL).connection_timeout(CONNECTION_TIMEOUT);
    options.connect(access.url.split(',').map(str::trim).collect::<Vec<_>>()).await.map_err(|error| {
        match error.kind() {
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                Failure::no(format!("the hub at {} refuses this login, which is revoked or not its own", access.url))
                    .hint("get a new invite with: ccmail link hub DIR HOST")
            }
            _ => Failure::no(format!("cannot connect to the hub at {}: {error}", access.url))
                .hint("check that ccmail link hub runs there, from the folder that the invite came from"),
        }
    })
}
