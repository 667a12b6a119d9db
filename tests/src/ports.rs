//! Addresses that nothing else will take.
//!
//! Each world has a loopback address of its own, and ports below the range from which the kernel
//! picks. So a port stays free until its program binds it, and again while that program restarts.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};

const CLAIM_PORT: u16 = 21000;

pub(crate) struct Ports {
    /// Keeps other test processes off this address.
    claim: TcpListener,
    next: AtomicU16,
}

impl Ports {
    pub(crate) fn claim() -> Self {
        static WORLDS: AtomicU32 = AtomicU32::new(0);
        for _ in 0..1000 {
            let world = WORLDS.fetch_add(1, Ordering::Relaxed);
            let [process, high, low] =
                [std::process::id(), world / 250, world].map(|n| (n % 250 + 1) as u8);
            match TcpListener::bind((Ipv4Addr::new(127, process, high, low), CLAIM_PORT)) {
                Ok(claim) => {
                    return Self { claim, next: AtomicU16::new(CLAIM_PORT + 1) };
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => panic!("the tests need all of 127.0.0.0/8 on loopback: {error}"),
            }
        }
        panic!("port {CLAIM_PORT} is taken on every loopback address");
    }

    /// IPv6 has one loopback address, so a block of its ports is claimed instead.
    pub(crate) fn claim_ipv6() -> Self {
        let claim = |port| {
            let claim = TcpListener::bind((Ipv6Addr::LOCALHOST, port)).ok()?;
            Some(Self { claim, next: AtomicU16::new(port + 1) })
        };
        let block = (CLAIM_PORT..32000).step_by(100).find_map(claim);
        block.expect("the tests need IPv6 on loopback")
    }

    pub(crate) fn next(&self) -> SocketAddr {
        let ip = self.claim.local_addr().unwrap().ip();
        SocketAddr::new(ip, self.next.fetch_add(1, Ordering::Relaxed))
    }
}
