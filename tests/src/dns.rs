//! A DNS server, so that no test asks the machine's resolver.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use tokio::net::UdpSocket;
use tokio::task::JoinHandle;

use crate::RUNTIME;

#[derive(Default)]
struct Names {
    addresses: HashMap<String, IpAddr>,
    is_silent: bool,
}

const TTL_SECONDS: u32 = 1;
const HEADER_LEN: usize = 12;
const A: [u8; 2] = [0, 1];
const AAAA: [u8; 2] = [0, 28];
const NXDOMAIN: u8 = 3;

pub(crate) struct Dns {
    pub(crate) address: SocketAddr,
    names: Arc<Mutex<Names>>,
    task: JoinHandle<()>,
}

impl Dns {
    pub(crate) fn start(address: SocketAddr) -> Self {
        Self::serve(address, Arc::default())
    }

    /// Starts a second server that answers for the same names.
    pub(crate) fn also_at(&self, address: SocketAddr) -> Self {
        Self::serve(address, self.names.clone())
    }

    fn serve(address: SocketAddr, names: Arc<Mutex<Names>>) -> Self {
        let socket = RUNTIME.block_on(UdpSocket::bind(address));
        let socket =
            socket.unwrap_or_else(|error| panic!("cannot serve DNS at {address}: {error}"));
        let shared = names.clone();
        let task = RUNTIME.spawn(async move {
            let mut query = [0; 1500];
            while let Ok((len, peer)) = socket.recv_from(&mut query).await {
                let reply = answer(&query[..len], &shared.lock().unwrap());
                if let Some(reply) = reply {
                    let _ = socket.send_to(&reply, peer).await;
                }
            }
        });
        Self { address, names, task }
    }

    pub(crate) fn set(&self, name: &str, ip: IpAddr) {
        self.names.lock().unwrap().addresses.insert(name.to_owned(), ip);
    }

    pub(crate) fn silence(&self, is_silent: bool) {
        self.names.lock().unwrap().is_silent = is_silent;
    }
}

impl Drop for Dns {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn answer(query: &[u8], names: &Names) -> Option<Vec<u8>> {
    let mut labels = Vec::new();
    let mut at = HEADER_LEN;
    while let len @ 1.. = usize::from(*query.get(at)?) {
        labels.push(str::from_utf8(query.get(at + 1..=at + len)?).ok()?.to_lowercase());
        at += len + 1;
    }
    let question = query.get(HEADER_LEN..at + 5)?;
    let type_and_class = &query[at + 1..at + 5];
    let ip = names.addresses.get(&labels.join("."));
    let data = match ip {
        Some(IpAddr::V4(ip)) if type_and_class.starts_with(&A) => Some(ip.octets().to_vec()),
        Some(IpAddr::V6(ip)) if type_and_class.starts_with(&AAAA) => Some(ip.octets().to_vec()),
        _ => None,
    };

    let code = if ip.is_some() { 0 } else { NXDOMAIN };
    // The header has the query's id, flags for an authoritative answer, and each section's size.
    let mut reply = vec![query[0], query[1], 0x85, 0x80 | code];
    reply.extend([0, 1, 0, data.is_some().into(), 0, 0, 0, 0]);
    reply.extend(question);
    if let Some(data) = data {
        // The name is a pointer to the question's.
        reply.extend([0xc0, HEADER_LEN as u8]);
        reply.extend(type_and_class);
        reply.extend(TTL_SECONDS.to_be_bytes());
        reply.extend([0, data.len() as u8]);
        reply.extend(data);
    }
    (!names.is_silent).then_some(reply)
}
