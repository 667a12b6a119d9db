//! The RPC transport. This file decides which replies to accept, and when to retry.
//!
//! `selector` chooses a server, `dial` opens a socket to it, and `connection` runs calls over that
//! socket. `call` and `records` encode and decode the calls. `stream` follows a service without them.

mod acl;
mod auto_encrypt;
mod call;
mod catalog;
mod config;
mod connection;
mod dial;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod leader_probes;
mod login;
mod records;
mod selector;
mod session;
mod stream;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serin_util::backoff::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::call::{CallError, Caller};
pub use self::config::{RpcConfig, RpcOptions, Server};
use self::connection::Connection;
use self::dial::Dialer;
use self::leader_probes::LeaderProbes;
pub(crate) use self::records::{FromRpc, ReadResponse};
use self::selector::{Selection, ServerSelector};
pub(crate) use self::stream::Subscription;
use self::stream::{Channel, StreamError};
use crate::backoff::RateLimitBackoff;
use crate::error::{ConfigError, Error};
use crate::mutex::lock;
use crate::operation::Operation;
use crate::query::{Block, DEFAULT_MAX_STALE, Query, Reply, decode, time_limit};
use crate::refusal::rollback_error;
use crate::secret;
use crate::wire::events::SubscribeRequest;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(125), max: Duration::from_secs(2) };

/// How long a read is retried before its failure is reported. This is longer than an election, and
/// shorter than the 7 s for which a server without a leader holds a call.
const RETRY_TIME_LIMIT: Duration = Duration::from_millis(6500);

pub(crate) struct Rpc {
    caller: Caller,
    node_name: String,
    max_stale: Duration,
    translates_wan_addresses: bool,
    dialer: Arc<Dialer>,
    /// Whether the last reply came from Consul 1.10 or later. An older server logs an error for each
    /// attempt to stream.
    has_recent_servers: AtomicBool,
    selection: watch::Receiver<Selection>,
    /// The first call starts the selector, because a client may be created outside a runtime.
    selector: Mutex<Option<ServerSelector>>,
    leader_probes: LeaderProbes,
    rate_limit: Arc<RateLimitBackoff>,
}

/// Identifies one connection to a server.
pub(crate) struct Follower(Weak<Connection>);

impl PartialEq for Follower {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Rpc {
    pub(crate) fn new(
        config: RpcConfig,
        options: &RpcOptions,
        servers: watch::Receiver<Vec<Server>>,
    ) -> Result<Self, ConfigError> {
        let token = secret::read_token("the token file setting", config.token_file.as_deref())?
            .or_else(|| secret::clean_token(config.token.as_deref()?));
        // Consul converts its own datacenter's name to lower case.
        let caller = Caller { datacenter: config.datacenter.to_lowercase(), token };
        let max_stale = config.max_stale.unwrap_or(DEFAULT_MAX_STALE);
        let dialer = Arc::new(Dialer::new(&config, options, &caller)?);
        let (selector, selection) = ServerSelector::new(dialer.clone(), servers, max_stale);
        let selector = Mutex::new(Some(selector));
        Ok(Self {
            caller,
            node_name: config.node_name,
            max_stale,
            translates_wan_addresses: options.translate_wan_addresses,
            dialer,
            has_recent_servers: AtomicBool::new(false),
            selection,
            selector,
            leader_probes: LeaderProbes::default(),
            rate_limit: Arc::default(),
        })
    }

    /// With a `subscription`, a blocking read of a service may be answered from its stream.
    pub(crate) async fn read<T: FromRpc>(
        &self,
        query: &Query,
        block: Option<Block>,
        subscription: Option<&Subscription>,
    ) -> Result<Reply<T>, Error> {
        let answer = match block {
            Some(block) if block.waits() => self.read_blocking(query, block, subscription).await,
            _ => self.read_with_retries(query, block, None).await,
        };
        // A query may have shown what the stream cannot, such as a restore or another token's view.
        if let Some(subscription) = subscription
            && !answer.as_ref().is_ok_and(ReadResponse::is_from_stream)
        {
            subscription.reset().await;
        }
        let mut answer = answer?;
        if self.translates_wan_addresses && self.is_remote(query) {
            answer.translate_to_wan();
        }
        let (index, filtered) = (answer.index(), answer.is_filtered());
        Ok(Reply { index, filtered, data: T::from_rpc(answer) })
    }

