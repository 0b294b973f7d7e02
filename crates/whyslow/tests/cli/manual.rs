//! The tutorial, the man page and the completions; and that views, filters and formats combine.

use crate::rig::{Outcome, Rig, WORKLOADS, need};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    the_tutorials_commands_work,
    the_man_page_and_completions_have_every_command,
    every_filter_works_in_every_view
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

/// The first words of the indented lines after `heading` in some help.
fn listed(rig: &Rig, command: &str, heading: &str) -> Vec<String> {
    let help = rig.sh(&format!("./whyslow {command} --help")).ok().stdout;
    let lines = help.split_once(heading).unwrap().1.lines().skip(1).take_while(|line| !line.is_empty());
    let indent = lines.clone().next().unwrap().find(|it: char| it.is_alphabetic()).unwrap();
    let entries = lines.filter(|line| line.find(|it: char| it.is_alphabetic()) == Some(indent));
    entries.map(|line| line[indent..].split([' ', ':']).next().unwrap().into()).collect()
}

fn the_man_page_and_completions_have_every_command(rig: &mut Rig) -> Outcome {
    let [page, zsh] = ["--man-page", "--completions=zsh"].map(|flag| rig.sh(&format!("./whyslow {flag}")).ok().stdout);
    let commands = listed(rig, "", "Commands:");
    assert!(commands.len() > 12 && page.contains(r"\-\-deep\-stacks") && zsh.contains("--deep-stacks"));
    for command in commands.iter().filter(|&command| command != "help") {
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
    let views = listed(rig, "report", "Possible values:");
    assert!(views.len() > 20, "{views:?}");
    let all = "--from 0 --to 999 --process pipeline --thread pipeline --ignore nothing-has-this --own pipeline.cpp";
    for view in views {
        let rows = |filters: &str| rig.report(&format!("--view {view} {filters}")).rows().len();
        assert!(rows("") == 0 || rows(all) > 0 || view == "findings", "{view}");
        assert_eq!(rows("--from 999"), 0, "{view}");
        // These are of threads and processes, whatever their stacks.
        if !["threads", "cores", "footprint"].contains(&&*view) {
            assert_eq!(rows("--focus nothing-has-this"), 0, "{view}");
        }
    }
    for view in ["hotspots", "lines", "own", "modules", "waits", "heap"] {
        let diff = rig
            .sh(&format!("./whyslow diff --format json --view {view} {all} profile.whyslow profile.whyslow"))
            .ok()
            .stdout;
        assert!(diff.contains(r#""significant":false"#) && !diff.contains(r#""significant":true"#), "{view}");
    }
    Ok(())
}
