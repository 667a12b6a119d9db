use hickory_resolver::proto::rr::Name;
use tempfile::TempDir;
use tokio::net::UdpSocket;

use super::lookup::candidates;
use super::*;

const SERVFAIL: u8 = 2;
const NXDOMAIN: u8 = 3;

fn ips(addresses: &[&str]) -> Vec<IpAddr> {
    addresses.iter().map(|text| text.parse().unwrap()).collect()
}

/// Returns a resolver whose files are in a temporary folder and do not exist yet.
fn resolver(servers: &[SocketAddr]) -> (Resolver, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    (Resolver::with_files(servers, path("hosts"), path("resolv.conf")), folder)
}

/// Starts a DNS server that answers with the code from `script` and its addresses of the requested
/// family. The server ignores names that start with `slow`.
async fn mock(mut script: impl FnMut() -> (u8, Vec<IpAddr>) + Send + 'static) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut query = [0; 512];
        loop {
            let (_, peer) = socket.recv_from(&mut query).await.unwrap();
            if query[13..].to_ascii_lowercase().starts_with(b"slow") {
                continue;
            }
            let name_end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap();
            let kind = query[name_end + 2];
            let (code, mut addresses) = script();
            addresses.retain(|address| address.is_ipv4() == (kind == 1));
            let mut reply = query[..name_end + 5].to_vec();
            reply[2..12].copy_from_slice(&[
                0x85,
                0x80 | code,
                0,
                1,
                0,
                addresses.len() as u8,
                0,
                0,
                0,
                0,
            ]);
            for address in addresses {
                let data = match address {
                    IpAddr::V4(address) => address.octets().to_vec(),
                    IpAddr::V6(address) => address.octets().to_vec(),
                };
                // The record has the question's name and type, class IN and TTL 0.
                reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 0, 0, data.len() as u8]);
                reply.extend(data);
            }
            socket.send_to(&reply, peer).await.unwrap();
        }
    });
    address
}

#[tokio::test]
async fn a_move_is_followed_and_nxdomain_drops_the_addresses() {
    let mut script = [ips(&["192.0.2.2", "192.0.2.1"]), ips(&["192.0.2.3"])].into_iter();
    let server = mock(move || script.next().map_or((NXDOMAIN, vec![]), |found| (0, found))).await;
    let (resolver, _folder) = resolver(&[server]);
    let mut watch = resolver.watch("web_1.serin.test");
    let seen =
        tokio::spawn(async move { [watch.next().await, watch.next().await, watch.next().await] });
    assert_eq!(
        seen.await.unwrap(),
        [Ok(ips(&["192.0.2.1", "192.0.2.2"])), Ok(ips(&["192.0.2.3"])), Err(LookupError::NotFound)]
    );
}

#[tokio::test]
async fn a_name_with_only_ipv6_resolves() {
    let (resolver, _folder) = resolver(&[mock(|| (0, ips(&["2001:db8::1"]))).await]);
    assert_eq!(resolver.watch("web.test").next().await, Ok(ips(&["2001:db8::1"])));
}

#[tokio::test]
async fn a_server_failure_is_not_taken_for_a_missing_host() {
    let (resolver, _folder) = resolver(&[mock(|| (SERVFAIL, vec![])).await]);
    let outcome = resolver.watch("web.test").next().await;
    assert!(matches!(outcome, Err(LookupError::Failed(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_silent_server_does_not_hold_up_the_first_outcome() {
    let silent = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (resolver, _folder) = resolver(&[silent.local_addr().unwrap()]);
    assert_eq!(resolver.watch("web.test").next().await, Err(LookupError::Timeout));
}

#[tokio::test]
async fn a_crowd_of_slow_names_keeps_to_its_own_turns() {
    let (resolver, _folder) = resolver(&[mock(|| (0, ips(&["192.0.2.1"]))).await]);
    let mut crowd: Vec<_> =
        (0..PROMPT_LOOKUPS).map(|n| resolver.watch(&format!("slow{n}.test"))).collect();
    let outcomes = futures_util::future::join_all(crowd.iter_mut().map(NameWatch::next)).await;
    assert!(outcomes.iter().all(|outcome| *outcome == Err(LookupError::Timeout)), "{outcomes:?}");
    for mut watch in crowd {
        tokio::spawn(async move { watch.next().await });
    }
    let all_taken = async {
        while resolver.0.slow_turns.available_permits() > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(LATER_TIMEOUT, all_taken).await.unwrap();
    assert_eq!(resolver.0.prompt_turns.available_permits(), PROMPT_LOOKUPS);
    assert_eq!(resolver.watch("web.test").next().await, Ok(ips(&["192.0.2.1"])));
}

#[tokio::test]
async fn the_hosts_file_needs_no_resolv_conf_and_edits_are_seen() {
    let (resolver, folder) = resolver(&[]);
    let hosts = folder.path().join("hosts");
    fs::write(&hosts, "::1 web\r\n192.0.2.1 other WEB # note\r\n").unwrap();
    let mut watch = resolver.watch("Web.");
    assert_eq!(watch.next().await, Ok(ips(&["192.0.2.1"])));
    fs::write(&hosts, "192.0.2.9 web").unwrap();
    assert_eq!(watch.next().await, Ok(ips(&["192.0.2.9"])));
}

#[test]
fn failures_keep_the_addresses_and_back_off() {
    let mut history = History::default();
    let answer = |ttl| Ok(Answer { addresses: ips(&["192.0.2.1"]), ttl });
    assert_eq!(history.handle("web", answer(Duration::ZERO), 0.0).1, MIN_TTL);
    for _ in 0..50 {
        assert_eq!(history.handle("web", Err(LookupError::Timeout), 0.0).0, None);
    }
    assert_eq!(history.handle("web", Err(LookupError::Timeout), 0.0).1, RETRY.max / 2);
    assert_eq!(history.handle("web", answer(Duration::MAX), 0.0), (None, MAX_TTL));
}

#[test]
fn the_search_list_follows_ndots() {
    let order = |name: &str| {
        let names = candidates(name.parse().unwrap(), &["corp".parse().unwrap()], 1);
        names.iter().map(Name::to_string).collect::<Vec<_>>()
    };
    assert_eq!(order("a"), ["a.corp.", "a."]);
    assert_eq!(order("a.b"), ["a.b.", "a.b.corp."]);
    assert_eq!(order("a."), ["a."]);
}