    /// Returns the server in use, if it has shown that it has every write up to `index`.
    pub(crate) fn follower_at(&self, index: u64) -> Option<Follower> {
        let Selection::Up { connection, .. } = &*self.selection.borrow() else { return None };
        let has_applied = connection.applied.load(Ordering::Relaxed) >= index;
        has_applied.then(|| Follower(Arc::downgrade(connection)))
    }

    fn is_remote(&self, query: &Query) -> bool {
        query.datacenter().is_some_and(|name| name != self.caller.datacenter)
    }

    /// Makes a blocking read that also returns when there is an outage or a snapshot is restored.
    async fn read_blocking(
        &self,
        query: &Query,
        block: Block,
        stream: Option<&Subscription>,
    ) -> Result<ReadResponse, Error> {
        let leader_probe = self.leader_probe(query.datacenter());
        let mut subscription = leader_probe.subscribe();
        let answer = tokio::select! {
            biased;
            answer = self.read_with_retries(query, Some(block), stream) => answer?,
            reason = subscription.reason_to_read(None) => {
                reason?;
                return self.read_with_retries(query, None, None).await;
            }
        };
        // The index of keys also falls when Consul forgets a deletion, which says nothing of others.
        if answer.index().max(1) < block.index && !query.is_of_keys() {
            leader_probe.report_rewind();
        }
        Ok(answer)
    }

    /// Reads, and retries on this server or another for as long as the failure may be temporary.
    async fn read_with_retries(
        &self,
        query: &Query,
        block: Option<Block>,
        subscription: Option<&Subscription>,
    ) -> Result<ReadResponse, Error> {
        let mut selection = self.selection();
        let (mut block, mut failures) = (block, 0);
        let mut spent = Duration::ZERO;
        loop {
            self.rate_limit.wait(query.datacenter()).await?;
            let (connection, has_leader) = wait_for_connection(&mut selection).await?;
            if !has_leader {
                // A server without a leader hears of no changes, so a blocking read would miss
                // them.
                block = None;
            }
            let (started, blocking) = (Instant::now(), block.is_some_and(Block::waits));
            let outcome = tokio::select! {
                outcome = self.read_from(&connection, query, &mut block, subscription) => outcome,
                Ok(()) = selection.changed() => {
                    if connection.is_open() {
                        continue;
                    }
                    Err(call::disconnected("it is closed").into())
                }
            };
            let (is_retryable, error) = match outcome {
                Ok(answer) => return Ok(answer),
                Err(failure) => (failure.is_retryable(), failure.error),
            };
            if let Error::RateLimited(cause) = &error {
                self.rate_limit.record(query.datacenter(), cause, None);
            }
            if !is_retryable {
                return Err(error);
            }
            let blames_server = match error {
                // A failure in another datacenter is not the fault of the server that forwarded it.
                _ if self.is_remote(query) => false,
                // Consul advises another server even if the leader refused. Moving would repeat
                // every watch, and add to the load.
                Error::RateLimited(_) => false,
                Error::Unavailable(_) => failures > 0,
                _ => true,
            };
            if blames_server {
                connection.request_switch();
            }
            // The time that a blocking read waits does not count towards the limit.
            if !blocking {
                spent += started.elapsed();
            }
            if spent >= RETRY_TIME_LIMIT {
                return Err(error);
            }
            if matches!(error, Error::Timeout(_)) {
                block = None;
            }
            let pause = BACKOFF.delay(failures);
            let _ = timeout(pause, selection.changed()).await;
            spent += pause;
            failures += 1;
        }
    }

