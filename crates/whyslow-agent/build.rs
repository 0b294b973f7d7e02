//! Compiles this crate a second time, as the shared library that the first embeds.

use std::env;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(injected)");
    let library = format!("{}/agent.so", env::var("OUT_DIR")?);
    if env::var("CARGO_CFG_TARGET_ARCH")? != "x86_64" {
        return Ok(std::fs::write(library, [])?);
    }
    // Under Clippy, the wrapper lints this compilation too.
    let mut compiler =
        env::var_os("RUSTC_WORKSPACE_WRAPPER").into_iter().filter(|path| !path.is_empty()).chain(env::var_os("RUSTC"));
    let mut command = Command::new(compiler.next().ok_or("RUSTC is not set")?);
    command.args(compiler).args([
        "src/lib.rs",
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=whyslow_agent",
        "--cfg=injected",
    ]);
    command.args(["--target", &env::var("TARGET")?, "-o", &library]);
    // Without unwind tables, a cancelled thread would skip the cleanup handlers above a hook.
    command.args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cforce-unwind-tables=yes", "-Cstrip=symbols"]);
    // A sanitizer walks from its allocator through the hooks by frame pointers, and its suppressions need the callers.
    command.arg("-Cforce-frame-pointers=yes");
    command.arg("-Clink-args=-Wl,-z,defs,-z,nodelete,-z,now");
    command.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if command.status()?.success() { Ok(()) } else { Err("the agent does not compile".into()) }
}
