//! The upstream balancer gives nginx the addresses that the filter chose.

use std::ffi::c_void;
use std::ptr::NonNull;

use ngx::ffi::*;
use ngx::http::{HttpModuleServerConf, NgxHttpUpstreamModule};

use crate::config::ConfigError;
use crate::decision::Decision;
use crate::nginx::{self, ERROR, OK, Pool, Request};
use crate::{interim, pool_key};

/// Points to an `upstream` block in the configuration's pool.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct UpstreamBlock(NonNull<ngx_http_upstream_srv_conf_t>);

impl UpstreamBlock {
    pub(crate) fn current(conf: &ngx_conf_t) -> Option<Self> {
        NgxHttpUpstreamModule::server_conf_mut(conf).map(|block| Self(block.into()))
    }

    #[cfg(http_cache)]
    pub(crate) fn is(self, block: *mut ngx_http_upstream_srv_conf_t) -> bool {
        self.0.as_ptr() == block
    }

    pub(crate) fn install_balancer(mut self, pool: Pool) -> Result<(), ConfigError> {
        // SAFETY: the block is being read, so nothing else is using it.
        let block = unsafe { self.0.as_mut() };
        if block.peer.init_upstream.replace(init_upstream).is_some() {
            return Err(ConfigError::BalancerNotFirst);
        }
        // nginx refuses a block with no server, so this adds a placeholder. It is complete enough
        // for another balancing method to start without crashing, so that `check` can report the
        // mistake.
        let address = pool
            .address(b"127.0.0.1:1")
            .and_then(|address| pool.place(address))
            .ok_or(ConfigError::Nginx)?;
        // SAFETY: nginx made this array of servers at the start of the block.
        let server =
            NonNull::new(unsafe { ngx_array_push(block.servers) }).ok_or(ConfigError::Nginx)?;
        // SAFETY: a server is plain data, and the array has just made room for one.
        unsafe {
            let (name, addrs) = (address.as_ref().name, address.as_ptr());
            server.cast().write(ngx_http_upstream_server_t {
                name,
                addrs,
                naddrs: 1,
                weight: 1,
                ..std::mem::zeroed()
            });
        }
        Ok(())
    }
}

/// Call this after nginx has set up its upstreams, and before it creates their zones.
pub(crate) fn check(block: &UpstreamBlock) -> Result<(), ConfigError> {
    // SAFETY: the block and its array of servers are in the configuration's pool.
    let (block, servers) = unsafe { (block.0.as_ref(), (*block.0.as_ref().servers).nelts) };
    let name = block.host.to_string();
    if servers > 1 {
        Err(ConfigError::BesideBalancer(name, "server"))
    } else if !block.shm_zone.is_null() {
        Err(ConfigError::BesideBalancer(name, "zone"))
    } else if !block.peer.data.is_null() {
        // Each of nginx's own balancing methods keeps its servers there.
        Err(ConfigError::BalancerReplaced(name))
    } else {
        Ok(())
    }
}

unsafe extern "C" fn init_upstream(
    _: *mut ngx_conf_t,
    block: *mut ngx_http_upstream_srv_conf_t,
) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    unsafe { (*block).peer.init = Some(init_request) };
    OK
}

unsafe extern "C" fn init_request(
    request: *mut ngx_http_request_t,
    block: *mut ngx_http_upstream_srv_conf_t,
) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(request) };
    let Some(decision) = Decision::for_location(request) else { return ERROR };
    if !decision.is_followed() {
        decision.mark_followed();
        if decision.tries() == 0 {
            let reason = decision.reason();
            nginx::log(
                NGX_LOG_ERR,
                &format!(
                    "serin: {reason}; add \"serin on;\" to the location, to wait or refuse properly"
                ),
            );
        }
    }
    // nginx has built the upstream request by now, so the client's own can be put back.
    decision.undo_edits();
    decision.copies.take_head(request);
    // A clone begins at the content phase, so its request was written without the edits.
    if decision.is_inherited() && decision.has_edits() && !decision.rewrite_request() {
        return ERROR;
    }

    // SAFETY: nginx calls this while it sets the request's upstream up.
    let upstream = unsafe { &mut *request.raw().upstream };
    if decision.plan().tls_name.is_some() && upstream.ssl() == 0 {
        let app = decision.plan().app;
        nginx::log(
            NGX_LOG_ERR,
            &format!("serin: {app} needs TLS, but its location has no https://"),
        );
        return ERROR;
    }
    if decision.limits.apply(&decision.plan(), request, upstream).is_none() {
        return ERROR;
    }
    interim::install(upstream, &decision.original_callbacks);
    decision.ending.watch(upstream);
    let peer = &mut upstream.peer;
    // SAFETY: the block outlives the request. Its name is what the log shows if there is no address.
    peer.name = unsafe { &raw mut (*block).host };
    peer.data = std::ptr::from_ref(decision).cast_mut().cast();
    peer.tries = decision.tries();
    peer.get = Some(get);
    peer.free = Some(free);
    peer.set_session = Some(set_session);
    peer.save_session = Some(save_session);
    OK
}

unsafe extern "C" fn get(peer: *mut ngx_peer_connection_t, data: *mut c_void) -> ngx_int_t {
    // SAFETY: `data` is the decision from `init_request`, which lives as long as the request.
    let decision = unsafe { &*data.cast::<Decision>() };
    let attempt =
        decision.begin_attempt().map(|instance| pool_key::for_attempt(decision, &instance));
    // SAFETY: nginx passes a valid pointer to this callback.
    let peer = unsafe { &mut *peer };
    peer.set_cached(0);
    let Some(address) = attempt else { return NGX_BUSY as ngx_int_t };
    let Some(address) = address else { return ERROR };
    (peer.sockaddr, peer.socklen, peer.name) = address;
    OK
}

unsafe extern "C" fn free(peer: *mut ngx_peer_connection_t, data: *mut c_void, state: ngx_uint_t) {
    // SAFETY: nginx passes a valid peer, and `data` is the decision from `init_request`.
    let (peer, decision) = unsafe { (&mut *peer, &*data.cast::<Decision>()) };
    // SAFETY: the pointer is null, or points to the attempt's connection, which is still open.
    let (read_timed_out, write_timed_out) = unsafe {
        let open = peer.connection.as_ref();
        open.map_or((false, false), |it| ((*it.read).timedout() != 0, (*it.write).timedout() != 0))
    };
    // nginx also reports a failure for a response that `proxy_next_upstream` rejects, such as 503.
    let responded = decision.request.upstream_state().is_some_and(|state| state.bytes_received > 0);
    let failed = state & NGX_PEER_FAILED as ngx_uint_t != 0;
    // If the instance closed a pooled connection, that does not mean that it is failing. nginx
    // allows an extra try in this case.
    let went_stale =
        failed && peer.cached() != 0 && !read_timed_out && !write_timed_out && !responded;
    decision.end_attempt(went_stale);
    // After the app's own timeout the client gets 504, where nginx would try the next instance.
    let is_overdue = read_timed_out && decision.plan().timeout.is_some();
    peer.tries = if is_overdue { 0 } else { peer.tries.saturating_sub(1) };
}

/// TLS sessions are not resumed, but nginx calls these two functions without checking for null.
unsafe extern "C" fn set_session(_: *mut ngx_peer_connection_t, _: *mut c_void) -> ngx_int_t {
    OK
}

unsafe extern "C" fn save_session(_: *mut ngx_peer_connection_t, _: *mut c_void) {}
