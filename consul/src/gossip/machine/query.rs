//! Answers Serf's queries. `consul keyring` fails unless every member answers them.

use std::net::SocketAddr;

use regex_lite::RegexBuilder;

use super::queue::Topic;
use super::wire::{
    self, KeyRequest, KeyResponse, Query, Raw, Relay, Response, TagFilter, UdpAddr, decode, encode,
    kind, serf_kind,
};
use super::{Effect, Machine, Member, Status};
use crate::gossip::keyring::{Key, KeyError, Keyring};
use crate::msgpack::{self, Malformed};

const FLAG_ACK: u32 = 1;
const FLAG_NO_GOSSIP: u32 = 2;
const FILTER_NAMES: u8 = 0;
const FILTER_TAG: u8 = 1;
const MAX_RESPONSE: usize = 1024;
/// The most that `consul keyring -relay-factor` allows.
const MAX_RELAYS: u8 = 5;
const MAX_PATTERN_MEMORY: usize = 1 << 16;
/// Consul sends three at most, and each may be a regex to compile.
const MAX_FILTERS: usize = 16;
/// The keyring has a limit, because a datagram that cannot be decrypted is tried with every key.
const MAX_KEYS: usize = 128;

type KeyChange = fn(&mut Keyring, Key) -> Result<(), KeyError>;

impl Machine {
    pub(super) fn on_query(&mut self, query: &Query, message: &[u8]) {
        if !self.serf.queries.is_new(query.l_time, query.id.into()) {
            return;
        }
        if query.flags & FLAG_NO_GOSSIP == 0 {
            self.queue.push(Topic::Other, message);
        }
        let filters = query.filters.as_deref().unwrap_or_default();
        if filters.len() > MAX_FILTERS
            || !filters.iter().all(|filter| self.passes(filter.0) == Some(true))
        {
            return;
        }
        if query.flags & FLAG_ACK != 0 {
            self.respond(query, &self.response(query, FLAG_ACK, &[]));
        }
        let payload = query.payload.0;
        let outcome = match query.name {
            "_serf_list-keys" => self.list_keys(),
            "_serf_install-key" => self.change_keys(payload, |keyring, key| {
                keyring.install(key);
                Ok(())
            }),
            "_serf_use-key" => self.change_keys(payload, |keyring, key| keyring.make_primary(&key)),
            "_serf_remove-key" => self.change_keys(payload, |keyring, key| keyring.remove(&key)),
            _ => return,
        };
        let answer =
            outcome.unwrap_or_else(|message| KeyResponse { message, ..Default::default() });
        self.respond(query, &self.key_response(query, answer));
    }

    /// Returns whether this member matches a filter, or `None` if the filter cannot be read.
    fn passes(&self, filter: &[u8]) -> Option<bool> {
        match wire::split(filter).ok()? {
            (FILTER_NAMES, body) => Some(decode::<Vec<&str>>(body).ok()?.contains(&&*self.me.name)),
            (FILTER_TAG, body) => {
                let TagFilter { tag, expr } = decode(body).ok()?;
                let pattern =
                    RegexBuilder::new(expr).size_limit(MAX_PATTERN_MEMORY).build().ok()?;
                Some(pattern.is_match(self.me.tags.get(tag).unwrap_or_default()))
            }
            _ => None,
        }
    }

    fn list_keys(&self) -> Result<KeyResponse, String> {
        let keyring = self.keyring.as_ref().ok_or_else(not_encrypted)?;
        let keys: Vec<_> = keyring.keys().iter().map(Key::to_base64).collect();
        let primary_key = keys.first().cloned().unwrap_or_default();
        Ok(KeyResponse { result: true, message: String::new(), keys, primary_key })
    }

    fn change_keys(&mut self, payload: &[u8], change: KeyChange) -> Result<KeyResponse, String> {
        let keyring = self.keyring.as_mut().ok_or_else(not_encrypted)?;
        let request = payload.strip_prefix(&[serf_kind::KEY_REQUEST]);
        let request: KeyRequest =
            request.and_then(|body| decode(body).ok()).ok_or("the key request is unreadable")?;
        let mut changed = keyring.clone();
        let outcome = Key::new(request.key.0).and_then(|key| change(&mut changed, key));
        outcome.map_err(|error| error.to_string())?;
        if changed != *keyring {
            if changed.keys().len() > MAX_KEYS {
                return Err(format!("the keyring is full, at {MAX_KEYS} keys"));
            }
            *keyring = changed;
            self.effects.push_back(Effect::KeyringChanged);
        }
        Ok(KeyResponse { result: true, ..Default::default() })
    }

    /// Encodes a response with as many keys as fit.
    fn key_response(&self, query: &Query, mut answer: KeyResponse) -> Vec<u8> {
        let total = answer.keys.len();
        loop {
            let response = self.response(query, 0, &encode(&[serf_kind::KEY_RESPONSE], &answer));
            if response.len() <= MAX_RESPONSE || answer.keys.pop().is_none() {
                return response;
            }
            answer.message = format!("only {} of {total} keys are listed", answer.keys.len());
        }
    }

    fn response(&self, query: &Query, flags: u32, payload: &[u8]) -> Vec<u8> {
        let (l_time, id, payload) = (query.l_time, query.id, Raw(payload));
        encode(
            &[serf_kind::RESPONSE],
            &Response { l_time, id, from: &self.me.name, flags, payload },
        )
    }

    fn respond(&mut self, query: &Query, response: &[u8]) {
        let Some(asker) = query.addr.with_port(query.port) else { return };
        self.send_serf(asker, response);
        let dest_addr = UdpAddr { ip: query.addr, port: query.port, zone: "" };
        let header =
            encode(&[serf_kind::RELAY], &Relay { dest_addr, dest_name: query.source_node });
        let count = query.relay_factor.min(MAX_RELAYS).into();
        let can_relay = |it: &Member| it.status == Status::Alive && it.address != asker;
        for relay in self.members.pick(count, &mut self.rng, can_relay) {
            self.send_serf(relay, &[&header, response].concat());
        }
    }

    pub(super) fn on_relay(&mut self, mut body: &[u8]) -> Result<(), Malformed> {
        let Relay { dest_addr, .. } = msgpack::decode(&mut body)?;
        // Serf relays nothing but responses.
        if let (Some(to), [serf_kind::RESPONSE, ..]) =
            (dest_addr.ip.with_port(dest_addr.port), body)
        {
            self.send_serf(to, body);
        }
        Ok(())
    }

    fn send_serf(&mut self, to: SocketAddr, message: &[u8]) {
        self.send(to, [&[kind::USER], message].concat());
    }
}

fn not_encrypted() -> String {
    "gossip encryption is not enabled".into()
}
