//! Names and lines, however the program was built and whatever became of its files.

use crate::rig::{Outcome, Rig, need, skip_unless, wait_until};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![
    a_library_at_another_ones_address_has_its_own_names,
    a_binary_that_deletes_itself_keeps_its_names,
    a_container_is_read_through_its_own_root,
];

pub const ONCE: &[Test] = tests![
    non_pie,
    statically_linked,
    lld,
    mold,
    clang,
    musl,
    link_time_optimised,
    compressed_sections,
    split_dwarf,
    split_dwarf_package,
    debug_link,
    build_id_directory,
    debuginfod_cache_without_asking_the_server,
    dwz,
    mini_debug_info,
    another_builds_debug_file_is_not_used,
    stripped_code_has_one_row_per_function,
    no_line_tables_gives_functions_and_one_hint,
    static_functions_of_one_name_stay_apart,
    cpp_and_awkward_names,
    rust_names,
    a_function_that_the_linker_dropped_lends_no_lines,
    a_path_that_is_not_utf8_costs_no_names
];

/// Records `split`, and expects functions, inlined frames and lines.
fn expect_lines(rig: &Rig, environment: &str) -> Outcome {
    rig.sh(&format!("{environment} $W record ./split 0.2")).ok();
    let report = rig.report("");
    assert_eq!((report.row("leaf50")["line"].as_u64(), report.row("inlined30")["line"].as_u64()), (Some(28), Some(32)));
    assert!(report.row("leaf50")["file"].as_str().unwrap().ends_with("split.c"));
    assert_eq!(
        rig.stack_share("inlined30", |stack| stack.windows(3).any(|calls| calls == ["main", "outer80", "leaf30"])),
        1.0
    );
    Ok(())
}

fn built(rig: &Rig, flags: &str, then: &str) -> Outcome {
    rig.build("split.c", flags);
    rig.make(then);
    expect_lines(rig, "")
}

fn non_pie(rig: &mut Rig) -> Outcome {
    built(rig, "-no-pie -Wl,--build-id=none", "")
}

fn statically_linked(rig: &mut Rig) -> Outcome {
    built(rig, "-static", "")
}

fn lld(rig: &mut Rig) -> Outcome {
    need("ld.lld").and_then(|()| built(rig, "-fuse-ld=lld", ""))
}

fn mold(rig: &mut Rig) -> Outcome {
    need("ld.mold").and_then(|()| built(rig, "-fuse-ld=mold", ""))
}

fn clang(rig: &mut Rig) -> Outcome {
    need("clang")?;
    rig.build_with("clang -O2 -g", "split.c", "");
    expect_lines(rig, "")
}

fn musl(rig: &mut Rig) -> Outcome {
    need("musl-gcc")?;
    for flags in ["", "-static"] {
        rig.build_with("musl-gcc -O2 -g", "split.c", flags);
        expect_lines(rig, "")?;
        assert_eq!(rig.stack_share("leaf15", |stack| stack.contains(&"sorter15") && stack.contains(&"main")), 1.0);
    }
    Ok(())
}

fn link_time_optimised(rig: &mut Rig) -> Outcome {
    built(rig, "-flto", "")
}

fn compressed_sections(rig: &mut Rig) -> Outcome {
    built(rig, "-gz", "")
}

fn split_dwarf(rig: &mut Rig) -> Outcome {
    built(rig, "-gsplit-dwarf", "")
}

fn split_dwarf_package(rig: &mut Rig) -> Outcome {
    need("dwp").and_then(|()| built(rig, "-gsplit-dwarf -gdwarf-4", "dwp -e split; rm *.dwo"))
}

const SEPARATE: &str = "objcopy --only-keep-debug split split.debug; strip split";
const BUILD_ID: &str = "-Wl,--build-id=0xabcdef0123456789";

fn debug_link(rig: &mut Rig) -> Outcome {
    built(rig, "-Wl,--build-id=none", &format!("{SEPARATE}; objcopy --add-gnu-debuglink=split.debug split"))
}

