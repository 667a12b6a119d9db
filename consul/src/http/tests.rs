//! Tests the whole client against a scripted server on loopback.

use std::fs;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixListener};

use crate::{Client, ConfigError, Error, HttpConfig};

const ONE: &str = r#"[{"Key":"k","Value":"MQ==","ModifyIndex":5}]"#;
const TWO: &str = r#"[{"Key":"k","Value":"Mg==","ModifyIndex":7}]"#;

fn client(address: &str, variables: &[(&str, &str)]) -> Result<Client, ConfigError> {
    let lookup =
        |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
    Client::http(HttpConfig::from_variables(Some(address), &lookup)?)
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn accept(listener: &TcpListener) -> Peer<TcpStream> {
    Peer(BufReader::new(listener.accept().await.unwrap().0))
}

/// The server's end of one connection.
struct Peer<S>(BufReader<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    /// Reads a request, sends `response` and returns the request's head.
    async fn answer_raw(&mut self, response: &str) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).await.unwrap(), 0);
            // This server has ACLs off. The request's body is a JSON list with no list inside it.
            if head.starts_with("POST /v1/internal/acl/") {
                self.0.read_until(b']', &mut Vec::new()).await.unwrap();
                self.0.write_all(b"HTTP/1.1 401 X\r\nContent-Length: 0\r\n\r\n").await.unwrap();
                head.clear();
            }
        }
        self.0.write_all(response.as_bytes()).await.unwrap();
        self.0.flush().await.unwrap();
        head
    }

    async fn answer(&mut self, status: u16, index: Option<u64>, body: &str) -> String {
        let index = index.map(|n| format!("X-Consul-Index: {n}\r\n")).unwrap_or_default();
        let length = body.len();
        self.answer_raw(&format!(
            "HTTP/1.1 {status} X\r\n{index}Content-Length: {length}\r\n\r\n{body}"
        ))
        .await
    }
}

#[tokio::test]
async fn only_changes_are_returned_and_one_connection_serves_them() {
    let (listener, address) = listen().await;
    let mut watch = client(&address, &[]).unwrap().watch_keys("k");
    let values = tokio::spawn(async move { [watch.next().await, watch.next().await] });
    let mut peer = accept(&listener).await;
    assert!(!peer.answer(200, Some(5), ONE).await.contains("index="));
    assert!(peer.answer(200, Some(6), ONE).await.contains("index=5&"));
    assert!(peer.answer(200, Some(7), TWO).await.contains("index=6&"));
    let values = values.await.unwrap().map(|keys| keys.unwrap().remove(0).value);
    assert_eq!(values, [b"1", b"2"]);
}

#[tokio::test]
async fn a_dropped_connection_is_retried_on_a_fresh_one() {
    let (listener, address) = listen().await;
    let mut watch = client(&address, &[]).unwrap().watch_keys("k");
    let second = tokio::spawn(async move { watch.next().await.and(watch.next().await) });
    let mut peer = accept(&listener).await;
    peer.answer(200, Some(5), ONE).await;
    peer.answer_raw("").await;
    drop(peer);
    assert!(!accept(&listener).await.answer(200, Some(2), TWO).await.contains("index="));
    assert_eq!(second.await.unwrap().unwrap()[0].value, b"2");
}

