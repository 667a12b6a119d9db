//! Compiles a module only once for a whole test run. Every other build leaves this out.
//!
//! A debug build of the compiler takes seconds, and hundreds of tests each start a proxy.
//! wasmtime's own cache would start a thread, which nginx's master process must not have.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use wasmtime::{Engine, Module, Result};

const FOLDER_VARIABLE: &str = "SERIN_TEST_COMPILED";

pub(crate) fn load_or_compile(engine: &Engine, wasm: &[u8]) -> Result<Module> {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE) else {
        return Module::from_binary(engine, wasm);
    };
    let mut hasher = DefaultHasher::new();
    (wasm, engine.precompile_compatibility_hash()).hash(&mut hasher);
    let path = Path::new(&folder).join(format!("{:016x}", hasher.finish()));

    fs::create_dir_all(&folder)?;
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    if !path.exists() {
        let draft = path.with_extension("tmp");
        fs::write(&draft, engine.precompile_module(wasm)?)?;
        fs::rename(draft, &path)?;
    }
    let compiled = fs::read(path)?;
    // SAFETY: the bytes are this engine's own output, written whole into the test run's folder.
    #[allow(unsafe_code, reason = "wasmtime cannot verify machine code")]
    unsafe {
        Module::deserialize(engine, compiled)
    }
}