    /// Reads from one server. Only a read with a `block` may be answered by a follower, because
    /// only then is there an index that shows whether the follower lags.
    ///
    /// If the follower's reply is too old, this clears `block` and asks the leader.
    async fn read_from(
        &self,
        connection: &Connection,
        query: &Query,
        block: &mut Option<Block>,
        subscription: Option<&Subscription>,
    ) -> Result<ReadResponse, CallError> {
        let follower = !self.max_stale.is_zero();
        if let (Query::Service { name, .. }, Some(wanted), Some(subscription)) =
            (query, *block, subscription)
            && follower
            && !self.is_remote(query)
            && self.has_recent_servers.load(Ordering::Relaxed)
            && connection.streams.are_offered()
        {
            match Box::pin(self.read_stream(connection, name, wanted, subscription)).await {
                Ok(answer) => return Ok(answer),
                // The server may be gone. The query then fails too, and the next server resumes.
                Err(StreamError::Broken(_) | StreamError::Dial(_)) => {}
                Err(cause) => {
                    tracing::debug!(service = name, %cause, "the stream has failed; making a query");
                    subscription.reset().await;
                    // After a restore or a change of permissions, data may differ at the same index.
                    block.take_if(|_| matches!(cause, StreamError::Aborted));
                }
            }
        }
        let ask = async |block| {
            let request = records::read(&self.caller, query, block, follower);
            let reply = connection.call(request, time_limit(block)).await?;
            let body = self.caller.body(reply, || query.needs())?;
            let answer = decode(body, call::parse::<ReadResponse>).await?;
            self.has_recent_servers.store(answer.is_from_recent_server(), Ordering::Relaxed);
            Ok::<_, CallError>(answer)
        };
        if let Some(Block { index, .. }) = *block {
            let answer = ask(*block).await?;
            if answer.is_current(index, self.max_stale) {
                if follower && !self.is_remote(query) {
                    connection.applied.fetch_max(answer.index(), Ordering::Relaxed);
                }
                return Ok(answer);
            }
            *block = None;
        }
        match ask(None).await? {
            answer if answer.is_leaderless() => {
                Err(Error::Unavailable("No cluster leader".into()).into())
            }
            answer => Ok(answer),
        }
    }

    async fn read_stream(
        &self,
        connection: &Connection,
        service: &str,
        block: Block,
        subscription: &Subscription,
    ) -> Result<ReadResponse, StreamError> {
        let Caller { datacenter, token } = &self.caller;
        let request = SubscribeRequest::new(service, datacenter, token.as_deref());
        let open = async {
            Channel::open(self.dialer.connect_for_streams(&connection.server).await?).await
        };
        let (index, instances) =
            subscription.read(&connection.streams, open, request, block).await?;
        Ok(ReadResponse::from_stream(index, instances))
    }

    pub(crate) async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        let request = records::transaction(&self.caller, operations);
        let needs = || Operation::permissions_for(operations);
        match records::rollback(&self.call_once(request, needs).await?)? {
            Some(cause) => Err(rollback_error(self.caller.excerpt(&cause), needs())),
            None => Ok(()),
        }
    }

    /// Makes a call without retries, and returns the body of the reply.
    async fn call_once(
        &self,
        request: Vec<u8>,
        needs: impl FnOnce() -> String,
    ) -> Result<Vec<u8>, Error> {
        self.call_as(&self.caller, request, needs).await
    }

    async fn call_as(
        &self,
        caller: &Caller,
        request: Vec<u8>,
        needs: impl FnOnce() -> String,
    ) -> Result<Vec<u8>, Error> {
        let (connection, _) = wait_for_connection(&mut self.selection()).await?;
        Ok(caller.body(connection.call(request, time_limit(None)).await?, needs)?)
    }

    fn selection(&self) -> watch::Receiver<Selection> {
        if let Some(selector) = lock(&self.selector).take() {
            tokio::spawn(selector.run());
        }
        self.selection.clone()
    }
}

impl fmt::Display for Rpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the servers of {}", self.caller.datacenter)
    }
}

/// Waits until the selector has a server. Returns the connection, and whether its server has a
/// leader.
async fn wait_for_connection(
    selection: &mut watch::Receiver<Selection>,
) -> Result<(Arc<Connection>, bool), Error> {
    loop {
        match &*selection.borrow_and_update() {
            Selection::Up { connection, has_leader } if connection.is_open() => {
                return Ok((connection.clone(), *has_leader));
            }
            Selection::Down(cause) => return Err(Error::NoServer(cause.clone())),
            Selection::Up { .. } | Selection::Searching => {}
        }
        selection
            .changed()
            .await
            .map_err(|_| Error::Disconnected("the client has stopped".into()))?;
    }
}
