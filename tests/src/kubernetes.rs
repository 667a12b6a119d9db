//! A real kube-apiserver on etcd. It has no nodes, so a test states what its pods do.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use xtask::programs::Program;

use crate::{Certificates, Process, Ran, World, process};

const ADMIN_TOKEN: &str = "token-of-admin";

pub struct Kubernetes {
    address: SocketAddr,
    tls: Certificates,
    processes: Vec<Process>,
}

impl Kubernetes {
    /// The token of a user who has no rights.
    pub const STRANGER: &str = "token-of-stranger";

    /// The user of [`client_certificate`](Self::client_certificate) may only list the pods of
    /// `namespace`.
    pub fn start(world: &World, namespace: &str) -> Self {
        let [store, peer] = [(); 2].map(|()| format!("http://{}", world.address()));
        let mut etcd = process::command(Program::Etcd.path().unwrap());
        etcd.current_dir(world.dir("etcd-data"))
            .args(["--listen-client-urls", &store, "--advertise-client-urls", &store])
            .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
            .args(["--initial-cluster", &format!("default={peer}")]);
        let etcd = Process::spawn(world, "etcd", &mut etcd);

        let (address, tls) = (world.address(), Certificates::new(world));
        let tokens = world.dir("kubernetes").join("tokens.csv");
        let users =
            format!("{ADMIN_TOKEN},admin,1,system:masters\n{},stranger,2\n", Self::STRANGER);
        fs::write(&tokens, users).unwrap();
        let mut command = process::command(Program::KubeApiserver.path().unwrap());
        for (flag, value) in [
            ("etcd-servers", store),
            ("bind-address", address.ip().to_string()),
            ("advertise-address", address.ip().to_string()),
            ("secure-port", address.port().to_string()),
            ("tls-cert-file", tls.path("server.pem")),
            ("tls-private-key-file", tls.path("server.key")),
            ("client-ca-file", tls.path("ca.pem")),
            ("token-auth-file", tokens.display().to_string()),
            ("authorization-mode", "RBAC".into()),
            ("service-account-issuer", format!("https://{address}")),
            ("service-account-key-file", tls.path("server.pem")),
            ("service-account-signing-key-file", tls.path("server.key")),
            ("disable-admission-plugins", "ServiceAccount".into()),
            ("endpoint-reconciler-type", "none".into()),
        ] {
            command.arg(format!("--{flag}={value}"));
        }
        let mut server = Process::spawn(world, "kube-apiserver", &mut command);
        let mut cluster = Self { address, tls, processes: vec![etcd] };
        server.wait_for("be ready", || cluster.call("GET", "/readyz", &Value::Null));
        cluster.processes.push(server);
        cluster.add_namespace(namespace);
        cluster
    }

    fn add_namespace(&self, name: &str) {
        let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{name}");
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]});
        let binding = json!({
            "roleRef": {"kind": "Role", "name": name},
            "subjects": [{"kind": "User", "name": "client"}],
        });
        for (path, mut object) in [
            ("/api/v1/namespaces".to_owned(), json!({})),
            (format!("{rbac}/roles"), json!({"rules": [rule]})),
            (format!("{rbac}/rolebindings"), binding),
        ] {
            object["metadata"] = json!({"name": name});
            self.call("POST", &path, &object).unwrap();
        }
    }

    /// Creates a running pod with the label `app`, which gossips at `address` on a named port.
    pub fn add_pod(&self, namespace: &str, name: &str, app: &str, address: SocketAddr) {
        let port = json!({"name": "serflan", "containerPort": address.port()});
        let pod = json!({
            "metadata": {
                "name": name,
                "labels": {"app": app},
                "annotations": {"consul.hashicorp.com/auto-join-port": "serflan"},
            },
            "spec": {"containers": [{"name": "consul", "image": "consul", "ports": [port]}]},
            "status": {"phase": "Running", "podIP": address.ip()},
        });
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        self.call("POST", &pods, &pod).unwrap();
        self.call("PUT", &format!("{pods}/{name}/status"), &pod).unwrap();
    }

    /// Creates a pod as `kubectl create` would, where only the "restricted" standard is allowed.
    pub fn create_restricted_pod(&self, yaml: &str) -> Result<Value> {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespace = json!({"metadata": {"generateName": "restricted-", "labels": labels}});
        let namespace: Value = self.call("POST", "/api/v1/namespaces", &namespace)?.parse()?;
        let name = namespace["metadata"]["name"].as_str().unwrap();
        let pods = format!("/api/v1/namespaces/{name}/pods?fieldValidation=Strict");
        Ok(self.send("POST", &pods, "application/yaml", yaml)?.parse()?)
    }

    /// Creates a service account, and returns a token of it.
    pub fn add_account(&self, namespace: &str, name: &str) -> String {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.call("POST", &accounts, &json!({"metadata": {"name": name}})).unwrap();
        let reply = self.call("POST", &format!("{accounts}/{name}/token"), &json!({"spec": {}}));
        let reply: Value = reply.unwrap().parse().unwrap();
        reply["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Returns the settings with which Consul's auth method checks this cluster's tokens.
    pub fn auth_method_config(&self, namespace: &str) -> Value {
        let binding = json!({
            "metadata": {"name": "reviewer"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "reviewer", "namespace": namespace}],
        });
        self.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding)
            .unwrap();
        json!({
            "Host": format!("https://{}", self.address),
            "CACert": fs::read_to_string(self.tls.path("ca.pem")).unwrap(),
            "ServiceAccountJWT": self.add_account(namespace, "reviewer"),
        })
    }

    /// Returns a kubeconfig's user, with its certificate inline.
    pub fn client_certificate(&self) -> Value {
        let data = |file| BASE64_STANDARD.encode(fs::read(self.tls.path(file)).unwrap());
        json!({"client-certificate-data": data("client.pem"), "client-key-data": data("client.key")})
    }

    pub fn kubeconfig(&self, world: &World, user: Value) -> PathBuf {
        let cluster = json!({
            "server": format!("https://{}", self.address),
            "certificate-authority": self.tls.path("ca.pem"),
        });
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        });
        let path = world.dir("kube").join("config");
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Result<String> {
        self.send(method, path, "application/json", &body.to_string())
    }

    fn send(&self, method: &str, path: &str, kind: &str, body: &str) -> Result<String> {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--max-time", "30", "-X", method])
            .args(["--cacert", &self.tls.path("ca.pem"), "--oauth2-bearer", ADMIN_TOKEN])
            .args(["-H", &format!("content-type: {kind}"), "--data-raw", body])
            .arg(format!("https://{}{path}", self.address));
        let ran = Ran::of(&mut curl);
        ensure!(ran.code == Some(0), "{}{}", ran.err, ran.out);
        Ok(ran.out)
    }
}
