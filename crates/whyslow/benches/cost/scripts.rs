//! What profiling Python, Node and Go costs, and whether their own profilers find the same hot functions.

use std::collections::BTreeMap;

use crate::managed;
use crate::measure::{at_most, show};
use crate::rig::{Outcome, Rig, Skip, WORKLOADS, need};
use crate::runtimes::{hottest, shares, slowdowns};

/// The peers are wherever whoever runs this has them.
fn prepare(rig: &mut Rig) -> String {
    rig.as_self();
    rig.make(&format!("cp {WORKLOADS}/scripts/* .; cc -O1 -shared -fPIC extension.c -o extension.so"));
    format!("env PATH={}", shlex::try_quote(&std::env::var("PATH").unwrap_or_default()).unwrap())
}

/// The shares of the innermost frames that `name` gives a name.
fn leaves(rig: &Rig, arguments: &str, name: impl Fn(&str) -> Option<String>) -> BTreeMap<String, f64> {
    let folded = rig.sh(&format!("./whyslow export --format folded {arguments}")).ok().stdout;
    let leaf = |line: &str| {
        let (stack, count) = line.rsplit_once(' ')?;
        Some((stack.rsplit(';').find_map(&name)?, count.parse().ok()?))
    };
    shares(folded.lines().filter_map(leaf))
}

/// Compares the recording with a peer's file of the same run. `plain` gives a name in the form that both have.
fn agreement(rig: &Rig, ours: &str, theirs: &str, plain: impl Fn(&str) -> Option<String>) {
    const HOT: usize = 10;
    let known = rig.sh(&format!("./whyslow export --format folded {theirs}")).ok().stdout;
    let known = Vec::from_iter(known.lines().filter_map(|line| line.rsplit_once(' ')).flat_map(|it| it.0.split(';')));
    let known = std::collections::BTreeSet::from_iter(known.into_iter().filter_map(&plain));
    let (ours, theirs) =
        (leaves(rig, ours, |name| plain(name).filter(|it| known.contains(it))), leaves(rig, theirs, &plain));
    let near = BTreeMap::from_iter(hottest(&ours, 2 * HOT));
    show(
        "of the peer's 10 hottest functions, those among our 20",
        hottest(&theirs, HOT).filter(|it| near.contains_key(&it.0)).count() as f64,
    );
    let difference = |(name, share): (String, f64)| 100.0 * (share - ours.get(&name).unwrap_or(&0.0)).abs();
    show("their largest difference in share, in points", hottest(&theirs, HOT).map(difference).fold(0.0, f64::max));
    show("our stacks that are complete", rig.report("").summary("complete_stack_share"));
}

pub fn python(rig: &mut Rig) -> Outcome {
    need("py-spy")?;
    let path = prepare(rig);
    let python = rig.sh(&format!("{path} python3 -c 'import sys; print(sys.executable)'")).ok().stdout;
    let (python, peer) = (python.trim(), format!("{path} py-spy record --rate 1000 --format raw -o spied.txt"));
    let starts = [String::new(), "./whyslow record".into(), format!("{peer} --"), format!("{peer} --nonblocking --")];
    let [_, ours, theirs, unstopped] =
        slowdowns(rig, starts.map(|start| format!("{start} {python} mix.py rate 1; true")));
    at_most("time of Python under whyslow / alone", ours, 1.03);
    show("the same under py-spy at the same rate", theirs);
    show("and with its --nonblocking", unstopped);

    let pip = "from pip._internal.cli.main import main\nfor _ in range(25): main(['list', '--disable-pip-version-check']); main(['check'])";
    std::fs::write(rig.path("listing.py"), pip).unwrap();
    // With --nonblocking, py-spy writes torn names.
    rig.sh(&format!("./whyslow record {} --function -- {python} listing.py", peer.replace("1000", "100")));
    // py-spy has no classes in its names, and adds the file.
    let plain =
        |name: &str| name.split(" (").next()?.rsplit('.').next().filter(|it| !it.starts_with('[')).map(String::from);
    agreement(rig, "--focus '^<module>$'", "spied.txt", plain);
    Ok(())
}

pub fn node(rig: &mut Rig) -> Outcome {
    need("node")?;
    let path = prepare(rig);
    let starts = ["node", "./whyslow record node", "node --cpu-prof"];
    let [_, ours, theirs] = slowdowns(rig, starts.map(|start| format!("{path} {start} mix.js compute 2")));
    at_most("time of Node under whyslow / alone", ours, 1.03);
    show("the same under --cpu-prof", theirs);

    let compiler = std::env::var("TSC").map_err(|_| Skip("set TSC to the lib folder of TypeScript 5".into()))?;
    let check = format!("{compiler}/tsc.js --noEmit --strict --target es2022 {compiler}/typescript.d.ts");
    rig.record(&format!("{path} node --cpu-prof --cpu-prof-name run.cpuprofile {check}"));
    let plain = |name: &str| {
        name.rsplit('.').next().filter(|it| it.chars().all(|it| it.is_alphanumeric() || it == '_')).map(String::from)
    };
    agreement(rig, "--ignore CollectGarbage", "run.cpuprofile --ignore garbage", plain);
    Ok(())
}

pub fn go(rig: &mut Rig) -> Outcome {
    let go = managed::path("go/bin/go").ok_or(Skip("Go is not installed by scripts/runtimes".into()))?;
    prepare(rig);
    let go = format!("env GOCACHE=$PWD/cache CGO_ENABLED=0 {go}");
    rig.make(&format!("{go} build -o mix mix.go; {go} build go/types"));
    let [_, ours] = slowdowns(rig, ["", "./whyslow record"].map(|start| format!("{start} ./mix compute 1")));
    at_most("time of Go under whyslow / alone", ours, 1.03);

    rig.make(&format!("{go} build cmd/compile/internal/ssa"));
    rig.record(&format!("{go} build -gcflags=-cpuprofile=$PWD/compile.pprof cmd/compile/internal/ssa"));
    let plain = |name: &str| name.contains('.').then(|| name.split('[').next().unwrap_or(name).into());
    agreement(rig, "--process compile", "compile.pprof", plain);
    Ok(())
}
