//! What the tests and benchmarks of managed runtimes share.

use crate::rig::{Done, Outcome, Report, Rig, Skip, WORKLOADS, need};

/// Where `scripts/runtimes` installs them.
const RUNTIMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/runtimes");

/// The path of a program there, quoted for the shell.
pub fn path(program: &str) -> Option<String> {
    let (directory, name) = program.rsplit_once('/')?;
    let path = std::fs::canonicalize(format!("{RUNTIMES}/{directory}")).ok()?.join(name);
    Some(shlex::try_quote(path.to_str().filter(|_| path.exists())?).ok()?.into_owned())
}

/// The same, to be run. If the ordinary user cannot reach it, the rig goes on as whoever started the tests.
pub fn installed(rig: &mut Rig, program: &str) -> Option<String> {
    let path = path(program)?;
    if rig.sh(&format!("test -x {path}")).status != 0 {
        rig.as_self();
    }
    Some(path)
}

pub fn compile_java(rig: &Rig) {
    rig.make(&format!("cp {WORKLOADS}/java/*.java .; javac --release 17 *.java"));
}

/// Builds the project in a folder of the repository into `net`, and gives the command that runs its library.
pub fn build_dotnet(rig: &mut Rig, project: &str) -> Outcome<String> {
    let dotnet = installed(rig, "dotnet/lib/dotnet/dotnet").or_else(|| need("dotnet").ok().map(|()| "dotnet".into()));
    let dotnet = dotnet.ok_or(Skip("the .NET SDK is not installed".into()))?;
    rig.make(&format!(
        "cp -r {WORKLOADS}/../{project} project; export HOME=$PWD DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1; \
         {dotnet} build project -c Release --disable-build-servers -warnaserror -o net"
    ));
    Ok(dotnet)
}

/// A figure that a workload has printed.
#[track_caller]
pub fn said(done: &Done, key: &str) -> f64 {
    done.stdout.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap()
}

pub fn sum(report: &Report, field: &str) -> f64 {
    report.rows().iter().filter_map(|row| row[field].as_f64()).sum()
}

/// How often to attach to one process. `ROUNDS=100` makes a soak test of it.
pub fn rounds() -> usize {
    std::env::var("ROUNDS").map_or(8, |rounds| rounds.parse().unwrap())
}
