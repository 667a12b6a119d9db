//! Replaces the transport when its token or TLS files change, and after each login.
//!
//! New credentials are used only once Consul has accepted them, because there is no other way to
//! tell a half-written token from a complete one.

mod logins;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::logins::{LoginState, Logins};
use crate::credentials::CredentialFiles;
use crate::error::{ConfigError, Error};
use crate::mutex::lock;
use crate::query::{Block, Query};
use crate::records::Instance;
use crate::secret;
use crate::transport::{Settings, Transport};

/// How often the files are read. Their contents are compared, so it does not matter how a file was
/// replaced.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long Consul may take to accept new credentials.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(10);

/// The transport with the newest credentials that Consul has accepted. Clones share it.
#[derive(Clone)]
pub(crate) struct RotatingTransport {
    current: watch::Receiver<Arc<Transport>>,
    /// The first call starts the rotation, because a client may be created outside a runtime.
    rotation: Arc<Mutex<Option<Rotation>>>,
    login_state: watch::Sender<LoginState>,
}

impl RotatingTransport {
    pub(crate) fn new(settings: Settings) -> Result<Self, ConfigError> {
        let login_state = watch::Sender::new(LoginState::Unused);
        let (rotation, current) = Rotation::new(settings, &login_state)?;
        Ok(Self { current, rotation: Arc::new(Mutex::new(rotation)), login_state })
    }

    /// Returns the transport, once any first login has succeeded.
    pub(crate) async fn current(&self) -> Result<Arc<Transport>, Error> {
        let transports = self.subscribe();
        let mut states = self.login_state.subscribe();
        let state = states.wait_for(|state| *state != LoginState::Pending).await;
        match state.as_deref() {
            Ok(LoginState::Failed(cause)) => Err(Error::Login(cause.clone())),
            _ => Ok(transports.borrow().clone()),
        }
    }

    /// Deletes the token of the last login, and makes no further login.
    pub(crate) async fn log_out(&self) -> Result<(), Error> {
        let transport = self.current.borrow().clone();
        match self.login_state.send_replace(LoginState::Unused) {
            LoginState::LoggedIn => transport.log_out().await,
            _ => Ok(()),
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Transport>> {
        if let Some(rotation) = lock(&self.rotation).take() {
            tokio::spawn(rotation.run());
        }
        self.current.clone()
    }
}

impl fmt::Display for RotatingTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.current.borrow().fmt(f)
    }
}

/// A summary of the files' contents that holds no secret.
#[derive(Clone, Copy, PartialEq)]
struct Contents {
    digest: u64,
    has_token: bool,
}

struct CredentialSource {
    settings: Settings,
    files: CredentialFiles,
    hasher: RandomState,
    login_token: Mutex<Option<String>>,
}

struct Rotation {
    source: Arc<CredentialSource>,
    in_use: Contents,
    transport: watch::Sender<Arc<Transport>>,
    logins: Option<Logins>,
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
        let login_token = lock(&self.login_token).clone();
        let transport = self.settings.build(login_token.as_deref())?;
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
    fn new(
        settings: Settings,
        login_state: &watch::Sender<LoginState>,
    ) -> Result<(Option<Self>, watch::Receiver<Arc<Transport>>), ConfigError> {
        let logins = settings.login().map(|login| Logins::new(login, login_state)).transpose()?;
        let (files, hasher, login_token) = (settings.files(), RandomState::new(), Mutex::default());
        let source = CredentialSource { settings, files, hasher, login_token };
        // The files are read before the build, so that a write in between counts as a change.
        let in_use = source.contents();
        let (transport, receiver) = watch::channel(Arc::new(source.settings.build(None)?));
        let any = source.files.token.1.is_some() || source.files.tls.any() || logins.is_some();
        Ok((any.then(|| Self { source: Arc::new(source), in_use, transport, logins }), receiver))
    }

    /// Polls the files until the client is dropped.
    async fn run(mut self) {
        let transport = self.transport.clone();
        let work = async {
            let mut candidate = None;
            loop {
                if let Some(logins) = &mut self.logins
                    && logins.renew_if_due(&self.source, &self.transport).await
                {
                    // The candidate was built with the old token.
                    candidate = None;
                }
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
            Ok(transport) => match verify(transport, None).await {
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
async fn verify(transport: &Transport, block: Option<Block>) -> Result<(), Error> {
    let query = Query::Service { name: "consul".to_owned(), datacenter: None };
    let read = transport.read::<Vec<Instance>>(&query, block);
    timeout(VERIFY_TIMEOUT, read).await.map_err(|_| Error::Timeout(VERIFY_TIMEOUT))?.map(drop)
}
