//! `serin-consul`, as released.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serin_consul::{
    AgentConfig, AgentConfigError, Client, ConfigError, DiscoverError, Error, Gossip, GossipConfig,
    GossipError, Health, HttpConfig, Instance, JoinTarget, JoinTargetError, Key, KeyError, KvEntry,
    Operation, Peer, PeerStatus, Place, Pool, RpcConfig, Server, Session, Watch, Weights,
};
use serin_tests::{Consul, GOSSIP_KEY, world};
use tokio::sync::watch;

implements!(
    Client, Gossip, GossipConfig, HttpConfig, JoinTarget, Peer, Place, Pool, RpcConfig
    => Clone + Debug + Send + Sync
);
implements!(Key, Server, Session => Clone + Debug + Eq + Send + Sync);
implements!(Health, Instance, KvEntry, Weights => Clone + Debug + Eq + Hash + Send + Sync);
implements!(Health, PeerStatus => Copy + Ord);
implements!(Weights => Copy + Default);
implements!(AgentConfig, RpcConfig => Default);
implements!(Operation => Clone + Send + Sync);
implements!(Client, JoinTarget, Place => Display);
implements!(Watch<Vec<KvEntry>> => Debug + Send);
implements!(JoinTarget => FromStr<Err = JoinTargetError>);
implements!(Key => FromStr<Err = KeyError>);
implements!(KeyError => PartialEq);
implements!(
    AgentConfigError, ConfigError, DiscoverError, Error, GossipError, JoinTargetError, KeyError
    => std::error::Error + Send + Sync
);

const _: Duration = Session::RENEW_EVERY;
const _: [PeerStatus; 4] =
    [PeerStatus::Failed, PeerStatus::Suspect, PeerStatus::Left, PeerStatus::Alive];

#[test]
fn a_client_writes_and_watches() {
    let world = world!();
    let consul = Consul::start(&world);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let client = Client::http(HttpConfig::from_env(Some(&consul.url())).unwrap()).unwrap();
        let [key, node, address, service, id] =
            ["app/key", "node", "192.0.2.1", "web", "web-1"].map(str::to_owned);
        let operations = [
            Operation::SetKey { key: key.clone(), value: b"value".to_vec() },
            Operation::SetNode { node: node.clone(), address: address.clone() },
            Operation::SetService { node: node.clone(), service, id: id.clone(), port: 80 },
        ];
        client.transact(&operations).await.unwrap();

        let keys: Vec<KvEntry> = client.watch_keys("app/").next().await.unwrap();
        let modify_index: u64 = keys[0].modify_index;
        assert_eq!(keys, [KvEntry { key, value: b"value".to_vec(), modify_index }]);

        let instances: Vec<Instance> = client.watch_service("web").next().await.unwrap();
        let expected = Instance {
            datacenter: "dc1".to_owned(),
            node,
            id,
            address,
            port: 80_u16,
            tags: Vec::<String>::new(),
            meta: BTreeMap::<String, String>::new(),
            weights: Weights { passing: 1_u32, warning: 1_u32 },
            health: Health::Passing,
            on_member: false,
        };
        assert_eq!(instances, [expected]);
        match instances[0].health {
            Health::Passing => {}
            Health::Warning | Health::Critical | Health::Maintenance => panic!("{instances:?}"),
        }
    });
}

#[expect(dead_code, reason = "it is only compiled")]
fn signatures(address: SocketAddr) -> impl Future<Output = anyhow::Result<()>> + Send {
    agent_config_signatures().unwrap();
    async move {
        let servers = gossip_signatures(address).await?;
        client_signatures(servers).await
    }
}

async fn gossip_signatures(address: SocketAddr) -> anyhow::Result<watch::Receiver<Vec<Server>>> {
    let target: JoinTarget = "consul.example".parse()?;
    let _: Result<Vec<SocketAddr>, DiscoverError> = target.resolve().await;
    let config = GossipConfig {
        node_name: String::new(),
        datacenter: String::new(),
        node_id: Some(String::new()),
        bind: address,
        advertise: Some(address),
        key: Some(GOSSIP_KEY.parse::<Key>()?),
        more_keys: Vec::<Key>::new(),
        data_dir: Some(PathBuf::new()),
        rejoin_after_leave: false,
        join: vec![target],
    };
    let _: Result<Gossip, GossipError> = Gossip::peek(config.clone()).await;
    let gossip: Gossip = Gossip::start(config).await?;
    let _: watch::Receiver<BTreeSet<String>> = gossip.lost_nodes();
    let Pool { cut_off, peers, .. } = gossip.pool();
    for peer in peers {
        serde_json::to_value(&peer)?;
        let Peer { name, address, status, server, .. } = peer;
        let _: (bool, PeerStatus, bool) = (cut_off, status, server);
        let _ = Server { name, address, offers_tls: false };
    }
    gossip.leave().await;
    Ok(gossip.servers())
}

