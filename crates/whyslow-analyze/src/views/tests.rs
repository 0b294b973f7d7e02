use regex::Regex;
use whyslow_profile::*;

use super::*;
use crate::{Analysis, Query};

/// One sample a millisecond from lines such as `worker main:3;parse:10 4`. Functions in capitals are the C library's.
fn profile(lines: &[&str]) -> Profile {
    let mut builder = Builder::default();
    let app = builder.module(Module::without_file(ModuleKind::Executable, b"/home/app"));
    let libc = builder.module(Module::without_file(ModuleKind::Library, b"/usr/lib/libc.so.6"));
    let process = builder.process(Process { pid: 1, parent: None, name: "app".into() });
    let mut time = 0;
    for (tid, line) in (1..).zip(lines) {
        let [name, path, count] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let thread = builder.thread(Thread { tid, process, name: name.into(), start: 0, end: None });
        let (end, path) = path.strip_prefix("…;").map_or((StackEnd::Complete, path), |rest| (StackEnd::Cut, rest));
        let frames: Vec<_> = (path.split(';').map(|frame| frame.split_once(':').unwrap()))
            .map(|(function, line)| {
                let module = Some(if function == function.to_uppercase() { libc } else { app });
                let (file, line) = (Some("/home/app.c".into()), line.parse().ok());
                builder.frame(Frame::Named(Box::new(NamedFrame { function: function.into(), module, file, line })))
            })
            .collect();
        let stack = builder.stack(end, frames);
        for _ in 0..count.parse().unwrap() {
            builder.sample(Sample {
                time,
                weight: 1_000_000,
                thread,
                stack,
                event: EventId(0),
                cpu: None,
                basis: Basis::Interrupt,
            });
            time += 1_000_000;
        }
    }
    let event =
        Event { name: "cpu-clock".into(), unit: Unit::Nanoseconds, period: Some(1_000_000), ..Event::default() };
    let mut profile = builder.into_profile(Meta { events: [event].into_iter().collect(), ..Meta::default() }).unwrap();
    profile.progress.duration = time;
    profile
}

fn example() -> Profile {
    profile(&[
        "first main:1;walk:5;walk:5;walk:6 40",
        "first main:1;walk:5;walk:7;MEMCPY:1 30",
        "second main:2;parse:9;MEMCPY:1 20",
        "second …;walk:6 10",
    ])
}

fn cell(place: &crate::Place, figures: &crate::Figures) -> String {
    format!("{}:{} {}/{}", place.function, place.line.unwrap_or(0), figures.own / 1_000_000, figures.total / 1_000_000)
}

fn flat(query: Query) -> Vec<String> {
    let profile = example();
    hotspots::rows(&Analysis::new(&profile, &query).unwrap()).iter().map(|row| cell(&row.place, &row.figures)).collect()
}

fn indented(rows: Vec<tree::Row>) -> Vec<String> {
    rows.iter().map(|row| " ".repeat(row.depth) + &cell(&row.place, &row.figures)).collect()
}

fn filtered(filter: Filter) -> Query {
    Query { filter, ..Query::default() }
}

#[test]
fn recursion_counts_a_sample_once() {
    assert_eq!(flat(Query::default()), ["walk:6 50/80", "MEMCPY:1 50/50", "main:1 0/90", "parse:9 0/20"]);
}

#[test]
fn each_filter_narrows_the_samples() {
    let threads = vec![Selector("SECOND".into())];
    assert_eq!(flat(filtered(Filter { threads, ..Filter::default() }))[..2], ["MEMCPY:1 20/20", "walk:6 10/10"]);
    let times = Filter { from: Some(35_000_000), to: Some(41_000_000), ..Filter::default() };
    assert_eq!(flat(filtered(times)), ["walk:6 5/6", "MEMCPY:1 1/1", "main:1 0/6"]);
    let stacks = Filter { focus: Regex::new("MEM").ok(), ignore: Regex::new("^walk$").ok(), ..Filter::default() };
    assert_eq!(flat(filtered(stacks)), ["MEMCPY:1 20/20", "main:2 0/20", "parse:9 0/20"]);
}

#[test]
fn an_unknown_thread_is_an_error_that_lists_the_known() {
    let query = filtered(Filter { threads: vec![Selector("third".into())], ..Filter::default() });
    let error = Analysis::new(&example(), &query).err().unwrap();
    assert_eq!(error.to_string(), "no thread in this recording is `third`; it has first, second");
}

