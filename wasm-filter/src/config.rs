//! Parses the plugin configuration, which is `key=value` words separated by spaces, commas or
//! lines.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Steer {
    /// The filter steers Envoy, by naming a cluster or through its filter state.
    Envoy,
    /// The filter runs as Envoy's upstream filter, and carries out what [`Steer::Envoy`] planned.
    EnvoyAttempt,
    /// The filter sets properties that the host reads.
    Properties,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) steer: Steer,
    /// The host knows the sidecar's feed by this name.
    pub(crate) feed: String,
    /// Calls to the feed carry this `Authorization` header.
    pub(crate) authorization: Option<String>,
    /// Each worker's id starts with this name.
    pub(crate) name: String,
    /// If this is set, every request goes to this app, whatever its host and path.
    pub(crate) app: Option<String>,
    /// If true, an Envoy route's metadata may name the app. That costs each request a host call.
    pub(crate) route_apps: bool,
    /// If true, Envoy is told the app and version for its access log.
    pub(crate) annotate: bool,
    /// If this is set, Envoy takes clusters from the sidecar, and its xDS stream has this name.
    pub(crate) xds: Option<String>,
    /// These keys may come from a later release, so they cause only a warning.
    pub(crate) unknown_keys: Vec<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("{0:?} is not of the form key=value")]
    Word(String),
    #[error("steer must be given, as steer=envoy, steer=envoy-attempt or steer=properties")]
    Steer,
    #[error("{0} must be true or false")]
    Boolean(String),
    #[error("token= must be followed at once by the feed's token")]
    Token,
}

impl Config {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut steer = None;
        let mut config = Self {
            steer: Steer::Envoy,
            feed: "serin_feed".into(),
            authorization: None,
            name: "proxy".into(),
            app: None,
            route_apps: false,
            annotate: false,
            xds: None,
            unknown_keys: Vec::new(),
        };
        for word in text.split(is_separator).filter(|word| !word.is_empty()) {
            let (key, value) =
                word.split_once('=').ok_or_else(|| ConfigError::Word(word.into()))?;
            let keyword = value.to_ascii_lowercase();
            let boolean = || keyword.parse().map_err(|_| ConfigError::Boolean(key.into()));
            match key.to_ascii_lowercase().as_str() {
                "steer" => steer = Some(keyword),
                "feed" => config.feed = value.into(),
                // Otherwise the next word, which may be the token, would be quoted in the log.
                "token" if value.is_empty() => return Err(ConfigError::Token),
                "token" => config.authorization = Some(format!("Bearer {value}")),
                "name" => config.name = value.into(),
                "app" => config.app = Some(value.into()),
                "xds" => config.xds = Some(value.into()).filter(|_| !value.is_empty()),
                "route_apps" => config.route_apps = boolean()?,
                "annotate" => config.annotate = boolean()?,
                _ => config.unknown_keys.push(key.into()),
            }
        }
        config.steer = match steer.as_deref() {
            Some("envoy") => Steer::Envoy,
            Some("envoy-attempt") => Steer::EnvoyAttempt,
            Some("properties") => Steer::Properties,
            _ => return Err(ConfigError::Steer),
        };
        Ok(config)
    }
}

/// A byte-order mark counts as white space anywhere, since the text may be joined from files.
fn is_separator(character: char) -> bool {
    character == ',' || serin_util::text::trim(character.encode_utf8(&mut [0; 4])).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untidy_text_reads_as_tidy_text() {
        let tidy = Config::parse("steer=properties app=Web route_apps=true").unwrap();
        assert_eq!((tidy.steer, tidy.app.as_deref()), (Steer::Properties, Some("Web")));
        assert_eq!(
            Config::parse("\u{feff}Steer=Properties,\r\n app=Web\tROUTE_APPS=TRUE\n"),
            Ok(tidy)
        );
    }

    #[test]
    fn a_mistake_is_named_and_an_unknown_key_is_not_one() {
        assert_eq!(Config::parse(""), Err(ConfigError::Steer));
        assert_eq!(Config::parse("envoy"), Err(ConfigError::Word("envoy".into())));
        assert_eq!(Config::parse("token= secret"), Err(ConfigError::Token));
        assert_eq!(Config::parse("annotate=1"), Err(ConfigError::Boolean("annotate".into())));
        assert_eq!(Config::parse("steer=envoy later=1").unwrap().unknown_keys, ["later"]);
    }
}
