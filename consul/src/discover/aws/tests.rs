//! Every endpoint is overridden, so that no real metadata address is ever asked.

use std::fs;

use serde_json::json;

use super::*;
use crate::discover::mock::{Answer, environment, outcome, serve};

const STATIC: &str = "region=eu-west-1 access_key_id=STATIC secret_access_key=s";

async fn find(answer: Answer, settings: &str, variables: &[(&str, &str)]) -> String {
    let url = format!("http://{}", serve(None, answer).await);
    let overrides = [("AWS_ENDPOINT_URL", "MOCK"), ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "MOCK")];
    let mut env = environment(&[&overrides, variables].concat());
    env.0.values_mut().for_each(|value| *value = value.replace("MOCK", &url));
    let settings = format!("tag_key=role tag_value=\"a&b c\" {settings}").parse().unwrap();
    outcome(Search::new(settings).unwrap().find(&env).await)
}

/// Returns keys that are named after their source. Its EC2 API refuses every call, and names the
/// key that signed it.
fn aws(request: &str) -> (u16, String) {
    let has = |part| request.contains(part);
    let keys =
        |id| json!({"AccessKeyId": id, "SecretAccessKey": "s", "Token": "t0ken"}).to_string();
    let in_session = has(r#""x-aws-ec2-metadata-token": "session""#);
    let body = match request.split(' ').take(2).collect::<Vec<_>>()[..] {
        ["PUT", "/latest/api/token"] if has("ttl-seconds") => "session".into(),
        [_, "/latest/meta-data/placement/region"] if in_session => "of-instance".into(),
        [_, "/latest/meta-data/iam/security-credentials/"] if in_session => "role\n".into(),
        [_, "/latest/meta-data/iam/security-credentials/role"] if in_session => keys("INSTANCE"),
        [_, "/keys"] if has(r#""authorization": "jwt""#) => keys("CONTAINER"),
        [_, "/ecs/task"] => json!({"TaskARN": "arn:aws:ecs:of-task:1:task/a"}).to_string(),
        _ if has("RoleArn=arn%3Ar&RoleSessionName=serin&WebIdentityToken=jwt\"") => {
            "<R><AccessKeyId>WEB</AccessKeyId><SecretAccessKey>s</SecretAccessKey></R>".into()
        }
        _ => {
            let Some((_, scope)) = request.split_once("Credential=") else {
                return (401, "".into());
            };
            let scope: Vec<_> = scope.split('/').collect();
            let token = if has(r#""x-amz-security-token": "t0ken""#) { "t0ken" } else { "" };
            let message = format!("<Message>{} {token}</Message>", scope[2]);
            return (403, format!("<Error><Code>{}</Code>{message}</Error>", scope[0]));
        }
    };
    (200, body)
}

#[tokio::test]
async fn the_first_source_of_keys_and_of_a_region_wins() {
    let home = tempfile::tempdir().unwrap();
    let token = home.path().join("token");
    fs::write(&token, "jwt\n").unwrap();
    fs::create_dir(home.path().join(".aws")).unwrap();
    let config = "\u{feff}[ profile  ops ] # us\r\nRegion = of-profile ; a\r\ns3 =\r\n  region = no\r\n\
                  [profile sso]\nsso_session = a";
    fs::write(home.path().join(".aws/config"), config).unwrap();
    let keys =
        "[ops]\naws_access_key_id=PROFILE\naws_secret_access_key=s\n[b]\naws_access_key_id=B";
    fs::write(home.path().join(".aws/credentials"), keys).unwrap();
    let token = token.to_str().unwrap();

    let mut variables = vec![("HOME", home.path().to_str().unwrap())];
    for (added, expected) in [
        (&[][..], "INSTANCE: of-instance <hidden>"),
        (&[("AWS_EC2_METADATA_DISABLED", "TRUE")], "no AWS region"),
        (&[("ECS_CONTAINER_METADATA_URI_V4", "MOCK/ecs")], "no AWS credentials"),
        (
            &[
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "MOCK/keys"),
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token),
            ],
            "CONTAINER: of-task <hidden>",
        ),
        (&[("AWS_PROFILE", "typo")], "no AWS file has the profile \"typo\""),
        (&[("AWS_PROFILE", "sso")], "uses sso_session, which is not supported"),
        (&[("AWS_PROFILE", "ops")], "PROFILE: of-profile"),
        (&[("AWS_WEB_IDENTITY_TOKEN_FILE", token)], "needs AWS_ROLE_ARN"),
        (&[("AWS_ROLE_ARN", "arn:r"), ("AWS_REGION", "of-variable")], "WEB: of-variable"),
        (&[("AWS_ACCESS_KEY_ID", "a\nb"), ("AWS_SECRET_ACCESS_KEY", "s")], "cannot sign"),
        (&[("AWS_ACCESS_KEY_ID", "VARIABLE")], "VARIABLE: of-variable"),
    ] {
        variables.extend(added);
        let found = find(aws, "", &variables).await;
        assert!(found.contains(expected), "{added:?}: {found}");
    }
    assert!(find(aws, STATIC, &variables).await.contains("STATIC: eu-west-1"));
}

fn pages(request: &str) -> (u16, String) {
    assert!(request.contains("Filter.1.Name=tag%3Arole&Filter.1.Value.1=a%26b%20c&"), "{request}");
    let (instance, next) = if request.contains("NextToken=2%2B%3D") {
        ("<privateIpAddress>10.0.0.2</privateIpAddress><ipAddress>192.0.2.2</ipAddress>", "")
    } else {
        let first = "<privateIpAddress>10.0.0.1</privateIpAddress><networkInterfaceSet><item>
            <privateIpAddress>10.9.9.9</privateIpAddress>
            <ipv6AddressesSet><item><ipv6Address>2001:db8::1</ipv6Address></item></ipv6AddressesSet>
            </item></networkInterfaceSet>";
        (first, "2+=")
    };
    let reply = format!(
        "<DescribeInstancesResponse xmlns='urn:ec2'><reservationSet><item><instancesSet>
         <item>{instance}</item></instancesSet></item></reservationSet>
         <nextToken>{next}</nextToken></DescribeInstancesResponse>"
    );
    (200, reply)
}

#[tokio::test]
async fn every_page_gives_its_addresses_of_the_chosen_type() {
    for (setting, expected) in [
        ("", "[10.0.0.1:8301, 10.0.0.2:8301]"),
        ("addr_type=public_v4", "[192.0.2.2:8301]"),
        ("addr_type=public_v6", "[[2001:db8::1]:8301]"),
    ] {
        assert_eq!(find(pages, &format!("{STATIC} {setting}"), &[]).await, expected);
    }
}

#[tokio::test]
async fn another_server_is_not_taken_for_an_empty_account() {
    let found = find(|_| (200, "<html/>".into()), STATIC, &[]).await;
    assert!(found.contains("not one of EC2"), "{found}");
}
