//! Looks for keys in the same places as AWS's libraries. The first place that is configured wins.

use std::path::Path;

use aws_credential_types::Credentials;

use super::api::{self, Api, STS, text};
use super::metadata;
use super::profile::Profile;
use crate::discover::DiscoverError;
use crate::discover::environment::{Environment, read_token};

pub(super) fn keys([id, secret, token]: [Option<&str>; 3]) -> Option<Credentials> {
    Some(Credentials::new(id?, secret?, token.map(str::to_owned), None, "serin"))
}

pub(super) async fn find(env: &Environment, region: &str) -> Result<Credentials, DiscoverError> {
    let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
    if let Some(keys) = keys(names.map(|name| env.get(name))) {
        return Ok(keys);
    }
    if let Some(file) = env.get("AWS_WEB_IDENTITY_TOKEN_FILE") {
        let role = env.get("AWS_ROLE_ARN").ok_or_else(|| {
            DiscoverError::Setup("AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN".to_owned())
        })?;
        return web_identity(env, region, file, role, env.get("AWS_ROLE_SESSION_NAME")).await;
    }
    if let Some(keys) = of_profile(env, region).await? {
        return Ok(keys);
    }
    if let Some(keys) = metadata::container_keys(env).await? {
        return Ok(keys);
    }
    metadata::instance_keys(env).await.map_err(|error| {
        DiscoverError::Setup(format!(
            "no AWS credentials in the join target, variables, profile or instance role ({error})"
        ))
    })
}

async fn of_profile(env: &Environment, region: &str) -> Result<Option<Credentials>, DiscoverError> {
    let profile = Profile::load(env)?;
    if let Some((file, role)) = profile.get("web_identity_token_file").zip(profile.get("role_arn"))
    {
        let session = profile.get("role_session_name");
        return web_identity(env, region, file, role, session).await.map(Some);
    }
    // Falling back to the next place would search with another identity, perhaps in another
    // account.
    let unsupported = ["role_arn", "credential_process", "sso_session", "sso_start_url"];
    if let Some(key) = unsupported.into_iter().find(|key| profile.get(key).is_some()) {
        return Err(DiscoverError::Setup(format!(
            "AWS profile {:?} uses {key}, which is not supported; give it keys or a web identity",
            profile.name
        )));
    }
    let names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
    Ok(keys(names.map(|name| profile.get(name))))
}

async fn web_identity(
    env: &Environment,
    region: &str,
    token_file: &str,
    role: &str,
    session: Option<&str>,
) -> Result<Credentials, DiscoverError> {
    let token = read_token(Path::new(token_file))?;
    let fields = [
        ("RoleArn", role),
        ("RoleSessionName", session.unwrap_or("serin")),
        ("WebIdentityToken", &token),
    ];
    let call = Api::new(&STS, region, None, env)?.call("AssumeRoleWithWebIdentity", &fields);
    api::read(call.secret(Some(&token)), |reply| {
        keys(["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| text(reply, name)))
    })
    .await
}
