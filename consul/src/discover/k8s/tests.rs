use std::fs;

use rustls::ServerConfig;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::discover::mock::{environment, outcome, serve};

const CONTEXT: &str = "current-context: 1\ncontexts: [{name: 1, context: {cluster: c, user: u}}]";
const CA: &str = "certificate-authority: ca.crt";
const FOUND: &str = "[10.0.0.1:8301, 10.0.0.1:9, 10.0.0.1:7]";

fn pod(phase: &str, ready: &str, port: &str) -> Value {
    json!({
        "metadata": {"annotations": {"consul.hashicorp.com/auto-join-port": port}},
        "spec": {"containers": [{}, {"ports": [{"name": "serf", "containerPort": 7, "hostPort": 8}]}]},
        "status": {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": ready}],
            "podIP": "10.0.0.1",
            "hostIP": "fd00::1",
        },
    })
}

fn api(request: &str) -> (u16, String) {
    if !request.contains("\"Bearer right\"") {
        return (401, json!({"message": "hunter2 is unknown"}).to_string());
    }
    let (next, pods) = if request.contains("continue=2") {
        ("", ["9", "serf", "typo"].map(|port| pod("Running", "True", port)))
    } else {
        let states = [("Running", "True"), ("Running", "False"), ("Pending", "True")];
        ("2", states.map(|(phase, ready)| pod(phase, ready, "")))
    };
    (200, json!({"metadata": {"continue": next}, "items": pods}).to_string())
}

/// Starts an API server, and returns it with a folder like that of a service account.
async fn cluster() -> (SocketAddr, TempDir) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let tls = ServerConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], issued.signing_key.into())
        .unwrap();
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("ca.crt"), issued.cert.pem()).unwrap();
    fs::write(dir.path().join("token"), "right\n").unwrap();
    (serve(Some(tls), api).await, dir)
}

/// Searches with the context in one file, and the rest in another that has a byte-order mark and
/// CRLF.
async fn find(settings: &str, cluster_keys: &str, user_keys: &str) -> String {
    let (address, dir) = cluster().await;
    let [first, second] = ["first", "second"].map(|name| dir.path().join(name));
    fs::write(&first, CONTEXT).unwrap();
    let rest = format!(
        "\u{feff}current-context: other\r\nusers: [{{name: u, user: {{{user_keys}}}}}]\r\n\
         clusters: [{{name: c, cluster: {{server: 'https://{address}/', {cluster_keys}}}}}]\r\n"
    );
    fs::write(&second, rest).unwrap();
    let list = format!("{}::{}", first.display(), second.display());
    let search = Search::new(settings.parse().unwrap()).unwrap();
    outcome(search.find(&environment(&[("KUBECONFIG", &list)])).await)
}

#[tokio::test]
async fn ready_pods_of_every_page_give_their_address_and_port() {
    assert_eq!(find("", CA, "token: right").await, FOUND);
    let hosts = find("host_network=true", CA, "token: right").await;
    assert_eq!(hosts, "[[fd00::1]:8301, [fd00::1]:9, [fd00::1]:8]");
}

#[tokio::test]
async fn a_kubeconfig_works_or_says_why_not() {
    for (cluster, user, expected) in [
        (CA, "tokenFile: token, exec: null", FOUND),
        ("insecure-skip-tls-verify: true", "token: right", FOUND),
        (&format!("{CA}, tls-server-name: localhost"), "token: right", "certificate"),
        (CA, "token: hunter2", "401 Unauthorized: <hidden> is unknown"),
        (CA, "exec: {command: aws}", "`exec` is not supported"),
        (CA, "client-key-data: hunter2!", "client-key-data is not base64"),
        (CA, "client-key: token", "go together"),
        (CA, "client-key: token, client-certificate: ca.crt", "no unencrypted PEM private key"),
        (CA, "token: [hunter2", "not valid YAML (line 2)"),
        ("certificate-authority: token", "", "no usable certificate"),
    ] {
        let found = find("", cluster, user).await;
        assert!(found.contains(expected) && !found.contains("hunter2"), "{user}: {found}");
    }
}

#[tokio::test]
async fn a_pod_uses_its_service_account() {
    let (address, account) = cluster().await;
    let port = address.port().to_string();
    let env = environment(&[
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", &port),
    ]);
    let access = Access::in_cluster(&env, account.path()).unwrap();
    assert!(access.get("/").unwrap().text().await.unwrap().contains("items"));

    let error = Access::find(None, &environment(&[])).err().unwrap();
    assert!(error.to_string().contains("give kubeconfig="), "{error}");
}
