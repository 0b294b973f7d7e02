//! Other tools' formats, in and out.

use std::fs;
use std::io::Cursor;

use regex::Regex;

use crate::managed::{self, sum};
use crate::rig::{Outcome, Report, Rig, assert_near, need, skip_unless};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    a_folded_count_without_a_stack_is_kept,
    exports_read_back_and_survive_damage,
    exports_open_in_their_own_tools,
    perf_and_whyslow_agree,
    flight_recordings_have_samples_objects_and_pauses,
    text_reads_as_people_save_it,
    limits_are_refused_quickly,
    published_files_give_their_facts,
    other_tools_corners_are_read_right
];

const EXPORTS: [&str; 6] = ["folded", "pprof", "speedscope", "firefox", "chrome", "callgrind"];

/// Cuts and changes a file in many ways. Whatever is read of it must be fit to analyse.
fn damage(rig: &Rig, file: &str) {
    rig.sh(&format!("gzip -dcf {file} >plain")).ok();
    let (whole, mut random) = (fs::read(rig.path("plain")).unwrap(), fastrand::Rng::with_seed(7));
    for round in 0..(10_000_000 / whole.len()).min(300) {
        let mut bytes = whole[..if round % 3 == 0 { random.usize(..whole.len()) } else { whole.len() }].to_vec();
        for _ in 0..if round % 3 == 0 { 0 } else { 3 } {
            let at = random.usize(..if round % 2 == 0 { bytes.len() } else { bytes.len().min(600) });
            bytes[at] = random.choice([0, 0xff, b'9', b'-', bytes[at] ^ 1, bytes[at] ^ 0x80]).unwrap();
        }
        if let Ok(profile) = whyslow_formats::read(Cursor::new(bytes), std::time::UNIX_EPOCH) {
            whyslow_analyze::Analysis::new(&profile, &Default::default()).unwrap().summary();
        }
    }
}

fn export_all(rig: &Rig) -> Report {
    rig.build("split.c", "");
    rig.record("./split 1");
    for format in EXPORTS {
        rig.sh(&format!("./whyslow export --from 0.1 --format {format} -o {format}.out")).ok();
    }
    rig.report("--from 0.1")
}

fn exports_read_back_and_survive_damage(rig: &mut Rig) -> Outcome {
    let truth = export_all(rig);
    for format in EXPORTS {
        let piped = rig.sh(&format!("gzip -dcf {format}.out | gzip | ./whyslow report --format json -")).ok().stdout;
        let report = Report(serde_json::from_str(&piped).unwrap());
        assert_near(report.figure("leaf50", "self_share"), truth.figure("leaf50", "self_share"), 1e-6);
        assert_near(report.figure("outer80", "total_share"), truth.figure("outer80", "total_share"), 1e-3);
        assert_eq!(report.row("leaf50")["self_ns"].is_null(), format == "folded");
        damage(rig, &format!("{format}.out"));
    }
    rig.sh("head -c $(($(wc -c <chrome.out) / 3)) chrome.out >cut").ok();
    assert!(rig.report("cut").warns("cut short at line"));
    Ok(())
}

fn exports_open_in_their_own_tools(rig: &mut Rig) -> Outcome {
    need("callgrind_annotate").and(need("go"))?;
    let truth = 100.0 * export_all(rig).figure("leaf50", "self_share");
    let percent = Regex::new(r"([\d.]+)%.*leaf50").unwrap();
    for reader in ["callgrind_annotate --auto=no callgrind.out", "go tool pprof -top pprof.out"] {
        let printed = rig.sh(reader).ok().stdout;
        let share = percent.captures(&printed).unwrap()[1].parse().unwrap();
        assert_near(share, truth, 0.02);
    }
    Ok(())
}

fn perf_and_whyslow_agree(rig: &mut Rig) -> Outcome {
    need("perf")?;
    rig.build("split.c", "");
    let record = "perf record -q -N --no-bpf-event -e cpu-clock:u -F 500 --user-callchains --call-graph dwarf,2048";
    skip_unless(rig.sh(&format!("{record} -o perf.data ./split 1")).status == 0, "perf cannot record here")?;
    let samples = rig.sh("perf script -F time | wc -l").ok().stdout.trim().parse::<f64>().unwrap();
    rig.sh(&format!("perf script --no-inline >script; {record} -z -o packed ./split 1; {record} -o - sh -c './split 1 >&2' | cat >piped")).ok();
    for file in ["perf.data", "script", "packed", "piped"] {
        let report = rig.report(file);
        assert_near(report.figure("outer80", "total_share"), 0.8, 0.1);
        assert!(!["perf.data", "script"].contains(&file) || report.summary("samples") == samples);
        damage(rig, file);
    }
    assert!(rig.report("perf.data").row("leaf50")["line"].is_u64());
    rig.sh("head -c 300000 perf.data >cut").ok();
    assert!(rig.report("cut").warns("cut short") && rig.report("cut").summary("samples") > 50.0);

    rig.build("split.c", "-O1");
    assert!(rig.report("perf.data").warns("No names for split"));
    Ok(())
}

