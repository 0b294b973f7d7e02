//! The tutorial, the man page and the completions; and that views, filters and formats combine.

use crate::rig::{Outcome, Rig, WORKLOADS, need, skip_unless};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    the_tutorials_commands_work,
    the_man_page_and_completions_have_every_command,
    every_filter_works_in_every_view,
    wall_time_is_time_whichever_event_is_chosen
];

/// A comment `# shows TEXT` says what a command must print.
fn the_tutorials_commands_work(rig: &mut Rig) -> Outcome {
    need("c++")?;
    let tutorial = std::fs::read_to_string(format!("{WORKLOADS}/../docs/tutorial.md")).unwrap();
    rig.make(&format!("mkdir examples; cp {WORKLOADS}/../examples/pipeline.cpp examples"));
    let commands =
        Vec::from_iter(tutorial.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()));
    assert!(commands.len() > 10);
    for command in commands {
        let done = rig.sh(&format!("PATH=$PWD:$PATH; {command}")).ok();
        let wanted = command.split_once("# shows ").map_or("", |it| it.1);
        assert!(done.stdout.contains(wanted), "{command}\n{}", done.stdout);
    }
    Ok(())
}

fn the_man_page_and_completions_have_every_command(rig: &mut Rig) -> Outcome {
    let [page, zsh] = ["--man-page", "--completions=zsh"].map(|flag| rig.sh(&format!("./whyslow {flag}")).ok().stdout);
    let help = rig.sh("./whyslow --help").ok().stdout;
    let lines = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let commands =
        Vec::from_iter(lines.filter(|line| !line.starts_with("   ")).flat_map(|it| it.split_whitespace().next()));
    assert!(commands.len() > 12 && page.contains(r"\-\-deep\-stacks") && zsh.contains("--deep-stacks"));
    for command in commands.iter().filter(|&&command| command != "help") {
        assert!(page.contains(&format!(".SH \"WHYSLOW {}\"", command.to_uppercase())), "{command}");
    }
    let complete =
        "COMP_WORDS=(whyslow report --view cal) COMP_CWORD=3; _whyslow whyslow cal --view; echo ${COMPREPLY[@]}";
    need("bash")?;
    assert_eq!(
        rig.sh(&format!("./whyslow --completions bash >it; bash -c '. ./it; {complete}'")).ok().stdout,
        "callers calls\n"
    );
    Ok(())
}

fn every_filter_works_in_every_view(rig: &mut Rig) -> Outcome {
    need("c++")?;
    rig.make(&format!("c++ -std=c++17 -O2 -g -pthread {WORKLOADS}/../examples/pipeline.cpp -o pipeline"));
    rig.record("--heap --trace merge_shot ./pipeline 0.4");
    let refusal = rig.sh("./whyslow report --view none").stderr;
    let views = Vec::from_iter(refusal.split_once("values: ").unwrap().1.split(']').next().unwrap().split(", "));
    assert!(views.len() > 20, "{views:?}");
    let all = "--from 0 --to 999 --process pipeline --thread pipeline --ignore nothing-has-this --own pipeline.cpp";
    for view in views {
        let rows = |filters: &str| rig.report(&format!("--view {view} {filters}")).rows().len();
        assert!(rows("") == 0 || rows(all) > 0 || view == "findings", "{view}");
        assert_eq!(rows("--from 999"), 0, "{view}");
        // These are of threads and processes, whatever their stacks.
        if !["threads", "cores", "footprint"].contains(&view) {
            assert_eq!(rows("--focus nothing-has-this"), 0, "{view}");
        }
        let diff = rig.sh(&format!("./whyslow diff --format json --view {view} {all} profile.whyslow profile.whyslow"));
        if ["uarch", "memory", "cache-lines", "branches", "blocks"].contains(&view) {
            assert!(diff.stderr.contains("--event"), "{view}: {}", diff.stderr);
        } else {
            let diff = diff.ok().stdout;
            let must_have_rows = ["hotspots", "lines", "own", "modules", "waits", "heap"].contains(&view);
            assert!(diff.contains(r#""significant":false"#) || !must_have_rows && rows(all) == 0, "{view}");
            assert!(!diff.contains(r#""significant":true"#), "{view}");
        }
    }
    Ok(())
}

fn wall_time_is_time_whichever_event_is_chosen(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "perf events are not allowed")?;
    rig.build("split.c", "");
    rig.record("--event page-faults ./split 0.2");
    let total = |flags: &str| rig.report(&format!("--weight wall {flags}")).summary("total");
    assert_eq!(total("-e page-faults"), total(""));
    Ok(())
}
