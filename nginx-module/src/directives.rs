//! Parses the module's directives.

use std::ffi::{OsStr, c_char, c_void};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ngx::core::{NGX_CONF_ERROR, NGX_CONF_OK};
use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf};
use ngx::ngx_string;

use crate::balancer;
use crate::config::{self, ConfigError, LocationConf, MainConf};
use crate::module::Serin;
use crate::nginx::{ComplexValue, OK, Pool, Text};
use crate::transport::{Location, Transport};

const ONCE: u32 = NGX_HTTP_MAIN_CONF | NGX_CONF_TAKE1;
const INHERITED: u32 = ONCE | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF | NGX_HTTP_LIF_CONF;

/// A smaller zone would not hold the allocator's own tables.
const MIN_ZONE_BYTES: usize = 1 << 20;

pub(crate) static mut COMMANDS: [ngx_command_t; 11] = [
    command(ngx_string!("serin_filter"), ONCE, filter),
    command(ngx_string!("serin_feed"), ONCE, feed),
    command(ngx_string!("serin_feed_token_file"), ONCE, feed_token_file),
    command(ngx_string!("serin_zone_size"), ONCE, zone_size),
    command(ngx_string!("serin"), INHERITED, switch),
    command(ngx_string!("serin_app"), INHERITED, app),
    command(ngx_string!("serin_key"), INHERITED, key),
    command(ngx_string!("serin_version"), INHERITED, version),
    command(ngx_string!("serin_location"), INHERITED & !NGX_CONF_TAKE1 | NGX_CONF_TAKE2, location),
    command(ngx_string!("serin_balancer"), NGX_HTTP_UPS_CONF | NGX_CONF_NOARGS, balancer),
    ngx_command_t::empty(),
];

struct Directive<'c> {
    conf: &'c mut ngx_conf_t,
    main: &'c mut MainConf,
    location: &'c mut LocationConf,
    name: Text,
    /// nginx ends the value with NUL.
    value: Text,
    second_value: Text,
}

type Handler = fn(Directive) -> Result<(), ConfigError>;

const fn command(name: ngx_str_t, allowed: u32, handler: Handler) -> ngx_command_t {
    let (type_, post) = (allowed as ngx_uint_t, handler as *mut c_void);
    ngx_command_t {
        name,
        type_,
        set: Some(dispatch),
        conf: NGX_HTTP_LOC_CONF_OFFSET,
        offset: 0,
        post,
    }
}

unsafe extern "C" fn dispatch(
    conf: *mut ngx_conf_t,
    command: *mut ngx_command_t,
    _: *mut c_void,
) -> *mut c_char {
    // SAFETY: nginx passes valid arguments. The command is one of ours, so `post` is its handler.
    let (conf, handler) =
        unsafe { (&mut *conf, std::mem::transmute::<*mut c_void, Handler>((*command).post)) };
    // SAFETY: the array holds the directive's words, as strings.
    let words = unsafe { (*conf.args).as_slice::<ngx_str_t>() };
    let outcome = match (Serin::main_conf_mut(conf), Serin::location_conf_mut(conf), words) {
        (Some(main), Some(location), [name, ..]) => {
            main.in_use = true;
            // SAFETY: the words are in the configuration's pool.
            let [name, value, second_value] = [Some(name), words.get(1), words.get(2)]
                .map(|word| unsafe { Text::new(word.copied().unwrap_or_default()) });
            handler(Directive { conf, main, location, name, value, second_value })
        }
        _ => Err(ConfigError::Nginx),
    };
    if config::status(conf, outcome) == OK { NGX_CONF_OK } else { NGX_CONF_ERROR }
}

fn set_once<T>(slot: &mut Option<T>, value: T, name: Text) -> Result<(), ConfigError> {
    slot.replace(value).map_or(Ok(()), |_| Err(ConfigError::Duplicate(name.to_string())))
}

/// A relative path starts at the configuration's folder.
fn full_path(conf: &mut ngx_conf_t, value: Text) -> Result<PathBuf, ConfigError> {
    let mut value = value.raw();
    // SAFETY: the cycle is the one being configured, and the string is in its pool.
    if unsafe { ngx_conf_full_name(conf.cycle, &mut value, 1) } != OK {
        return Err(ConfigError::Nginx);
    }
    Ok(OsStr::from_bytes(value.as_bytes()).into())
}

