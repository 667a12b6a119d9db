//! Tests the replies that only newer versions of Consul give, with a scripted server. The
//! end-to-end tests cover the rest with a real Consul.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::diagnosis::{Diagnosis, Finding};
use crate::query::Query;
use crate::{Client, HttpConfig};

/// A server that always says that it hid results, as Consul does for a token with few permissions.
#[derive(Default)]
struct NewerConsul {
    keys: Vec<&'static str>,
    denied: Vec<&'static str>,
    cannot_authorize: bool,
    index: u64,
}

impl NewerConsul {
    fn answer(&mut self, head: &str, body: &[u8]) -> (u16, Value) {
        self.index += 1;
        let allowed = |name: &str| !self.denied.contains(&name);
        if head.starts_with("GET") {
            let visible = self.keys.iter().filter(|key| allowed(key));
            (200, visible.map(|key| json!({"Key": key})).collect())
        } else if self.cannot_authorize {
            (405, Value::Null)
        } else {
            let asked: Vec<Value> = serde_json::from_slice(body).unwrap();
            let rule = |it: &Value| json!({"Allow": allowed(it["Segment"].as_str().unwrap())});
            (200, asked.iter().map(rule).collect())
        }
    }
}

async fn serve(stream: TcpStream, consul: Arc<Mutex<NewerConsul>>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|&read| read > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await.ok()?;
        let (status, body) = consul.lock().unwrap().answer(&head, &body);
        let (index, body) = (consul.lock().unwrap().index, body.to_string());
        let response = format!(
            "HTTP/1.1 {status} X\r\nX-Consul-Index: {index}\r\nContent-Length: {}\r\n\
             X-Consul-Results-Filtered-By-ACLs: true\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(response.as_bytes()).await.ok()?;
    }
}

#[tokio::test]
async fn a_filtered_answer_is_an_error_only_if_it_lost_known_data_to_acls() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let consul = Arc::<Mutex<NewerConsul>>::default();
    let shared = consul.clone();
    tokio::spawn(async move {
        loop {
            tokio::spawn(serve(listener.accept().await.unwrap().0, shared.clone()));
        }
    });
    let config = HttpConfig::from_variables(Some(&address), &|_| None).unwrap();
    let mut watch = Client::http(config).unwrap().watch_keys("p/");
    let all = ["p/a", "p/b", "p/c", "p/theirs"];
    for (keys, also_denied, cannot_authorize, expected) in [
        (&all[..], "", false, Ok(3)),
        (&all[..], "p/b", false, Err(r#"key:read on "p/b""#)),
        (&all[..], "", false, Ok(3)),
        (&all[1..], "", false, Ok(2)),
        (&all[3..], "", false, Ok(0)),
        (&all[1..], "", false, Ok(2)),
        (&all[1..], "p/b", true, Err(r#"key:read on the prefix "p/""#)),
    ] {
        {
            let mut consul = consul.lock().unwrap();
            let (keys, denied) = (keys.to_vec(), vec!["p/", "p/theirs", also_denied]);
            *consul = NewerConsul { keys, denied, cannot_authorize, index: consul.index };
        }
        match (watch.next().await, expected) {
            (Err(error), Err(needs)) => assert!(error.to_string().ends_with(needs), "{error}"),
            (outcome, _) => assert_eq!(Ok(outcome.unwrap().len()), expected),
        }
    }
}

#[test]
fn a_service_with_hidden_instances() {
    let web = Query::Service { name: "web".into(), datacenter: None };
    let conclude = |known: &[&str], names: &[&str], denied: &[&str]| {
        let known = Vec::from_iter(known.iter().copied().map(Box::from));
        let diagnosis = Diagnosis::new(&web, &known, names, true)?;
        let allowed = |it: &super::Permission| !denied.contains(&&*it.to_string());
        Some(diagnosis.conclude(&Vec::from_iter(diagnosis.permissions().iter().map(allowed))))
    };
    let lacks = |needs: &str| Some(Finding::Lacks(needs.into()));
    let (nodes, b, service) = ("node:read", r#"node:read on "b""#, r#"service:read on "web""#);
    assert_eq!(conclude(&["a"], &["a", "b"], &[nodes]), None);
    assert_eq!(conclude(&["a", "b"], &["a"], &[nodes]), Some(Finding::Complete));
    assert_eq!(conclude(&["a", "b"], &[], &[nodes]), Some(Finding::Complete));
    assert_eq!(conclude(&["a", "b"], &["a"], &[nodes, b]), lacks(b));
    assert_eq!(conclude(&["a"], &[], &[service]), lacks(service));
    assert_eq!(conclude(&[], &[], &[nodes]), lacks(r#"node:read on the nodes of "web""#));
}

#[test]
fn many_lost_names_fit_one_call() {
    for count in [60, 61, 119, 10_000] {
        let known = Vec::from_iter((0..count).map(|n| Box::from(format!("{n:05}"))));
        let query = Query::Service { name: "web".into(), datacenter: None };
        let asked = Diagnosis::new(&query, &known, &[], false).unwrap().permissions().len();
        assert!((30..=64).contains(&asked), "{asked}");
    }
}
