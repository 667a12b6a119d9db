//! Keeps apps and versions apart in nginx's caches.
//!
//! nginx's default key holds the upstream's name and the path, and one upstream serves every app.
//! So a location with no key gets one that holds the app and version, and a key of the user's own
//! that lacks them gets a warning.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use ngx::ffi::*;
use ngx::http::{
    HttpModuleLocationConf, HttpModuleMainConf, HttpModuleServerConf, NgxHttpCoreModule,
};

use crate::config::ConfigError;
use crate::module::Serin;
use crate::nginx;

const ADVISED_KEY: &str = "$serin_app/$serin_version $scheme://$host$request_uri";

/// This key also holds the rewritten path, as nginx's default does, which keeps subrequests apart.
const DEFAULT_KEY: &str = "$serin_app/$serin_version $scheme://$host$request_uri $uri$is_args$args";

/// These modules pass requests to an upstream. Each is listed with the directive that sets its
/// cache key.
const MODULES: [(&CStr, &str); 5] = [
    (c"ngx_http_proxy_module", "proxy_cache_key"),
    (c"ngx_http_fastcgi_module", "fastcgi_cache_key"),
    (c"ngx_http_uwsgi_module", "uwsgi_cache_key"),
    (c"ngx_http_scgi_module", "scgi_cache_key"),
    (c"ngx_http_grpc_module", ""),
];

/// Call this for each location, after the modules above have merged its settings.
pub(crate) fn check(conf: &ngx_conf_t) -> Result<(), ConfigError> {
    let main = Serin::main_conf(conf).ok_or(ConfigError::Nginx)?;
    let core = NgxHttpCoreModule::location_conf(conf).ok_or(ConfigError::Nginx)?;
    let is_on = Serin::location_conf(conf).is_some_and(|location| location.enabled == Some(true));
    let all =
        || MODULES.iter().filter_map(|&(module, key)| UpstreamSettings::find(conf, module, key));
    let (settings, has_fixed_upstream) = match all().find(|it| !it.common().upstream.is_null()) {
        Some(settings) if main.balancers.iter().any(|it| it.is(settings.common().upstream)) => {
            (Some(settings), true)
        }
        // A directive such as `proxy_pass http://serin$request_uri` names its upstream for each
        // request.
        None if is_on && core.handler.is_some() => (all().next(), false),
        _ => (None, false),
    };
    let Some(settings) = settings.filter(|it| it.common().cache() > 0) else { return Ok(()) };

    let directive = settings.key_directive;
    let problem = match settings.key(conf).ok_or(ConfigError::Nginx)? {
        key if key.data.is_null() && has_fixed_upstream => {
            settings.set_key(conf, DEFAULT_KEY).ok_or(ConfigError::Nginx)?;
            "has no key, so serin gives it one with the app and version"
        }
        key if ["serin_app", "serin_version"].iter().all(|name| key.to_string().contains(name)) => {
            return Ok(());
        }
        _ => {
            "has a key without $serin_app and $serin_version, so it can serve one app's or one \
              version's page for another"
        }
    };
    let server = NgxHttpCoreModule::server_conf(conf).ok_or(ConfigError::Nginx)?.server_name;
    let message = format!(
        "serin: the cache in location \"{}\" of server \"{server}\" {problem}; \
         write {directive} \"{ADVISED_KEY}\";",
        core.name
    );
    nginx::log(NGX_LOG_WARN, &message);
    Ok(())
}

/// Points to one module's settings for a location. nginx's headers describe only the first fields,
/// so the key is reached through the module's own directive.
#[derive(Clone, Copy)]
struct UpstreamSettings {
    module: &'static ngx_module_t,
    key_directive: &'static str,
    raw: NonNull<c_void>,
}

impl UpstreamSettings {
    /// Returns `None` if nginx was built without the module.
    fn find(conf: &ngx_conf_t, name: &CStr, key_directive: &'static str) -> Option<Self> {
        // SAFETY: the cycle lists its modules, and a location has a slot for each HTTP module.
        unsafe {
            let modules =
                std::slice::from_raw_parts((*conf.cycle).modules, (*conf.cycle).modules_n);
            let mut modules = modules.iter().map(|module| &**module);
            let module = modules.find(|module| CStr::from_ptr(module.name) == name)?;
            let slots = (*conf.ctx.cast::<ngx_http_conf_ctx_t>()).loc_conf;
            Some(Self { module, key_directive, raw: NonNull::new(*slots.add(module.ctx_index))? })
        }
    }

    fn common(&self) -> &ngx_http_upstream_conf_t {
        // SAFETY: the settings of each of these modules begin with this.
        unsafe { self.raw.cast().as_ref() }
    }

    /// Returns the key as it was written. Its pointer is null if there is no key.
    fn key(self, conf: &ngx_conf_t) -> Option<ngx_str_t> {
        // The directive is run on blank settings, to see where it leaves its argument.
        // SAFETY: an HTTP module has this context, and the call only allocates from the pool.
        let blank = unsafe {
            let create = (*self.module.ctx.cast::<ngx_http_module_t>()).create_loc_conf?;
            Self { raw: NonNull::new(create(std::ptr::from_ref(conf).cast_mut()))?, ..self }
        };
        let probe = blank.set_key(conf, "probe")?;
        // SAFETY: the directive has stored the text, so the search ends within the settings. The
        // key is at the same place in the real ones.
        unsafe {
            let text_at = |settings: Self, word| {
                settings.raw.cast::<usize>().add(word).cast::<ngx_str_t>().read()
            };
            let word = (0..).find(|&word| text_at(blank, word).data == probe.data)?;
            Some(text_at(self, word))
        }
    }

    /// Runs the directive, and returns the argument that it was given.
    fn set_key(self, conf: &ngx_conf_t, key: &'static str) -> Option<ngx_str_t> {
        // SAFETY: a module's commands end with one that has no name.
        let command = (0..)
            .map(|index| unsafe { &*self.module.commands.add(index) })
            .take_while(|command| !command.name.is_empty())
            .find(|command| command.name.as_bytes() == self.key_directive.as_bytes())?;
        let key = ngx_str_t { len: key.len(), data: key.as_ptr().cast_mut() };
        let mut words = [command.name, key];
        let mut args = ngx_array_t {
            elts: words.as_mut_ptr().cast(),
            nelts: words.len(),
            size: size_of::<ngx_str_t>(),
            nalloc: words.len(),
            pool: conf.pool,
        };
        let mut conf = ngx_conf_t { args: &mut args, ..*conf };
        // SAFETY: this is how nginx runs a directive. It keeps only the key, which is static.
        let error = unsafe {
            command.set?(&mut conf, std::ptr::from_ref(command).cast_mut(), self.raw.as_ptr())
        };
        error.is_null().then_some(key)
    }
}
