//! moto, which serves the API of EC2.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use xtask::programs::Program;

use crate::{Client, Process, Request, World, process};

const REGION: &str = "eu-west-1";

pub struct Moto {
    address: SocketAddr,
    _process: Process,
}

impl Moto {
    pub fn start(world: &World) -> Self {
        let address = world.address();
        let program = Program::Moto.path().unwrap();
        let mut command = process::command(&program);
        command
            .args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()])
            .env("PYTHONPATH", program.ancestors().nth(2).unwrap())
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = Process::spawn(world, "moto", &mut command);
        process.wait_for("answer", || call(address, "ec2", "Action=DescribeInstances"));
        Self { address, _process: process }
    }

    /// Starts an instance with the tag `role`, and returns its ID.
    pub fn run_instance(&self, ip: IpAddr, role: &str) -> String {
        let tag = "TagSpecification.1";
        let form = format!(
            "Action=RunInstances&ImageId=ami-1&MinCount=1&MaxCount=1&PrivateIpAddress={ip}\
             &{tag}.ResourceType=instance&{tag}.Tag.1.Key=role&{tag}.Tag.1.Value={role}"
        );
        element(&call(self.address, "ec2", &form).unwrap(), "instanceId")
    }

    pub fn stop_instance(&self, id: &str) {
        call(self.address, "ec2", &format!("Action=StopInstances&InstanceId.1={id}")).unwrap();
    }

    /// From now on moto checks signatures. Returns the key ID and secret of a user who may only
    /// describe instances.
    pub fn require_keys(&self) -> [String; 2] {
        let policy = r#"{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"ec2:DescribeInstances","Resource":"*"}]}"#;
        let iam = |action: &str| {
            call(self.address, "iam", &format!("UserName=serin&Action={action}")).unwrap()
        };
        iam("CreateUser");
        iam(&format!("PutUserPolicy&PolicyName=join&PolicyDocument={policy}"));
        let key = iam("CreateAccessKey");
        let request = Request::to(&self.address.to_string()).path("/moto-api/reset-auth");
        let reply = Client::new(self.address).try_send(request.body("POST", "0".to_owned()));
        assert_eq!(reply.unwrap().status, 200);
        ["AccessKeyId", "SecretAccessKey"].map(|name| element(&key, name))
    }

    /// The region, endpoint and keys are all given, so that no metadata address is asked.
    pub fn target(&self, role: &str, id: &str, secret: &str) -> String {
        format!(
            "provider=aws tag_key=role tag_value={role} region={REGION} endpoint=http://{} \
             access_key_id={id} secret_access_key={secret}",
            self.address
        )
    }
}

/// moto reads the service and the region from the signature's scope.
fn call(address: SocketAddr, service: &str, form: &str) -> Result<String> {
    let scope = format!("Credential=test/20260101/{REGION}/{service}/aws4_request");
    let request = Request::to(&address.to_string())
        .header("authorization", format!("AWS4-HMAC-SHA256 {scope}, Signature=0"))
        .header("content-type", "application/x-www-form-urlencoded");
    let reply = Client::new(address).try_send(request.body("POST", form.to_owned()))?;
    ensure!(reply.status == 200, "{reply:?}");
    Ok(String::from_utf8(reply.body.into())?)
}

fn element(xml: &str, name: &str) -> String {
    let (_, rest) = xml.split_once(&format!("<{name}>")).unwrap();
    rest.split('<').next().unwrap().to_owned()
}
