//! What profiling a managed runtime costs, and how its figures compare with the runtime's own profiler.

use std::collections::BTreeMap;

use crate::managed::{self, said};
use crate::measure::{at_most, interleaved, ratio, show, target_seconds};
use crate::rig::{Outcome, Rig, Skip, need};

/// The slowdown of a workload that prints its rate of work, under each of some ways to start it.
pub fn slowdowns<const N: usize>(rig: &Rig, commands: [String; N]) -> [f64; N] {
    let measures = commands.map(|command| move || 1.0 / said(&rig.sh(&command).ok(), "work_per_s"));
    let times = interleaved(9, measures.each_ref().map(|measure| measure as &dyn Fn() -> f64));
    times.each_ref().map(|these| ratio(these, &times[0]))
}

pub fn jvm(rig: &mut Rig) -> Outcome {
    need("javac")?;
    managed::compile_java(rig);
    let starts = ["java", "./whyslow record java", "java -XX:StartFlightRecording=settings=profile,filename=run.jfr"];
    let [_, ours, theirs] = slowdowns(rig, starts.map(|start| format!("{start} JvmMix cpu 2")));
    at_most("time of a JVM under whyslow / alone", ours, 1.03);
    show("the same under JFR's profile setting", theirs);
    Ok(())
}

pub fn dotnet(rig: &mut Rig) -> Outcome {
    let dotnet = managed::build_dotnet(rig, "workloads/dotnet")?;
    let [_, ours] =
        slowdowns(rig, ["", "./whyslow record"].map(|start| format!("{start} {dotnet} net/DotnetMix.dll cpu 2")));
    at_most("time of .NET under whyslow / alone", ours, 1.03);

    let method = |nth| {
        format!(
            "async Task<int> M{nth}(int[] a) {{ await Task.Yield(); return a.GroupBy(x => x % {nth}).Sum(g => $\"{{g.Key}}\".Length); }}\n"
        )
    };
    let methods: String = (1..1500).map(method).collect();
    std::fs::write(
        rig.path("big.cs"),
        format!("using System.Linq; using System.Threading.Tasks; class C {{ {methods} }}"),
    )
    .unwrap();
    let home = format!("\"$(dirname \"$(readlink -f \"$(command -v {dotnet})\")\")\"");
    let references = format!(
        "$(for it in Runtime Linq; do echo -r:$(ls {home}/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.$it.dll); done)"
    );
    let compile = format!(
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {dotnet} {home}/sdk/*/Roslyn/bincore/csc.dll -t:library {references} big.cs"
    );
    let [alone, ours] =
        interleaved(3, [&|| target_seconds(rig, "", &compile), &|| target_seconds(rig, "./whyslow record", &compile)]);
    show("time of the C# compiler under whyslow / alone", ratio(&ours, &alone));
    at_most("its stacks that are not named and whole", flawed(rig), 0.02);
    Ok(())
}

/// The share of stacks that are not whole, or have a managed frame without a name.
fn flawed(rig: &Rig) -> f64 {
    let folded = rig.sh("./whyslow export --format folded").ok().stdout;
    let is_flawed = |stack: &str| {
        ["[cut]", "[guessed]", "[generated code]", "[unloaded method]", "[unknown"].iter().any(|it| stack.contains(it))
    };
    let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
    shares(stacks.map(|(stack, count)| (if is_flawed(stack) { "flawed" } else { "" }, count.parse().unwrap())))
        .get("flawed")
        .copied()
        .unwrap_or(0.0)
}

/// Each name's share of the counts.
pub fn shares<K: Ord>(leaves: impl Iterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    let mut sums = BTreeMap::new();
    leaves.for_each(|(name, count)| *sums.entry(name).or_default() += count);
    let all: f64 = sums.values().sum();
    sums.into_iter().map(|(name, count)| (name, count / all)).collect()
}

/// The names with the largest shares, largest first.
pub fn hottest<K: ToString>(shares: &BTreeMap<K, f64>, count: usize) -> impl Iterator<Item = (String, f64)> {
    let mut all = Vec::from_iter(shares.iter().map(|(name, &share)| (name.to_string(), share)));
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all.into_iter().take(count)
}

/// javac compiles one of the JDK's own modules, with both profilers on it at once.
pub fn javac(rig: &mut Rig) -> Outcome {
    const HOT: usize = 20;
    need("unzip")?;
    let java = managed::installed(rig, "jdk21/lib/jvm/bin/java").ok_or(Skip("JDK 21 is not installed".into()))?;
    let bin = java.strip_suffix("java").unwrap();
    rig.make(&format!(
        "unzip -q {bin}../lib/src.zip 'java.xml/*'; find java.xml -name '*.java' ! -name 'module-*' >files"
    ));
    let options = [
        "+UnlockDiagnosticVMOptions",
        "+DebugNonSafepoints",
        "StartFlightRecording=jdk.ExecutionSample#period=2ms,filename=run.jfr",
    ];
    let options = options.map(|option| format!("-J-XX:{option}")).join(" ");
    rig.record(&format!("{bin}javac {options} -nowarn --patch-module java.xml=java.xml -d out @files"));
    at_most("stacks of javac that are not named and whole", flawed(rig), 0.02);

    // JFR drops a sample that is not in Java code itself.
    let folded = rig.sh("./whyslow export --format folded --thread main").ok().stdout;
    let leaves = folded.lines().filter_map(|line| line.rsplit(';').next()?.rsplit_once(' '));
    let ours = shares(
        leaves
            .filter(|(name, _)| name.starts_with("java.") || name.starts_with("com."))
            .map(|(name, count)| (name, count.parse().unwrap())),
    );
    let printed = rig.sh(&format!("{bin}jfr print --events jdk.ExecutionSample --stack-depth 1 run.jfr")).ok().stdout;
    let theirs = shares(
        printed
            .lines()
            .filter(|line| line.contains(" line: "))
            .filter_map(|line| Some((line.trim().split_once('(')?.0, 1.0))),
    );
    // The two name constructors differently.
    let [ours, theirs] =
        [ours, theirs].map(|all| BTreeMap::from_iter(all.into_iter().filter(|it| !it.0.contains('<'))));
    let near = BTreeMap::from_iter(hottest(&ours, 2 * HOT));
    show(
        "of JFR's 20 hottest methods, those among our 40",
        hottest(&theirs, HOT).filter(|it| near.contains_key(&it.0)).count() as f64,
    );
    let difference = |(name, share): (String, f64)| 100.0 * (share - ours.get(&*name).unwrap_or(&0.0)).abs();
    show("their largest difference in share, in points", hottest(&theirs, HOT).map(difference).fold(0.0, f64::max));
    Ok(())
}
