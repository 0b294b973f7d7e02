//! Tells a runtime by the file that a process has mapped. Each file is looked into once, however many processes run it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::Image;
use whyslow_perf::{FileKey, Mapping};

use crate::remote;

/// A build can run a new program every few milliseconds.
const MOST_FILES: usize = 4096;

/// A runtime's file, and what was learnt from it.
pub(crate) struct Program<T> {
    pub(crate) image: Arc<Image>,
    pub(crate) facts: T,
}

impl<T> Program<T> {
    pub(crate) fn path(&self) -> Vec<u8> {
        self.image.module().path.clone()
    }

    /// Whether a frame's file is this one.
    pub(crate) fn is(&self, other: &Image) -> bool {
        other.module().size == self.image.module().size && other.is(self.image.module())
    }
}

/// None for a file that is not the runtime's, and an error for a version that cannot be read.
pub(crate) type Verdict<T> = Option<Result<T, String>>;

/// A path, and which file was there.
type File = (Vec<u8>, FileKey);

pub(crate) struct Programs<T> {
    /// How the name starts of the runtime as a library, if it can be one.
    library: Option<&'static str>,
    study: fn(&Arc<Image>) -> Verdict<T>,
    known: FxHashMap<File, Verdict<Arc<Program<T>>>>,
}

impl<T> Programs<T> {
    pub(crate) fn new(library: Option<&'static str>, study: fn(&Arc<Image>) -> Verdict<T>) -> Self {
        Self { library, study, known: FxHashMap::default() }
    }

    /// The program that a mapping is of, and what to add to its addresses to get the process's.
    pub(crate) fn find(&mut self, pid: u32, mapping: &Mapping) -> Verdict<(Arc<Program<T>>, u64)> {
        let name = String::from_utf8_lossy(mapping.path.rsplit(|&byte| byte == b'/').next()?);
        let is_other_library =
            name.split('.').skip(1).any(|it| it == "so") && !self.library.is_some_and(|it| name.starts_with(it));
        if is_other_library || !mapping.path.starts_with(b"/") || mapping.key == FileKey::Inode(0) {
            return None;
        }
        let key = (mapping.path.clone(), mapping.key.clone());
        if !self.known.contains_key(&key) {
            let Some(image) = remote::mapped_image(pid, mapping).map(Arc::new) else {
                let is_replaced = mapping.file() != mapping.path && self.library.is_some_and(|it| name.starts_with(it));
                return is_replaced.then(|| Err("its library has been replaced since it started. Restart it".into()));
            };
            let verdict = (self.study)(&image).map(|facts| Ok(Arc::new(Program { image, facts: facts? })));
            if self.known.len() == MOST_FILES {
                self.known.clear();
            }
            self.known.insert(key.clone(), verdict);
        }
        match self.known[&key].clone()? {
            Ok(program) => program.image.bias(&mapping.addresses, mapping.file_offset).map(|bias| Ok((program, bias))),
            Err(why) => Some(Err(why)),
        }
    }
}
