//! Finds a class's source file. A class records only the file's name, so it is looked for where build tools keep it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use super::names;
use crate::remote;

const ROOTS: [&str; 6] = ["", "src", "src/main/java", "src/main/kotlin", "src/main/scala", "src/test/java"];
/// From `target/classes` or `build/classes/java/main` up to the project.
const MOST_LEVELS: usize = 5;
/// The rest of a long class path is dependencies.
const MOST_ENTRIES: usize = 8;

#[derive(Default)]
pub(super) struct Sources {
    roots: Vec<PathBuf>,
    class_path: Vec<PathBuf>,
    /// Whether the VM compiled the source itself, as `java Main.java` does, and when it started.
    launched: Option<SystemTime>,
    known: FxHashMap<String, String>,
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?.modified().ok()
}

impl Sources {
    /// `command` is the main class and its arguments.
    pub(super) fn new(pid: u32, class_path: &str, command: &str) -> Self {
        let Ok(directory) = fs::read_link(format!("/proc/{pid}/cwd")) else { return Self::default() };
        let class_path: Vec<PathBuf> =
            class_path.split(':').take(MOST_ENTRIES).map(|entry| directory.join(entry)).collect();
        let script = command.split(' ').find(|word| word.ends_with(".java")).filter(|_| command.contains("launcher"));
        let script = script.map(|script| directory.join(script));
        let above = class_path.iter().chain(&script).flat_map(|entry| entry.ancestors().take(MOST_LEVELS));
        let roots = [&*directory].into_iter().chain(above).flat_map(|project| ROOTS.map(|root| project.join(root)));
        let roots: indexmap::IndexSet<PathBuf> =
            roots.filter_map(|root| root.canonicalize().ok()).filter(|it| it.is_dir()).collect();
        let launched = script.and(remote::started(pid));
        Self { roots: Vec::from_iter(roots), class_path, launched, known: FxHashMap::default() }
    }

    fn built(&self, class: &str) -> Option<SystemTime> {
        let loose = self.class_path.iter().find_map(|entry| modified(&entry.join(format!("{class}.class"))));
        loose.or(self.launched).or_else(|| self.class_path.iter().filter_map(|jar| modified(jar)).max())
    }

    /// The absolute path, if a file is there that has not changed since the build. Otherwise the path below a source root.
    pub(super) fn path(&mut self, class: &str, file: &str) -> String {
        let relative = class.rsplit_once('/').map_or(file.to_owned(), |(package, _)| format!("{package}/{file}"));
        if names::is_standard(class) || file.contains('/') {
            return relative;
        }
        if !self.known.contains_key(&relative) {
            let mut found =
                self.roots.iter().map(|root| root.join(&relative)).filter_map(|path| Some((modified(&path)?, path)));
            let fresh = found.next().filter(|(edited, _)| Some(*edited) <= self.built(class));
            let path = fresh.and_then(|(_, path)| path.into_os_string().into_string().ok());
            self.known.insert(relative.clone(), path.unwrap_or_else(|| relative.clone()));
        }
        self.known[&relative].clone()
    }
}