fn flight_recordings_have_samples_objects_and_pauses(rig: &mut Rig) -> Outcome {
    need("javac").and(need("jfr"))?;
    managed::compile_java(rig);
    rig.sh("java -Xmn16m -XX:StartFlightRecording=settings=profile,filename=run.jfr JvmMix alloc 2").ok();
    let summary = rig.sh("jfr summary run.jfr").ok().stdout;
    let count = |event| {
        Regex::new(&format!(r"jdk\.{event} +(\d+)")).unwrap().captures(&summary).unwrap()[1].parse::<f64>().unwrap()
    };
    assert_eq!(rig.report("run.jfr").summary("samples"), count("ExecutionSample"));
    assert_eq!(sum(&rig.report("run.jfr --view gc"), "count"), count("GCPhasePause"));
    assert_eq!(rig.report("run.jfr --view heap").row("JvmMix.allocSmall")["type"], "JvmMix$Small");
    damage(rig, "run.jfr");
    Ok(())
}

fn text_reads_as_people_save_it(rig: &mut Rig) -> Outcome {
    let clean = "main;größe x 30\nmain;b 10\n";
    let wide = Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        format!("My profile\n\n{clean}\n").into(),
        wide,
    ] {
        fs::write(rig.path("stacks"), bytes).unwrap();
        let report = rig.report("stacks");
        assert_eq!([report.figure("größe x", "self"), report.summary("samples")], [30.0, 40.0]);
    }
    fs::write(rig.path("stacks"), format!("{clean}main;c many\nmain 1\n")).unwrap();
    assert!(rig.sh("./whyslow report stacks").stderr.contains("folded stacks: line 3"));
    Ok(())
}

