//! Whatever Consul does, the routes are right, or the last good ones stay and say why.

mod acls;
mod chaos;
mod failover;
mod holds;
mod limits;
mod many_keys;
mod memory;
mod misrouting;
mod refusals;
mod restarts;
mod rotation;
mod saved;
mod scale;
mod stalls;
mod watches;
