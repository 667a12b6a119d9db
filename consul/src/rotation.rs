//! Replaces the transport when its token or TLS files change.
//!
//! New credentials take over only once Consul has answered to them, as nothing else tells half a
//! token from a whole one.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::query::Query;
use crate::tls::{self, Setting};
use crate::transport::{Settings, Transport};
use crate::{ConfigError, Error, Instance, secret};

/// Contents are compared, so it does not matter how a file was replaced.
const POLL: Duration = Duration::from_secs(1);

/// How long one try of new credentials may take.
const TRIAL: Duration = Duration::from_secs(10);

/// The files that hold credentials.
pub(crate) struct Files {
    pub(crate) token: Setting,
    pub(crate) tls: tls::Files,
}

/// What the files held, without their secrets.
#[derive(Clone, Copy, PartialEq)]
struct Contents {
    digest: u64,
    has_token: bool,
}

struct Source {
    settings: Settings,
    files: Files,
    hasher: RandomState,
}

pub(crate) struct Rotation {
    source: Arc<Source>,
    in_use: Contents,
    transport: watch::Sender<Arc<Transport>>,
}

/// Files that differ from those in use.
struct Candidate {
    contents: Contents,
    transport: Result<Arc<Transport>, ConfigError>,
    reported: bool,
}

impl Source {
    fn contents(&self) -> Contents {
        let (variable, path) = &self.files.token;
        let token = secret::read_token(variable, path.as_deref()).ok();
        let digest = self.hasher.hash_one((&token, self.files.tls.contents()));
        Contents { digest, has_token: token.flatten().is_some() }
    }

    /// At start an empty token file gives way to other tokens. Later it is a write under way.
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
        let source = Source { files: settings.files(), settings, hasher: RandomState::new() };
        // Read first, so that a write in between counts as a change.
        let in_use = source.contents();
        let (transport, receiver) = watch::channel(Arc::new(source.settings.build()?));
        let any = source.files.token.1.is_some() || source.files.tls.any();
        Ok((any.then(|| Self { source: Arc::new(source), in_use, transport }), receiver))
    }

    /// Ends when the client is dropped.
    pub(crate) async fn run(mut self) {
        let transport = self.transport.clone();
        let work = async {
            let mut candidate = None;
            loop {
                sleep(POLL).await;
                candidate = match self.look(candidate).await {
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

    /// On another thread, as a volume may hang.
    async fn look(&self, last: Option<Candidate>) -> Option<Candidate> {
        let (source, in_use) = (self.source.clone(), self.in_use);
        let look = move || match (source.contents(), last) {
            (contents, _) if contents == in_use => None,
            (contents, Some(last)) if contents == last.contents => Some(last),
            (contents, _) => {
                let transport = source.rebuild(in_use, contents).map(Arc::new);
                // What was built from a mix of two states is left for the next look.
                let settled = source.contents() == contents;
                settled.then_some(Candidate { contents, transport, reported: false })
            }
        };
        spawn_blocking(look).await.ok()?
    }

    /// Gives the candidate back if it does not work, or not yet.
    async fn adopt(&mut self, mut candidate: Candidate) -> Option<Candidate> {
        let cause = match &candidate.transport {
            Ok(transport) => match try_out(transport).await {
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

/// A small read that Consul answers to every token that it knows, if only with nothing.
async fn try_out(transport: &Transport) -> Result<(), Error> {
    let query = Query::Service { name: "consul".to_owned(), datacenter: None };
    let read = transport.read::<Vec<Instance>>(&query, None);
    timeout(TRIAL, read).await.map_err(|_| Error::Timeout(TRIAL))?.map(drop)
}
