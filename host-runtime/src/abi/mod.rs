//! Defines the functions that a guest imports.

mod call;
mod data;
mod grpc;
mod http;
mod maps;
mod process;
mod wasi;

use wasmtime::{Caller, ExternType, InstancePre, Linker, Module, Val, ValType};

use crate::Stream;
use crate::state::State;
use call::{Call, Status};

/// Older toolchains use the second name.
const WASI: [&str; 2] = ["wasi_snapshot_preview1", "wasi_unstable"];

/// Defines imports, each by a method of [`Call`] that takes the same arguments.
macro_rules! define {
    ($linker:ident, $module:expr, $finish:ident: $($name:ident($($argument:ident),*);)*) => {$(
        $linker.func_wrap($module, stringify!($name), |caller: Caller<'_, State<S>> $(, $argument)*| {
            let mut call = Call::new(caller);
            let outcome = call.$name($($argument),*);
            call.$finish(outcome)
        })?;
    )*};
}

pub(crate) fn link<S: Stream>(module: &Module) -> wasmtime::Result<InstancePre<State<S>>> {
    let mut linker = Linker::new(module.engine());
    linker.allow_shadowing(true);
    define_as_not_offered(&mut linker, module)?;
    define! { linker, "env", finish:
        proxy_log(level, message, size);
        proxy_get_log_level(level_out);
        proxy_get_current_time_nanoseconds(time_out);
        proxy_set_tick_period_milliseconds(period);
        proxy_set_effective_context(context);
        proxy_done();
        proxy_call_foreign_function(name, name_size, arguments, size, result_out, size_out);

        proxy_get_header_map_size(map, size_out);
        proxy_get_header_map_pairs(map, pairs_out, size_out);
        proxy_set_header_map_pairs(map, pairs, size);
        proxy_get_header_map_value(map, name, name_size, value_out, size_out);
        proxy_add_header_map_value(map, name, name_size, value, size);
        proxy_replace_header_map_value(map, name, name_size, value, size);
        proxy_remove_header_map_value(map, name, name_size);

        proxy_get_buffer_status(buffer, size_out, flags_out);
        proxy_get_buffer_bytes(buffer, start, max_size, bytes_out, size_out);
        proxy_set_buffer_bytes(buffer, start, replaced, bytes, size);
        proxy_continue_stream(half);
        proxy_close_stream(half);
        proxy_send_local_response(status, details, details_size, body, body_size, headers, headers_size, grpc_status);
        proxy_http_call(upstream, upstream_size, headers, headers_size, body, body_size, trailers, trailers_size, timeout, id_out);
        proxy_get_status(code_out, message_out, size_out);

        proxy_grpc_call(upstream, upstream_size, service, service_size, method, method_size, metadata, metadata_size, message, size, timeout, id_out);
        proxy_grpc_stream(upstream, upstream_size, service, service_size, method, method_size, metadata, metadata_size, id_out);
        proxy_grpc_send(id, message, size, end_of_stream);
        proxy_grpc_cancel(id);
        proxy_grpc_close(id);

        proxy_get_property(path, path_size, value_out, size_out);
        proxy_set_property(path, path_size, value, size);
        proxy_get_shared_data(key, key_size, value_out, size_out, cas_out);
        proxy_set_shared_data(key, key_size, value, size, cas);
        proxy_register_shared_queue(name, name_size, id_out);
        proxy_resolve_shared_queue(vm, vm_size, name, name_size, id_out);
        proxy_enqueue_shared_queue(id, item, size);
        proxy_dequeue_shared_queue(id, item_out, size_out);
        proxy_define_metric(kind, name, name_size, id_out);
        proxy_record_metric(id, value);
        proxy_increment_metric(id, offset);
        proxy_get_metric(id, value_out);
    }
    define! { linker, WASI[0], finish_wasi:
        fd_write(descriptor, vectors, count, written_out);
        fd_prestat_get(descriptor, prestat_out);
        fd_fdstat_get(descriptor, stat_out);
        fd_sync(descriptor);
        poll_oneoff(subscriptions, events, count, events_out);
        clock_res_get(clock, resolution_out);
        clock_time_get(clock, precision, time_out);
        random_get(buffer, size);
        environ_sizes_get(count_out, size_out);
        environ_get(pointers, buffer);
        args_sizes_get(count_out, size_out);
        args_get(pointers, buffer);
        sched_yield();
    }
    linker.func_wrap(WASI[0], "proc_exit", wasi::proc_exit)?;
    linker.alias_module(WASI[0], WASI[1])?;
    linker.func_wrap("env", "pthread_equal", |one: u32, other: u32| u32::from(one == other))?;
    linker.func_wrap("env", "emscripten_notify_memory_growth", |_: u32| {})?;
    linker.instantiate_pre(module)
}

/// Defines every import as unsupported, because SDKs import far more than a guest uses. The real
/// definitions then replace these.
fn define_as_not_offered<S: Stream>(
    linker: &mut Linker<State<S>>,
    module: &Module,
) -> wasmtime::Result<()> {
    for import in module.imports() {
        let ExternType::Func(signature) = import.ty() else { continue };
        let answer = match import.module() {
            _ if !matches!(signature.results().collect::<Vec<_>>()[..], [ValType::I32]) => continue,
            "env" if import.name().starts_with("proxy_") => Status::Unimplemented as i32,
            module if WASI.contains(&module) && import.name() == "path_open" => {
                wasi::Errno::NoSuchFile as i32
            }
            module if WASI.contains(&module) => wasi::Errno::NotSupported as i32,
            _ => continue,
        };
        linker.func_new(
            import.module(),
            import.name(),
            signature,
            move |mut caller, _, results| {
                results.fill(Val::I32(answer));
                call::charge(caller.data_mut(), 0)
            },
        )?;
    }
    Ok(())
}
