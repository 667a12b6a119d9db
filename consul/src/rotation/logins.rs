//! Keeps a token from an auth method current.

use std::sync::Arc;
use std::time::Duration;

use serin_util::backoff::Backoff;
use tokio::sync::watch;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{Instant, sleep};

use super::{CredentialSource, VERIFY_TIMEOUT, verify};
use crate::error::{ConfigError, Error};
use crate::login::{Login, Token};
use crate::mutex::lock;
use crate::query::Block;
use crate::transport::Transport;

const RETRY: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(10) };
const VERIFY_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq)]
pub(super) enum LoginState {
    /// No auth method is set, or the client has logged out.
    Unused,
    Pending,
    /// No login has succeeded yet. The value is the cause of the last failure.
    Failed(String),
    LoggedIn,
}

pub(super) struct Logins {
    login: Login,
    state: watch::Sender<LoginState>,
    /// When to log in next, or `None` while the token does not expire.
    due_at: Option<Instant>,
    failures: u32,
}

#[derive(Debug, thiserror::Error)]
enum LoginError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Consul(#[from] Error),
    #[error(transparent)]
    Stopped(#[from] JoinError),
}

impl Logins {
    /// Fails if the bearer token cannot be read.
    pub(super) fn new(
        login: &Login,
        state: &watch::Sender<LoginState>,
    ) -> Result<Self, ConfigError> {
        login.read_bearer_token()?;
        state.send_replace(LoginState::Pending);
        let due_at = Some(Instant::now());
        Ok(Self { login: login.clone(), state: state.clone(), due_at, failures: 0 })
    }

    /// Logs in if the token is missing, old or unknown to Consul. Returns whether it has a new one.
    pub(super) async fn renew_if_due(
        &mut self,
        source: &Arc<CredentialSource>,
        transport: &watch::Sender<Arc<Transport>>,
    ) -> bool {
        let old = transport.borrow().clone();
        let is_revoked = old.take_token_unknown() && self.failures == 0;
        let is_due = is_revoked || self.due_at.is_some_and(|at| at <= Instant::now());
        if !is_due || *self.state.borrow() == LoginState::Unused {
            return false;
        }
        let (token, new) = match self.log_in(source, &old).await {
            Ok(login) => login,
            Err(error) => {
                self.fail(&error);
                return false;
            }
        };
        tracing::info!(method = self.login.method, "logged in to Consul");
        // The share is random, so that a fleet which started together does not log in together.
        let renew_after = token.lifetime().map(|it| it.mul_f64(0.5 + fastrand::f64() / 4.0));
        (self.due_at, self.failures) =
            (renew_after.and_then(|it| Instant::now().checked_add(it)), 0);
        *lock(&source.login_token) = Some(token.secret);
        transport.send_replace(new.clone());
        // If this fails, the token stays in Consul until it expires.
        let _ = match self.state.send_replace(LoginState::LoggedIn) {
            LoginState::LoggedIn => old.log_out().await,
            LoginState::Unused => {
                self.state.send_replace(LoginState::Unused);
                new.log_out().await
            }
            LoginState::Pending | LoginState::Failed(_) => Ok(()),
        };
        true
    }

    /// Files are read on another thread, because a read from a network volume may hang.
    async fn log_in(
        &self,
        source: &Arc<CredentialSource>,
        through: &Transport,
    ) -> Result<(Token, Arc<Transport>), LoginError> {
        let login = self.login.clone();
        let bearer_token = spawn_blocking(move || login.read_bearer_token()).await??;
        let token = through.log_in(&self.login.attempt(bearer_token)).await?;
        let (source, secret) = (source.clone(), token.secret.clone());
        let transport = spawn_blocking(move || source.settings.build(Some(&secret))).await??;
        // An agent that asked a follower too early would cache the token's absence for 30 s.
        let give_up = Instant::now() + VERIFY_TIMEOUT;
        while let Err(error) = verify(&transport, Some(Block::at_least(0))).await {
            if Instant::now() >= give_up {
                let _ = transport.log_out().await;
                return Err(error.into());
            }
            sleep(VERIFY_EVERY).await;
        }
        transport.take_token_unknown();
        Ok((token, Arc::new(transport)))
    }

    /// An earlier token stays in use for as long as Consul accepts it.
    fn fail(&mut self, error: &LoginError) {
        let cause = format!("auth method {:?}: {error}", self.login.method);
        if self.failures == 0 && *self.state.borrow() == LoginState::LoggedIn {
            tracing::warn!(%cause, "cannot log in to Consul again; retrying");
        }
        self.due_at = Some(Instant::now() + RETRY.delay(self.failures));
        self.failures = self.failures.saturating_add(1);
        self.state.send_modify(|state| {
            if matches!(state, LoginState::Pending | LoginState::Failed(_)) {
                *state = LoginState::Failed(cause);
            }
        });
    }
}
