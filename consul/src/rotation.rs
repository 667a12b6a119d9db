//! Replaces the transport when its token or TLS files change.
//!
//! New credentials are used only once Consul has accepted them, because there is no other way to
//! tell a half-written token from a complete one.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::query::Query;
use crate::tls::{self, PathSetting};
use crate::transport::{Settings, Transport};
use crate::{ConfigError, Error, Instance, secret};

/// How often the files are read. Their contents are compared, so it does not matter how a file was
/// replaced.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long Consul may take to accept new credentials.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(10);

/// The files that hold credentials.
pub(crate) struct Files {
    pub(crate) token: PathSetting,
    pub(crate) tls: tls::Files,
}

/// A summary of the files' contents that holds no secret.
#[derive(Clone, Copy, PartialEq)]
struct Contents {
    digest: u64,
    has_token: bool,
}

struct CredentialSource {
    settings: Settings,
    files: Files,
    hasher: RandomState,
}

pub(crate) struct Rotation {
    source: Arc<CredentialSource>,
    in_use: Contents,
    transport: watch::Sender<Arc<Transport>>,
}

/// Credentials that differ from those in use, and that Consul has not accepted yet.
struct Candidate {
    contents: Contents,
    transport: Result<Arc<Transport>, ConfigError>,
    reported: bool,
}

impl CredentialSource {
    fn contents(&self) -> Contents {
        let (variable, path) = &self.files.token;
        let token = secret::read_token(variable, path.as_deref()).ok();
        let digest = self.hasher.hash_one((&token, self.files.tls.contents()));
        Contents { digest, has_token: token.flatten().is_some() }
    }

    /// Builds a transport from changed files.
    ///
    /// At start, an empty token file means that another token is used. A file that becomes empty
    /// later is probably being written, so that is an error.
    fn rebuild(&self, from: Contents, to: Contents) -> Result<Transport, ConfigError> {
        let transport = self.settings.build()?;
        match &self.files.token {
            (variable, Some(path)) if from.has_token && !to.has_token => {
                let problem = "it is empty".to_owned();
                Err(ConfigError::File { variable, path: path.clone(), problem })
            }
            _ => Ok(transport),
        }
    }
}

impl Rotation {
    /// Builds the first transport. There is no rotation if no file is named.
    pub(crate) fn new(
        settings: Settings,
    ) -> Result<(Option<Self>, watch::Receiver<Arc<Transport>>), ConfigError> {
        let source =
            CredentialSource { files: settings.files(), settings, hasher: RandomState::new() };
        // The files are read before the build, so that a write in between counts as a change.
        let in_use = source.contents();
        let (transport, receiver) = watch::channel(Arc::new(source.settings.build()?));
        let any = source.files.token.1.is_some() || source.files.tls.any();
        Ok((any.then(|| Self { source: Arc::new(source), in_use, transport }), receiver))
    }

    /// Polls the files until the client is dropped.
    pub(crate) async fn run(mut self) {
        let transport = self.transport.clone();
        let work = async {
            let mut candidate = None;
            loop {
                sleep(POLL_INTERVAL).await;
                candidate = match self.poll_files(candidate).await {
                    Some(candidate) => self.adopt(candidate).await,
                    None => None,
                };
            }
        };
        tokio::select! {
            () = work => {}
            () = transport.closed() => {}
        }
    }

    /// Reads the files on another thread, because a read from a network volume may hang.
    async fn poll_files(&self, last: Option<Candidate>) -> Option<Candidate> {
        let (source, in_use) = (self.source.clone(), self.in_use);
        let poll_files = move || match (source.contents(), last) {
            (contents, _) if contents == in_use => None,
            (contents, Some(last)) if contents == last.contents => Some(last),
            (contents, _) => {
                let transport = source.rebuild(in_use, contents).map(Arc::new);
                // If the files changed during the build, the next poll builds the transport again.
                let is_unchanged = source.contents() == contents;
                is_unchanged.then_some(Candidate { contents, transport, reported: false })
            }
        };
        spawn_blocking(poll_files).await.ok()?
    }

    /// Switches to the candidate if Consul accepts it. Otherwise returns it, to be tried again.
    async fn adopt(&mut self, mut candidate: Candidate) -> Option<Candidate> {
        let cause = match &candidate.transport {
            Ok(transport) => match verify(transport).await {
                Ok(()) => {
                    tracing::info!("using the new credentials for Consul");
                    self.in_use = candidate.contents;
                    self.transport.send_replace(transport.clone());
                    return None;
                }
                Err(error) => error.to_string(),
            },
            Err(error) => error.to_string(),
        };
        if !std::mem::replace(&mut candidate.reported, true) {
            tracing::warn!(%cause, "keeping the old credentials for Consul until the new ones work");
        }
        Some(candidate)
    }
}

/// Makes a small read that succeeds with any token that Consul knows, even if the reply is empty.
async fn verify(transport: &Transport) -> Result<(), Error> {
    let query = Query::Service { name: "consul".to_owned(), datacenter: None };
    let read = transport.read::<Vec<Instance>>(&query, None);
    timeout(VERIFY_TIMEOUT, read).await.map_err(|_| Error::Timeout(VERIFY_TIMEOUT))?.map(drop)
}