fn build_id_directory(rig: &mut Rig) -> Outcome {
    rig.build("split.c", BUILD_ID);
    rig.make(&format!("{SEPARATE}; install -D split.debug debug/.build-id/ab/cdef0123456789.debug; rm split.debug"));
    expect_lines(rig, "WHYSLOW_DEBUG_DIRS=/absent:$PWD/debug")
}

fn debuginfod_cache_without_asking_the_server(rig: &mut Rig) -> Outcome {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    rig.build("split.c", BUILD_ID);
    rig.make(&format!("{SEPARATE}; install -D split.debug .cache/debuginfod_client/abcdef0123456789/debuginfo"));
    expect_lines(rig, &format!("DEBUGINFOD_URLS=http://{}", server.local_addr().unwrap()))?;
    assert!(server.accept().is_err());
    Ok(())
}

fn dwz(rig: &mut Rig) -> Outcome {
    need("dwz").and_then(|()| built(rig, "", "cp split twin; dwz -m common.debug split twin; rm twin"))
}

fn mini_debug_info(rig: &mut Rig) -> Outcome {
    need("xz")?;
    rig.build("split.c", "");
    rig.make(&format!(
        "{SEPARATE}; strip -g split.debug; xz split.debug; objcopy --add-section .gnu_debugdata=split.debug.xz split"
    ));
    rig.record("./split 0.2");
    assert_eq!(rig.report("").rows()[0]["function"], "leaf50");
    Ok(())
}

fn another_builds_debug_file_is_not_used(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    rig.make(&format!("{SEPARATE}; objcopy --add-gnu-debuglink=split.debug split; cc -O1 -g split.c -o split.debug"));
    rig.record("./split 0.2");
    assert!(rig.report("").rows()[0]["function"].as_str().unwrap().starts_with("split+0x"));
    Ok(())
}

fn stripped_code_has_one_row_per_function(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "-Wl,--export-dynamic-symbol=main");
    rig.make("nm split >symbols; strip split");
    let symbols = std::fs::read_to_string(rig.path("symbols")).unwrap();
    let address = symbols.lines().find_map(|line| line.strip_suffix(" T leaf50")).unwrap().trim_start_matches('0');
    rig.record("./split 0.3");
    let report = rig.report("");
    assert!(report.figure(&format!("split+0x{address}"), "self_share") > 0.35);
    assert!(report.warns("split (stripped)"));
    Ok(())
}

fn no_line_tables_gives_functions_and_one_hint(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "-g0");
    let shown = rig.sh("$W ./split 0.3").ok().stderr;
    assert_eq!(shown.matches("Build with -g").count(), 1, "{shown}");
    assert!(rig.report("").row("leaf50")["line"].is_null());
    Ok(())
}

fn static_functions_of_one_name_stay_apart(rig: &mut Rig) -> Outcome {
    rig.build("plugin.c", "-c");
    for debug in ["-g", "-g0"] {
        rig.make(&format!("sed s/plugin_run/main/ plugin.c | sed 's/^    NAME();/void plugin_run(void); plugin_run(); &/' >other.c; cc -O2 {debug} plugin.c other.c -o both"));
        rig.sh("$W record ./both");
        let report = rig.report("");
        assert_eq!(report.rows().iter().filter(|row| row["function"] == "plugin_work").count(), 2, "{:#}", report.0);
    }
    Ok(())
}