fn filter(Directive { conf, main, name, value, .. }: Directive) -> Result<(), ConfigError> {
    set_once(&mut main.filter, full_path(conf, value)?, name)
}

fn feed_token_file(
    Directive { conf, main, name, value, .. }: Directive,
) -> Result<(), ConfigError> {
    set_once(&mut main.feed_token_file, full_path(conf, value)?, name)
}

fn feed(Directive { conf, main, name, value, .. }: Directive) -> Result<(), ConfigError> {
    let text = str::from_utf8(value.as_bytes()).unwrap_or_default();
    // A host name is refused, because nginx would resolve it only once.
    let valid = text.starts_with("unix:")
        || text.parse::<SocketAddr>().is_ok_and(|address| address.port() > 0);
    // SAFETY: this is plain C data, which nginx itself starts from zero.
    let mut url = ngx_url_t { url: value.raw(), ..unsafe { std::mem::zeroed() } };
    // SAFETY: the pool is alive.
    let parsed = valid && unsafe { ngx_parse_url(conf.pool, &mut url) } == OK;
    // SAFETY: the pointer is still null, or points to addresses in the pool.
    let address = unsafe { url.addrs.as_ref() }.filter(|_| parsed);
    let address =
        address.ok_or_else(|| ConfigError::Value(value.to_string(), "IP:PORT or unix:PATH"))?;
    set_once(&mut main.feed, *address, name)
}

fn zone_size(Directive { main, name, value, .. }: Directive) -> Result<(), ConfigError> {
    // SAFETY: it only reads the string.
    let bytes = usize::try_from(unsafe { ngx_parse_size(&mut value.raw()) })
        .ok()
        .filter(|&bytes| bytes >= MIN_ZONE_BYTES);
    let bytes =
        bytes.ok_or_else(|| ConfigError::Value(value.to_string(), "a size of 1m or more"))?;
    set_once(&mut main.zone_bytes, bytes, name)
}

fn switch(Directive { location, name, value, .. }: Directive) -> Result<(), ConfigError> {
    let enabled = match &value.as_bytes().to_ascii_lowercase()[..] {
        b"on" => true,
        b"off" => false,
        _ => return Err(ConfigError::Value(value.to_string(), "\"on\" or \"off\"")),
    };
    set_once(&mut location.enabled, enabled, name)
}

fn app(directive: Directive) -> Result<(), ConfigError> {
    template(directive, |location| &mut location.app)
}

fn key(directive: Directive) -> Result<(), ConfigError> {
    template(directive, |location| &mut location.key)
}

fn version(directive: Directive) -> Result<(), ConfigError> {
    template(directive, |location| &mut location.version)
}

fn template(
    Directive { conf, location, name, value, .. }: Directive,
    slot: fn(&mut LocationConf) -> &mut Option<ComplexValue>,
) -> Result<(), ConfigError> {
    let compiled = ComplexValue::compile(conf, value).ok_or(ConfigError::Nginx)?;
    set_once(slot(location), compiled, name)
}

fn location(
    Directive { location, name, value, second_value, .. }: Directive,
) -> Result<(), ConfigError> {
    let transport = Transport::parse(value.as_bytes())
        .ok_or_else(|| ConfigError::Value(value.to_string(), "tls, http2 or http2_tls"))?;
    let target = match second_value.as_bytes() {
        [b'@', ..] => Location::Named(second_value),
        word if word.eq_ignore_ascii_case(b"this") => Location::This,
        _ => return Err(ConfigError::Value(second_value.to_string(), "@NAME or \"this\"")),
    };
    set_once(&mut location.locations.0[transport as usize], target, name)
}

fn balancer(Directive { conf, main, name, .. }: Directive) -> Result<(), ConfigError> {
    let block = balancer::UpstreamBlock::current(conf).ok_or(ConfigError::Nginx)?;
    if main.balancers.contains(&block) {
        return Err(ConfigError::Duplicate(name.to_string()));
    }
    main.balancers.push(block);
    block.install_balancer(Pool::of(conf))
}
