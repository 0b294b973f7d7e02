//! Kinds of work that libraries do, known by their functions' names.

use std::sync::LazyLock;

use regex::RegexSet;
use whyslow_profile::{StackId, Table};

use crate::Analysis;

/// Where a stack is in several, the earlier counts: formatting that allocates is allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    Allocating,
    Freeing,
    /// Giving up the core, or trying again, in the hope that another thread gets on.
    Spinning,
    Throwing,
    Locking,
    Formatting,
    Hashing,
    Copying,
    Dispatch,
}

const PATTERNS: [(Work, &str); 9] = [
    (
        Work::Allocating,
        r"^(_*(GI_)?_*(libc_|int_|je_|rjem_|mi_|tc_)?(malloc|calloc|realloc|memalign|posix_memalign|aligned_alloc|mallocx|sysmalloc|zalloc)$|operator new|(__rustc::)?__(rust|rdl)_(alloc|realloc)|alloc::raw_vec::.*(grow|allocate_in)|alloc::alloc::(alloc|realloc|exchange_malloc)|MemAllocator::|\[VM stub (fast_)?(new_|multianewarray)|java\.lang\.Runtime\.gc$|runtime\.(mallocgc|gcAssistAlloc|gcBgMarkWorker|bgsweep)|v8::internal::Heap::CollectGarbage|\[garbage collection\])",
    ),
    (
        Work::Freeing,
        r"^(_*(GI_)?_*(libc_|int_|je_|rjem_|mi_|tc_)?(c?free|s?dallocx)(_chunk|_merge_chunk)?$|malloc_consolidate|operator delete|(__rustc::)?__(rust|rdl)_dealloc|alloc::alloc::dealloc)",
    ),
    (
        Work::Spinning,
        r"^_*(GI_)?_*(sched_yield|pthread_yield|pthread_spin_lock|thrd_yield)$|::yield_now$|^std::this_thread::yield",
    ),
    (
        Work::Throwing,
        r"^(__cxa_(re)?throw|_Unwind_(RaiseException|Resume)|java\.lang\.Throwable\.|System\.Runtime\.EH\.)|^\[VM stub .*([Ee]xception|rethrow)",
    ),
    (
        Work::Locking,
        r"^_*(GI_)?_*(pthread_(mutex|rwlock)_|lll_lock|sem_(wait|post))|(Mutex|RwLock)(<\w+>)?::(lock|unlock|read|write|wake)|mutex::(lock|unlock)|^(GOMP|__kmpc)_(end_)?(critical|atomic)|^omp_(un)?set_(nest_)?lock",
    ),
    (
        Work::Formatting,
        r"^_*(GI_)?_*v?(sn|s|f|as|d)?printf|^(core|alloc)::fmt::|as core::fmt::|as alloc::string::(Spec)?ToString|std::(__cxx11::|__1::)?(num_put|basic_o?stringstream|to_string|v?format|basic_ostream|ostream::|ios_base|locale|basic_ios)|^fmt::v\d+::|^java\.(util\.Formatter|text\.\w+Format)\b",
    ),
    (
        Work::Hashing,
        r"^core::hash::|as core::hash::|^std::(hash::|_Hash_bytes|hash<)|^hashbrown::|^java\.util\.(concurrent\.)?\w*HashMap\.|std::(_Hashtable|__detail::_Map_base|__1::__hash_table)<",
    ),
    (Work::Copying, r"^_*(mem(cpy|move|pcpy)|strcpy|stpcpy|strdup)|as core::clone::Clone>::clone$"),
    (Work::Dispatch, r"@plt$|^__tls_get_addr|^__dynamic_cast|^_dl_runtime_resolve"),
];

static SIGNS: LazyLock<RegexSet> =
    LazyLock::new(|| RegexSet::new(PATTERNS.map(|it| it.1)).expect("the patterns are valid"));

impl Work {
    /// For each stack, the work that is going on below its innermost line of the user's own.
    pub(super) fn of_stacks(analysis: &Analysis<'_>) -> Table<StackId, Option<Self>> {
        let (names, stacks) = (&analysis.names, &analysis.profile.stacks);
        let kinds = names.functions.map(|name| SIGNS.matches(&name.function).iter().next().map(|nth| PATTERNS[nth].0));
        let mut work: Table<StackId, Option<Self>> = Table::filled(stacks.count(), None);
        for (stack, caller, frame) in stacks.iter() {
            let step = |outer: Option<Self>, &site| {
                let kind = kinds[names.sites[site].name];
                // An allocator that is linked in looks like the user's own code.
                let goes_on = !analysis.ownership().is_own(site) || outer.is_some_and(Self::is_allocator);
                outer.filter(|_| goes_on).into_iter().chain(kind).min()
            };
            work[stack] = names.of(frame).iter().fold(work[caller], step);
        }
        super::openmp::at_locks(analysis).into_iter().for_each(|stack| work[stack] = Some(Self::Locking));
        work
    }

    pub(super) fn is_allocator(self) -> bool {
        matches!(self, Self::Allocating | Self::Freeing)
    }

    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Allocating | Self::Freeing => "allocation",
            Self::Spinning => "spinning",
            Self::Throwing => "throwing exceptions",
            Self::Locking => "taking locks",
            Self::Formatting => "formatting text",
            Self::Hashing => "hashing and hash tables",
            Self::Copying => "copying",
            Self::Dispatch => "dynamic linking and casts",
        }
    }

    /// What to do about it in general, and in C, C++ and Rust.
    pub(super) fn advice(self) -> (&'static str, [&'static str; 3]) {
        match self {
            Self::Allocating | Self::Freeing => (
                "reuse the memory, or allocate once for many items",
                [
                    "keep a buffer between calls, or take items from an arena",
                    "keep a container and clear() it, reserve() its size, and prefer std::vector and std::string_view to nodes and copies",
                    "keep a Vec or String and clear() it, use with_capacity, and borrow instead of cloning or collecting",
                ],
            ),
            Self::Spinning => (
                "block until there is something to do",
                [
                    "pthread_cond_wait or a semaphore",
                    "std::condition_variable, or std::atomic::wait",
                    "a Condvar, a channel's recv, or thread::park",
                ],
            ),
            Self::Throwing => (
                "return a value for what happens often, and keep exceptions for what is rare",
                ["an error code", "std::optional or std::expected", "a Result"],
            ),
            Self::Locking => (
                "take the lock once for a batch of work",
                ["or keep the data per thread", "or keep the data thread_local", "or keep the data per thread"],
            ),
            Self::Formatting => (
                "format only what is really output, and only once",
                [
                    "test the log level before calling snprintf",
                    "test the log level first, and prefer std::to_chars to streams",
                    "pass format_args! on instead of calling format!, or test the log level first",
                ],
            ),
            Self::Hashing => (
                "look each key up once, or use a cheaper table",
                [
                    "index by a small integer where you can",
                    "an open-addressing map, or a vector indexed by a small integer",
                    "the entry API, and a faster hasher than SipHash where keys are trusted",
                ],
            ),
            Self::Copying => (
                "pass the data on instead of copying it",
                ["a pointer and a length", "a reference, a view or std::move", "a borrow, a move, or an Rc"],
            ),
            Self::Dispatch => (
                "make the calls direct",
                [
                    "link statically, or build with -fno-plt and -flto",
                    "link statically with -flto, and replace dynamic_cast with a tag",
                    "link statically with LTO",
                ],
            ),
        }
    }
}