fn cpp_and_awkward_names(rig: &mut Rig) -> Outcome {
    rig.build("names.cpp", "");
    let shown = rig.sh("COLUMNS=80 $W ./names").ok().stderr;
    assert!(!shown.contains('\x1b') && shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    let report = rig.report("");
    assert!(report.figure("shapes::Box<long>::fold() const", "total_share") > 0.2);
    assert!(report.figure("odd; n\\xff\x1b[31m", "total_share") > 0.2);
    assert!(report.0.to_string().contains("shapes::Box<long>::measure(std::map<std::__cxx11::basic_string<"));
    assert_eq!(rig.stack_share("odd； n\\xff\\u{1b}[31m", |stack| stack.contains(&"main")), 1.0);
    Ok(())
}

fn rust_names(rig: &mut Rig) -> Outcome {
    for (flags, name) in [("", "names::churn"), ("-Csymbol-mangling-version=v0", "names::churn::<[u8; 4]>")] {
        rig.build_with("rustc -O -g", "names.rs", flags);
        rig.record("./names");
        let own = rig.report("--view own");
        assert!(own.rows()[0]["function"].as_str().unwrap().starts_with("names::churn"), "{:#}", own.0);
        assert!(rig.report("").figure(name, "total_share") > 0.15);
    }
    Ok(())
}

fn a_library_at_another_ones_address_has_its_own_names(rig: &mut Rig) -> Outcome {
    rig.build("loader.c", "-ldl");
    for name in ["alpha", "omega"] {
        rig.build("plugin.c", &format!("-shared -fPIC -DNAME={name}; mv plugin {name}.so"));
    }
    let addresses = rig.record("./loader ./alpha.so ./omega.so").stdout;
    skip_unless(addresses.lines().next() == addresses.lines().last(), "the second library landed elsewhere")?;
    let report = rig.report("");
    for name in ["alpha", "omega"] {
        crate::rig::assert_near(report.figure(name, "total_share"), 0.5, 0.15);
        assert_eq!(report.row(name)["module"], format!("{name}.so"));
    }
    Ok(())
}

fn a_binary_that_deletes_itself_keeps_its_names(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    rig.build("deep.c", "");
    rig.record("sh -c 'cp split app; exec 3<app; rm app; cp deep app; ./app 0.2 plain 3; exec /proc/self/fd/3 0.4'");
    let report = rig.report("");
    assert!(
        report.figure("leaf50", "self_share") > 0.15 && report.figure("bottom", "self_share") > 0.15,
        "{:#}",
        report.0
    );
    Ok(())
}

fn a_container_is_read_through_its_own_root(rig: &mut Rig) -> Outcome {
    let contain = "unshare --user --map-root-user --mount --pid --fork";
    skip_unless(rig.sh(&format!("{contain} true")).status == 0, "user namespaces are not allowed")?;
    skip_unless(rig.can("attach"), "attaching is not allowed")?;
    rig.build("split.c", "");
    rig.make("mkdir inside; cp /bin/true inside/app");
    let script = "mount -t tmpfs none inside && cp split inside/app && touch started && exec inside/app 60";
    let container = rig.start(&format!("exec {contain} sh -c '{script}'"));
    wait_until("the container runs", || rig.path("started").exists());
    rig.record(&format!("--pid {} --duration 0.5", container.pid()));
    assert!(rig.report("--process app").figure("main", "total_share") > 0.8);
    Ok(())
}

fn a_function_that_the_linker_dropped_lends_no_lines(rig: &mut Rig) -> Outcome {
    rig.make("(echo 'volatile int g; void dropped(void) {'; seq 2000 | sed 's/.*/g += &;/'; echo '} void kept(void) {}') >dropped.c");
    rig.make("echo 'void kept(void); int main(void) { kept(); for (volatile int i = 0; i < 1 << 27; i++); }' >hot.c");
    rig.make("cc -c -g -ffunction-sections dropped.c && cc -pie -fPIE -Wl,--gc-sections hot.c dropped.o -o hot");
    rig.record("./hot");
    let report = rig.report("");
    assert!(report.row("main")["file"].is_null() && report.figure("main", "self_share") > 0.5, "{:#}", report.0);
    Ok(())
}

fn a_path_that_is_not_utf8_costs_no_names(rig: &mut Rig) -> Outcome {
    rig.build("frames.c", "-fno-builtin");
    rig.make(r#"d=$(printf 'caf\351'); mkdir $d; mv frames $d"#);
    rig.record("./caf*/frames");
    assert!(rig.report("").summary("complete_stack_share") > 0.98);
    Ok(())
}