#[tokio::test]
async fn a_reply_that_lags_or_has_no_leader_is_rejected() {
    let (listener, address) = listen().await;
    let mut watch = client(&address, &[]).unwrap().watch_keys("k");
    let second = tokio::spawn(async move { watch.next().await.and(watch.next().await) });
    let mut peer = accept(&listener).await;
    let empty = |index: u64, header: &str| {
        format!(
            "HTTP/1.1 404 X\r\nX-Consul-Index: {index}\r\n{header}\r\nContent-Length: 0\r\n\r\n"
        )
    };
    let leaderless = empty(10, "X-Consul-KnownLeader: false");
    peer.answer(200, Some(7), TWO).await;
    for (index, age, leaders) in [(5, 0, 8), (9, 5001, 9)] {
        peer.answer_raw(&empty(index, &format!("X-Consul-LastContact: {age}"))).await;
        assert!(peer.answer(200, Some(leaders), TWO).await.contains("consistent"));
    }
    peer.answer_raw(&leaderless).await;
    peer.answer_raw(&leaderless).await;
    assert!(matches!(second.await.unwrap(), Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn a_404_is_empty_only_with_an_index_and_recovery_is_reported() {
    let (listener, address) = listen().await;
    let mut watch = client(&address, &[]).unwrap().watch_keys("k");
    let outcomes =
        tokio::spawn(async move { [watch.next().await, watch.next().await, watch.next().await] });
    let mut peer = accept(&listener).await;
    for index in [Some(3), None, Some(3)] {
        peer.answer(404, index, "").await;
    }
    let [first, second, third] = outcomes.await.unwrap();
    assert!(first.unwrap().is_empty() && third.unwrap().is_empty());
    assert!(matches!(second, Err(Error::Unexpected(_))));
}

#[tokio::test]
async fn settings_reach_the_request_and_secrets_reach_no_message() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    fs::write(&file, "\u{feff}hunter2\r\n").unwrap();
    let (listener, address) = listen().await;
    let variables = [
        ("CONSUL_HTTP_TOKEN", "loses"),
        ("CONSUL_HTTP_TOKEN_FILE", file.to_str().unwrap()),
        ("CONSUL_HTTP_AUTH", "u:p"),
        ("CONSUL_NAMESPACE", "a&b"),
    ];
    let client = client(&format!("http://{address}/api/"), &variables).unwrap();
    let mut watch = client.watch_service("a/b ?é%");
    let server = async { accept(&listener).await.answer(403, None, "hunter2 is unknown").await };
    let (outcome, head) = tokio::join!(watch.next(), server);
    assert!(
        head.starts_with(
            "GET /api/v1/health/service/a%2Fb%20%3F%C3%A9%25?consistent=true&ns=a%26b "
        )
    );
    assert!(head.contains("x-consul-token: hunter2\r\n") && head.contains("Basic dTpw\r\n"));
    assert!(matches!(outcome, Err(Error::Denied { .. })));
    assert!(!format!("{outcome:?} {client:?} {watch:?}").contains("hunter2"));
}

#[tokio::test]
async fn an_oversized_reply_is_refused_unread() {
    let (listener, address) = listen().await;
    let mut watch = client(&address, &[]).unwrap().watch_catalog();
    let outcome = tokio::spawn(async move { watch.next().await });
    let mut peer = accept(&listener).await;
    peer.answer_raw("HTTP/1.1 200 OK\r\nContent-Length: 9999999999\r\n\r\n").await;
    assert!(matches!(outcome.await.unwrap(), Err(Error::TooLarge(_))));
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let (listener, address) = listen().await;
    let mut watch = client(&address, &[]).unwrap().watch_catalog();
    let outcome = tokio::spawn(async move { watch.next().await });
    let mut peer = accept(&listener).await;
    peer.answer_raw("").await;
    tokio::time::pause();
    assert!(matches!(outcome.await.unwrap(), Err(Error::Timeout(_))));
}

#[tokio::test]
async fn a_unix_socket_works() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("consul.sock");
    let listener = UnixListener::bind(&path).unwrap();
    let mut watch = client(&format!("unix://{}", path.display()), &[]).unwrap().watch_keys("");
    let keys = tokio::spawn(async move { watch.next().await });
    Peer(BufReader::new(listener.accept().await.unwrap().0)).answer(200, Some(5), ONE).await;
    assert_eq!(keys.await.unwrap().unwrap().len(), 1);
}

#[tokio::test]
async fn tls_checks_the_name_unless_told_not_to() {
    let identity = rcgen::generate_simple_self_signed(["server.dc1.consul".to_owned()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ca.pem"), identity.cert.pem()).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    let server = rustls::ServerConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(server));
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        loop {
            if let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
                Peer(BufReader::new(stream)).answer(200, Some(5), ONE).await;
            }
        }
    });
    for (setting, trusted) in [
        (("CONSUL_TLS_SERVER_NAME", "server.dc1.consul"), true),
        (("CONSUL_TLS_SERVER_NAME", "server.dc2.consul"), false),
        (("CONSUL_HTTP_SSL_VERIFY", "False"), true),
    ] {
        let variables =
            [setting, ("CONSUL_HTTP_SSL", "1"), ("CONSUL_CAPATH", folder.path().to_str().unwrap())];
        let outcome = client(&address, &variables).unwrap().watch_keys("k").next().await;
        assert!(
            matches!((&outcome, trusted), (Ok(_), true) | (Err(Error::Tls(_)), false)),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_bad_setting_names_its_variable() {
    for setting in [
        ("CONSUL_HTTP_SSL", "maybe"),
        ("CONSUL_HTTP_TOKEN", "two\nlines"),
        ("CONSUL_HTTP_TOKEN_FILE", "no/such/file"),
        ("CONSUL_CACERT", "no/such/file"),
    ] {
        let error = client("https://127.0.0.1:1", &[setting]).unwrap_err();
        assert!(error.to_string().contains(setting.0), "{error}");
    }
}