#[test]
fn the_tree_folds_recursion_and_gives_cut_stacks_their_own_root() {
    let (profile, query) = (example(), Query::default());
    let analysis = Analysis::new(&profile, &query).unwrap();
    assert_eq!(
        indented(tree::rows(&analysis, 0.0)),
        [
            "main:1 0/90",
            " walk:5 40/70",
            "  MEMCPY:1 30/30",
            " parse:9 0/20",
            "  MEMCPY:1 20/20",
            "[cut]:0 0/10",
            " walk:6 10/10"
        ]
    );
    assert_eq!(tree::rows(&analysis, 0.25).len(), 3);
}

#[test]
fn callers_start_where_time_is_spent_or_at_the_focus() {
    let profile = example();
    let callers = |query| indented(callers::rows(&Analysis::new(&profile, &query).unwrap(), 0.0));
    assert_eq!(
        callers(Query::default()),
        [
            "walk:6 50/50",
            " main:1 0/40",
            " [cut]:0 0/10",
            "MEMCPY:1 50/50",
            " walk:7 0/30",
            "  main:1 0/30",
            " parse:9 0/20",
            "  main:2 0/20"
        ]
    );
    let focus = Filter { focus: Regex::new("walk").ok(), ..Filter::default() };
    assert_eq!(callers(filtered(focus)), ["walk:6 50/80", " main:1 0/70", " [cut]:0 0/10"]);
}

#[test]
fn own_lines_pay_for_the_library_code_that_they_call() {
    let (profile, query) = (example(), Query::default());
    let analysis = Analysis::new(&profile, &query).unwrap();
    let rows = own::rows(&analysis);
    assert_eq!(
        rows.iter().map(|row| cell(&row.place, &row.figures)).collect::<Vec<_>>(),
        ["walk:6 50/50", "walk:7 30/30", "parse:9 20/20"]
    );
    assert_eq!((rows[0].mostly_in.as_deref(), rows[1].mostly_in.as_deref()), (None, Some("MEMCPY")));

    let modules: Vec<_> =
        modules::rows(&analysis).into_iter().map(|row| (row.module.unwrap(), row.figures.total_share)).collect();
    assert_eq!(modules, [("app".into(), 1.0), ("libc.so.6".into(), 0.5)]);
    assert_eq!(analysis.summary().complete_stack_share, Some(0.9));
}

/// Two functions with half of the time each, and this many samples of each cause of slots.
fn with_slots(causes: [[usize; 4]; 2]) -> Profile {
    let mut profile = profile(&["main main:1;decode:5 100", "main main:2;sum:9 100"]);
    let timed = [profile.samples[0], profile.samples[100]];
    for cause in 0..4 {
        let slots = Some(std::array::from_fn(|nth| f64::from(u8::from(nth == cause))));
        let event = profile.meta.events.push(Event { name: format!("top-down.{cause}"), slots, ..Event::default() });
        for (sample, counts) in timed.into_iter().zip(causes) {
            profile.samples.extend(vec![Sample { event, weight: 1000, ..sample }; counts[cause]]);
        }
    }
    profile
}

#[test]
fn slots_are_shared_out_by_function_and_name_what_limits_it() {
    use crate::findings::{Kind, diagnose};
    let query = Query::default();
    let found = |causes| {
        let rows = diagnose(&Analysis::new(&with_slots(causes), &query).unwrap()).rows;
        Vec::from_iter(rows.into_iter().map(|row| (row.kind, row.place.function, (100.0 * row.impact).round())))
    };
    let profile = with_slots([[60, 5, 10, 25], [1, 1, 1, 20]]);
    let rows = uarch::rows(&Analysis::new(&profile, &query).unwrap());
    assert_eq!((rows[0].slots, rows[0].frontend_bound, rows[0].retiring), (Some(100_000), Some(0.6), Some(0.25)));
    assert_eq!((rows[1].slots, rows[1].retiring, rows[1].ipc), (Some(23_000), None, None));

    assert_eq!(found([[50, 0, 10, 40], [0, 0, 10, 90]]), [(Kind::FrontendBound, "decode".into(), 25.0)]);
    assert_eq!(found([[35, 5, 10, 50], [45, 5, 10, 40]]), [(Kind::FrontendBound, "sum".into(), 40.0)]);
    assert_eq!(found([[32, 60, 0, 8], [0, 0, 10, 90]]), [(Kind::BranchMispredict, "decode".into(), 30.0)]);
    assert_eq!(found([[20, 5, 15, 60], [10, 5, 5, 80]]), []);
}