async fn client_signatures(servers: watch::Receiver<Vec<Server>>) -> anyhow::Result<()> {
    let (text, path) = (String::new, || Some(PathBuf::new()));
    let config = RpcConfig {
        datacenter: text(),
        node_name: text(),
        domain: Some(text()),
        token: Some(text()),
        token_file: path(),
        agent_token: Some(text()),
        ca_file: path(),
        ca_path: path(),
        cert_file: path(),
        key_file: path(),
        verify_outgoing: true,
        verify_server_hostname: true,
        auto_encrypt: false,
        max_stale: Some(Duration::ZERO),
    };
    let client: Result<Client, ConfigError> = Client::rpc(config, servers);
    let client = client?;
    let _: Watch<Vec<KvEntry>> = client.watch_inner_keys("app/");
    let _: Watch<Vec<Instance>> = client.watch_service_in("web", "dc2");
    let _: Result<BTreeMap<String, Vec<String>>, Error> = client.watch_catalog().next().await;
    let _: Result<Option<String>, Error> = client.leader().await;
    let session: Session = client.open_session("name").await?;
    let _: Result<bool, Error> = client.renew_session(&session).await;
    let _: Result<(), Error> = client.close_session(&session).await;
    let operations = [
        Operation::CheckKey { key: text(), index: Some(1_u64) },
        Operation::SwapKey { key: text(), value: vec![0_u8], index: Some(1_u64) },
        Operation::LockKey { key: text(), value: vec![0_u8], session },
        Operation::DeleteKey { key: text() },
        Operation::DeleteKeys { prefix: text() },
        Operation::DeleteNode { node: text() },
    ];
    Ok(client.transact(&operations).await?)
}

fn agent_config_signatures() -> Result<(), AgentConfigError> {
    let config = AgentConfig::load(&[PathBuf::new()])?;
    let _: String = AgentConfig::host_name();
    let _: Result<String, &'static str> = AgentConfig::parse_datacenter("dc1");
    let _: Option<String> = config.stored_node_id()?;
    let _: Option<Vec<Key>> = config.stored_keys()?;
    let _: [Option<String>; 3] = [config.datacenter, config.node_name, config.node_id];
    let _: [Option<Result<IpAddr, AgentConfigError>>; 2] = [config.bind, config.advertise];
    let _: (Option<PathBuf>, Option<u16>, Option<Key>) = (config.data_dir, config.port, config.key);
    let _: (Vec<JoinTarget>, RpcConfig, Vec<String>) = (config.join, config.rpc, config.unused);
    let _: [Option<bool>; 3] =
        [config.leave_on_terminate, config.skip_leave_on_interrupt, config.rejoin_after_leave];
    let _: [Option<Place>; 2] = [config.server, config.services];
    Ok(())
}

/// These enums may gain variants, but a variant may not gain fields.
#[expect(dead_code, reason = "it is only compiled")]
fn error_signatures(place: Place, address: SocketAddr) {
    let (text, path, cause) = (String::new, PathBuf::new, || io::Error::other("cause"));
    let _ = [
        Error::Connect { address: text(), cause: cause() },
        Error::NoServer(Arc::new(Error::Tls(cause()))),
        Error::Disconnected(text()),
        Error::Timeout(Duration::ZERO),
        Error::Denied { message: text(), needs: text() },
        Error::Hidden { needs: text() },
        Error::RateLimited(text()),
        Error::Unavailable(text()),
        Error::RolledBack(text()),
        Error::TooLarge(1_usize),
        Error::Unexpected(text()),
    ];
    let _ = [
        ConfigError::Address(""),
        ConfigError::Variable { variable: "", problem: "" },
        ConfigError::File { variable: "", path: path(), problem: text() },
        ConfigError::NoRoots,
        ConfigError::Tls(text()),
    ];
    let _ = [
        JoinTargetError::Address(""),
        JoinTargetError::Syntax { position: 1_usize, problem: "" },
        JoinTargetError::Provider(text()),
        JoinTargetError::NotBuilt(""),
        JoinTargetError::Unknown { key: text(), known: text() },
        JoinTargetError::Setting { key: "", problem: "" },
    ];
    let _ = [
        DiscoverError::Dns(cause()),
        DiscoverError::Nobody,
        DiscoverError::Timeout(Duration::ZERO),
        DiscoverError::Setup(text()),
        DiscoverError::File { path: path(), problem: text() },
        DiscoverError::Unreachable { service: "", address: text(), cause: text() },
        DiscoverError::Refused { service: "", message: text() },
        DiscoverError::Unexpected(""),
    ];
    let _ = [KeyError::NotBase64, KeyError::Length(1_usize), KeyError::Unknown, KeyError::Primary];
    let _ = [
        GossipError::Bind(address, cause()),
        GossipError::NobodyToJoin,
        GossipError::Unreachable(text()),
    ];
    let _ = [
        AgentConfigError::File { path: path(), problem: text() },
        AgentConfigError::Invalid { place, problem: text() },
    ];
}