fn limits_are_refused_quickly(rig: &mut Rig) -> Outcome {
    fs::write(rig.path("deep"), r#"{"head":"#.to_owned() + &r#"{"children":["#.repeat(5000) + &"]}".repeat(5000) + "}")
        .unwrap();
    rig.sh("echo 'a;b 1' >large; truncate -s 2G large; head -c 200000000 /dev/zero | gzip >bomb").ok();
    for (file, message) in [("deep", "recursion limit"), ("large", "over 1 GiB"), ("bomb", "500 times")] {
        let done = rig.sh(&format!("ulimit -v 600000; ./whyslow report {file}"));
        assert!(done.status == 2 && done.stderr.contains(message), "{file}: {}", done.stderr);
    }
    Ok(())
}

/// The events' totals that a line of the manifest states.
fn totals(expected: &str) -> Vec<(&str, f64)> {
    let stated = expected
        .split("; ")
        .find_map(|fact| fact.strip_prefix("samples/period sum: ").or(fact.strip_prefix("totals: ")));
    let pairs = stated.into_iter().flat_map(|list| list.split(", ")).filter_map(|pair| pair.rsplit_once('='));
    pairs.map(|(event, figures)| (event, figures.rsplit('/').next().unwrap().parse().unwrap())).collect()
}

/// A folder of other tools' files, and the table of their facts.
pub fn manifest() -> Outcome<(String, String)> {
    let folder = std::env::var("PUBLISHED_PROFILES")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/formats").into());
    let manifest = fs::read_to_string(format!("{folder}/MANIFEST.tsv"));
    skip_unless(manifest.is_ok(), "PUBLISHED_PROFILES does not name a folder of other tools' files with a manifest")?;
    Ok((folder, manifest.unwrap()))
}

fn published_files_give_their_facts(rig: &mut Rig) -> Outcome {
    let (folder, manifest) = manifest()?;
    rig.as_self();
    let top = Regex::new(r"top (?:self|leaf)[^:]*: ([\w.$\[\]]+)[^=,]*=(\d+)").unwrap();
    for line in manifest.lines().skip(1) {
        let [file, _, _, _, _, _, samples, expected, _] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("{line}")
        };
        let kind = file.split('/').next().unwrap();
        if ["hyperfine", "jmh", "google-benchmark", "go-bench"].contains(&kind) {
            continue;
        }
        rig.sh(&format!("{} '{folder}/{file}' >file", if file.ends_with(".zip") { "unzip -p" } else { "cat" })).ok();
        let (report, stated) = (rig.report("file"), |pattern: &str| {
            Some(Regex::new(pattern).unwrap().captures(expected)?[1].parse::<f64>().unwrap())
        });
        let counted = ["perf-data", "perf-script", "folded", "cpuprofile", "firefox", "jfr"].contains(&kind);
        if let Some(count) = stated(r"samples/count=(\d+)")
            .or(stated(r"SampleProfiler=(\d+)"))
            .or(samples.parse().ok().filter(|_| counted))
        {
            assert_eq!(report.summary("samples"), count, "{file}");
        }
        for (event, total) in totals(expected).into_iter().filter(|(event, _)| *event != "samples/count") {
            let event = event.trim_end_matches("/nanoseconds");
            assert_eq!(rig.report(&format!("file --event '{event}'")).summary("total"), total, "{event} of {file}");
        }
        if let Some(top) = top.captures(expected) {
            let is_it = |row: &&serde_json::Value| {
                row["function"].as_str().unwrap().ends_with(&whyslow_binary::symbols::demangle(top[1].as_bytes()))
            };
            let field = if kind == "callgrind" { "self" } else { "samples" };
            assert_eq!(
                report.rows().iter().filter(is_it).map(|row| row[field].as_f64().unwrap()).sum::<f64>(),
                top[2].parse::<f64>().unwrap(),
                "{file}"
            );
        }
        let profile = whyslow_formats::read(fs::File::open(rig.path("file")).unwrap(), std::time::UNIX_EPOCH).unwrap();
        let branches = || profile.trails.iter().flat_map(|trail| &trail.branches);
        for (pattern, found) in [
            (r"mispredicted=(\d+)", branches().filter(|branch| branch.is_missed).count() as f64),
            (r"cycles sum=(\d+)", branches().map(|branch| f64::from(branch.cycles)).sum()),
            (r"weight sum=(\d+)", profile.accesses.iter().filter_map(|it| it.touch.latency).map(f64::from).sum()),
            (
                r"JS samples in ProfileChunk events=(\d+)",
                profile.samples.iter().filter(|it| it.event.0 == 0).count() as f64,
            ),
        ] {
            assert!(stated(pattern).is_none_or(|truth| truth == found), "{pattern} of {file} is {found}");
        }
        damage(rig, "file");
    }
    Ok(())
}

fn a_folded_count_without_a_stack_is_kept(rig: &mut Rig) -> Outcome {
    fs::write(rig.path("spied.txt"), "main;work 30\n 10\n").unwrap();
    assert_eq!(rig.report("spied.txt").figure("work", "self_share"), 0.75);
    Ok(())
}

fn other_tools_corners_are_read_right(rig: &mut Rig) -> Outcome {
    let read = |text: &str, flags: &str| {
        fs::write(rig.path("theirs"), text).unwrap();
        rig.report(&format!("{flags} theirs"))
    };
    let jumps = "events: Ir\nfl=(1) a.c\nfn=(1) f\n1 10\njfi=(2) b.c\njfn=(2) g\njump=1 5\n1\nfl=(2)\nfn=(2)\n5 20\n";
    assert_eq!(read(jumps, "").figure("g", "self"), 20.0);
    let slice =
        |name, tid, time| format!(r#"{{"ph":"X","name":"{name}","pid":1,"tid":{tid},"ts":{time},"dur":{time}00}}"#);
    let named_and_numbered = format!("[{},{}]", slice("a", "0", 10), slice("b", r#""gpu""#, 50));
    assert_eq!(read(&named_and_numbered, "").summary("total"), 6e6);
    let process = |start: u32, others: &str| {
        let tables = r#""frameTable":{"schema":{"location":0},"data":[[0]]},
            "stackTable":{"schema":{"prefix":0,"frame":1},"data":[[null,0]]},
            "samples":{"schema":{"stack":0,"time":1},"data":[[0,0],[0,1]]}"#;
        let thread = format!(r#"{{"name":"main","pid":{start},"tid":{start},"stringTable":["from{start}"],{tables}}}"#);
        format!(r#"{{"meta":{{"interval":1,"startTime":{start}}},"threads":[{thread}],"processes":[{others}]}}"#)
    };
    assert_eq!(read(&process(1000, &process(6000, "")), "--from 4").figure("from6000", "self_share"), 1.0);
    Ok(())
}
