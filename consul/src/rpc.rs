//! The RPC transport: which answers to believe, and when to ask again.
//!
//! `keeper` chooses a server, `dial` opens a socket to it, `connection` carries calls over that,
//! and `call` and `records` are their bytes.

mod auto_encrypt;
mod call;
mod config;
mod connection;
mod dial;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod keeper;
mod pulses;
mod records;
mod rights;
mod session;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::call::Caller;
pub use self::config::{RpcConfig, Server};
use self::connection::Connection;
use self::dial::Dialer;
use self::keeper::{Keeper, Link};
use self::pulses::Pulses;
pub(crate) use self::records::{Answer, FromRpc};
use crate::backoff::{Backoff, Brake};
use crate::query::{Block, DEFAULT_MAX_STALE, Query, Reply, decode, time_limit};
use crate::{ConfigError, Error, Operation, lock, secret};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(125), max: Duration::from_secs(2) };

/// How long a read is tried again before its failure is reported. It outlasts an election, and
/// ends before the 7 s for which a server without a leader holds a call.
const PATIENCE: Duration = Duration::from_millis(6500);

pub(crate) struct Rpc {
    caller: Caller,
    node_name: String,
    max_stale: Duration,
    link: watch::Receiver<Link>,
    /// Until the first call starts it: a client may be made outside a runtime.
    keeper: Mutex<Option<Keeper>>,
    pulses: Pulses,
    brake: Arc<Brake>,
}

impl Rpc {
    pub(crate) fn new(
        config: RpcConfig,
        servers: watch::Receiver<Vec<Server>>,
    ) -> Result<Self, ConfigError> {
        let token = secret::read_token("the token file setting", config.token_file.as_deref())?
            .or_else(|| secret::tidy(config.token.as_deref()?));
        // Consul reads its own in lower case.
        let caller = Caller { datacenter: config.datacenter.to_lowercase(), token };
        let max_stale = config.max_stale.unwrap_or(DEFAULT_MAX_STALE);
        let (keeper, link) = Keeper::new(Dialer::new(&config, &caller)?, servers, max_stale);
        let keeper = Mutex::new(Some(keeper));
        Ok(Self {
            caller,
            node_name: config.node_name,
            max_stale,
            link,
            keeper,
            pulses: Pulses::default(),
            brake: Arc::default(),
        })
    }

    pub(crate) async fn read<T: FromRpc>(
        &self,
        query: &Query,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error> {
        let answer = match block {
            Some(block) => self.wait(query, block).await?,
            None => self.insist(query, None).await?,
        };
        let (index, filtered) = (answer.index(), answer.is_filtered());
        Ok(Reply { index, filtered, data: T::from_rpc(answer) })
    }

    /// A blocking read that does not sleep through an outage or a change of history.
    async fn wait(&self, query: &Query, block: Block) -> Result<Answer, Error> {
        let pulse = self.pulse(query.datacenter());
        let mut listener = pulse.listen();
        let answer = tokio::select! {
            biased;
            answer = self.insist(query, Some(block)) => answer?,
            suspicion = listener.suspicion(None) => {
                suspicion?;
                return self.insist(query, None).await;
            }
        };
        if answer.index().max(1) < block.index {
            pulse.doubt();
        }
        Ok(answer)
    }

    /// Tries again, here or on another server, for as long as a failure may pass.
    async fn insist(&self, query: &Query, block: Option<Block>) -> Result<Answer, Error> {
        let remote = query.datacenter().filter(|name| *name != self.caller.datacenter);
        let mut link = self.link();
        let (mut block, mut failures) = (block, 0);
        let mut spent = Duration::ZERO;
        loop {
            self.brake.pass(query.datacenter()).await?;
            let (connection, led) = usable(&mut link).await?;
            if !led {
                // It would sleep through changes that it no longer hears of.
                block = None;
            }
            let (started, blocking) = (Instant::now(), block.is_some());
            let outcome = tokio::select! {
                outcome = self.read_from(&connection, query, &mut block) => outcome,
                Ok(()) = link.changed() => {
                    if connection.is_open() {
                        continue;
                    }
                    Err(call::broken("it is closed"))
                }
            };
            let error = match outcome {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if let Error::RateLimited(cause) = &error {
                self.brake.apply(query.datacenter(), cause, None);
            }
            if !call::may_pass(&error) {
                return Err(error);
            }
            // Another datacenter's trouble says nothing against the server that passed it on.
            if remote.is_none() && (failures > 0 || !matches!(error, Error::Unavailable(_))) {
                connection.shun();
            }
            // Time spent blocked, as asked, was no trouble.
            if !blocking {
                spent += started.elapsed();
            }
            if spent >= PATIENCE {
                return Err(error);
            }
            if matches!(error, Error::Timeout(_)) {
                block = None;
            }
            let pause = BACKOFF.pause(failures);
            let _ = timeout(pause, link.changed()).await;
            spent += pause;
            failures += 1;
        }
    }

    /// Only a blocking read may be answered by a follower: its index says what would be a step
    /// back. `block` is cleared once that answer has proved too old.
    async fn read_from(
        &self,
        connection: &Connection,
        query: &Query,
        block: &mut Option<Block>,
    ) -> Result<Answer, Error> {
        let follower = !self.max_stale.is_zero();
        let ask = async |block| {
            let request = records::read(&self.caller, query, block, follower);
            let reply = connection.call(request, time_limit(block)).await?;
            decode(self.caller.body(reply, || query.needs())?, call::parse::<Answer>).await
        };
        if let Some(Block { index, .. }) = *block {
            let answer = ask(*block).await?;
            if answer.is_current(index, self.max_stale) {
                return Ok(answer);
            }
            *block = None;
        }
        match ask(None).await? {
            answer if answer.is_leaderless() => Err(Error::Unavailable("No cluster leader".into())),
            answer => Ok(answer),
        }
    }

    pub(crate) async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        let request = records::transaction(&self.caller, operations);
        let needs = || Operation::all_need(operations);
        match records::rollback(&self.call_once(request, needs).await?)? {
            Some(cause) => Err(Error::rolled_back(self.caller.excerpt(&cause), needs())),
            None => Ok(()),
        }
    }

    /// The body of the reply.
    async fn call_once(
        &self,
        request: Vec<u8>,
        needs: impl FnOnce() -> String,
    ) -> Result<Vec<u8>, Error> {
        let (connection, _) = usable(&mut self.link()).await?;
        self.caller.body(connection.call(request, time_limit(None)).await?, needs)
    }

    fn link(&self) -> watch::Receiver<Link> {
        if let Some(keeper) = lock(&self.keeper).take() {
            tokio::spawn(keeper.run());
        }
        self.link.clone()
    }
}

impl fmt::Display for Rpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the servers of {}", self.caller.datacenter)
    }
}

/// Waits out a search. Gives the connection, and whether its server follows a leader.
async fn usable(link: &mut watch::Receiver<Link>) -> Result<(Arc<Connection>, bool), Error> {
    loop {
        match &*link.borrow_and_update() {
            Link::Up { connection, led } if connection.is_open() => {
                return Ok((connection.clone(), *led));
            }
            Link::Down(cause) => return Err(Error::NoServer(cause.clone())),
            Link::Up { .. } | Link::Searching => {}
        }
        link.changed().await.map_err(|_| Error::Disconnected("the client has stopped".into()))?;
    }
}
