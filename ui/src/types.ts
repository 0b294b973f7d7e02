// Made from whyslow-analyze by `UPDATE=1 cargo test -p whyslow-analyze`.

export type Run = { summary: Summary, warnings: Array<string>, from_ns: number, to_ns: number, bucket_ns: number,
/**
 * Cells and lanes name threads by their positions here.
 */
threads: Array<Thread>, weights: Array<Weighting>, };

export type Thread = { tid: number, name: string, process: string, };

export type Weighting = { weight: Weight, unit: string, parts: Array<Part>, };

export type Label = {
/**
 * Its name without parameters.
 */
short: string, code: Code,
/**
 * Whether it only stands above stacks that did not end well.
 */
is_marker: boolean,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type Lanes = { from_ns: number, bucket_ns: number, buckets: number, states: Array<string>, threads: Array<Lane>, busy_cores: Array<number>, queued_threads: Array<number>, live_bytes: Array<number>, marks: Array<Marks>, };

export type Changes = { weight: Weight, frames: Array<ChangedFrame>,
/**
 * The significant ones.
 */
functions: Array<DiffRow>, };

export type ChangedFrame = { function: string, short: string, depth: number,
/**
 * From 0 to 1.
 */
x: number, width: number,
/**
 * Before and after.
 */
own: [number, number], total: [number, number],
/**
 * 1 or -1 if the function's self cost grew or shrank beyond noise, and did so on this path.
 */
trend: number, };

export type DiffRow = {
/**
 * `before`, if the unit is time.
 */
before_ns: number | null,
/**
 * `after`, likewise.
 */
after_ns: number | null,
/**
 * `change_low`, likewise.
 */
change_low_ns: number | null,
/**
 * `change_high`, likewise.
 */
change_high_ns: number | null,
/**
 * Whether the interval excludes 0.
 */
significant: boolean,
/**
 * Its amount before.
 */
before: number,
/**
 * Its amount after.
 */
after: number,
/**
 * The lower end of the change's interval.
 */
change_low: number,
/**
 * The upper end.
 */
change_high: number,
/**
 * The unit of those four.
 */
unit: string,
/**
 * A line's text.
 */
source: string | null,
/**
 * What tells apart the rows of one place, such as a thread's state. In a tree, the function above.
 */
item: string | null,
/**
 * The number of calls, waits, pauses or the like before, in a view that counts them.
 */
before_count: number | null,
/**
 * That number after.
 */
after_count: number | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type Lane = { thread: number,
/**
 * Base64 of a byte for each state and bucket: its share of the bucket, from 0 to 255.
 */
shares: string, };

export type Mark = { from_ns: number, to_ns: number, tid: number | null, text: string, };

export type Marks = { title: string, marks: Array<Mark>, };

export type Summary = {
/**
 * The time covered.
 */
wall_ns: number,
/**
 * The CPU time, the kernel's included.
 */
cpu_ns: number | null,
/**
 * The number of samples of the shown event; in another tool's profile, of all events.
 */
samples: number,
/**
 * Samples that were dropped, in the whole recording.
 */
lost_samples: number,
/**
 * Of the stacks that were unwound, the share that tables led to the root.
 */
complete_stack_share: number | null,
/**
 * The share that reached the root with a guess.
 */
guessed_stack_share: number | null,
/**
 * The share that lack their outer frames.
 */
cut_stack_share: number | null,
/**
 * The share of the samples that are in the kernel.
 */
kernel_share: number | null,
/**
 * The time that garbage collection stopped processes for, if it did.
 */
gc_pause_ns: number | null,
/**
 * The share of the time covered that it stopped the worst hit of them for.
 */
gc_share: number | null,
/**
 * The target's command line.
 */
command: Array<string>,
/**
 * How the target was chosen.
 */
scope: string,
/**
 * Where the samples came from.
 */
source: string,
/**
 * What stacks are weighted by.
 */
weight: Weight,
/**
 * How allocations were recorded, if they were.
 */
heap: string | null,
/**
 * The event shown.
 */
event: string | null,
/**
 * All the events that were sampled.
 */
events: Array<string>,
/**
 * The sum of the weights shown.
 */
total: number,
/**
 * Its unit.
 */
unit: string,
/**
 * The format, if it is another tool's profile.
 */
imported: string | null,
/**
 * The shown event's samples per second of CPU time.
 */
rate_hz: number | null,
/**
 * The number of processes.
 */
processes: number,
/**
 * The number of threads.
 */
threads: number,
/**
 * How many cores the target could use.
 */
usable_cores: number | null,
/**
 * Whether the time covered is all of a launched target's run.
 */
is_whole_run: boolean,
/**
 * The launched target's status.
 */
exit_status: number | null, };

export type Weight = "cpu" | "wait" | "wall" | "bytes";

export type Part = "samples" | "sleeps" | "queueing" | "allocations";

export type Place = {
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type Code = "own" | "standard" | "other";

export type Certainty = "measured" | "inferred";

export type Reason = "lock" | "condvar" | "sleep" | "io" | "join" | "other";

export type Primitive = "mutex" | "rwlock" | "semaphore" | "once" | "condvar" | "channel" | "barrier" | "future" | "thread" | "runtime";

export type Cause = "divide" | "cache-miss" | "branch-mispredict" | "dependency-chain" | "atomic" | "store-forward" | "microcode";

export type Reach = {
/**
 * How its address changes.
 */
pattern: Pattern,
/**
 * The bytes from one address to the next.
 */
stride_bytes: number | null,
/**
 * An estimate of the memory that it ranges over.
 */
footprint_bytes: number | null,
/**
 * The nearest cache that could hold that: `L1`, `L2`, `L3`, or `RAM` for none.
 */
fits_in: string | null,
/**
 * How fast it sweeps through.
 */
bytes_per_second: number | null,
/**
 * How other threads use the same cache lines.
 */
sharing: Sharing | null,
/**
 * Whether it should often miss the core's own caches.
 */
is_far: boolean,
/**
 * Its loads, where the CPU sampled enough of them. They overrule what is estimated.
 */
loads: Loads | null, };

export type Loads = {
/**
 * How many.
 */
samples: number,
/**
 * The share that the nearest cache had.
 */
l1_share: number,
/**
 * The share that the core's own caches did not have.
 */
far_share: number,
/**
 * The share that came from RAM.
 */
ram_share: number,
/**
 * The share that found the line changed by another core.
 */
contended_share: number,
/**
 * Their mean latency.
 */
latency_cycles: number | null, };

export type Pattern = "fixed" | "strided" | "chased" | "scattered";

export type Sharing = "same-bytes" | "same-line";

export type Diagnosis = {
/**
 * The findings, by impact.
 */
rows: Array<Finding>,
/**
 * If there are none, what that means.
 */
verdict: string | null,
/**
 * Questions that another recording would settle, each with its command.
 */
hints: Array<string>, };

export type Finding = {
/**
 * Its kind.
 */
kind: Kind,
/**
 * The kind in words.
 */
title: string,
/**
 * The line's text.
 */
source: string | null,
/**
 * The most of the run's wall time that a fix could save. For a leak, its share of the heap.
 */
impact: number,
/**
 * Whether the cause was seen, or follows from what was.
 */
basis: Certainty,
/**
 * The figures behind it.
 */
evidence: string,
/**
 * What to try.
 */
advice: string,
/**
 * The view that shows more: one of `report`'s, or `annotate`.
 */
view: string,
/**
 * The function to look at there.
 */
subject: string,
/**
 * The start of its worst stretch, if it comes and goes.
 */
from_ns: number | null,
/**
 * The end of that.
 */
to_ns: number | null,
/**
 * The thread that it was in then.
 */
tid: number | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type Kind = "hotspot" | "distributed-cost" | "memory-latency" | "memory-bandwidth" | "branch-mispredict" | "dependency-chain" | "indirect-dispatch" | "false-sharing" | "lock-contention" | "spin-wait" | "deadlock" | "serial-section" | "load-imbalance" | "oversubscription" | "io-wait" | "sleep-polling" | "syscall-storm" | "page-faults" | "allocation-churn" | "paging" | "leak" | "stall" | "gc-pause" | "frontend-bound" | "short-lives";

export type Annotation = {
/**
 * The function as a whole.
 */
overview: Overview,
/**
 * Its instructions, in order of address.
 */
rows: Array<Instruction>,
/**
 * What the reader should know.
 */
warnings: Array<string>, };

export type Overview = {
/**
 * Its name.
 */
function: string,
/**
 * Its executable or library.
 */
module: string,
/**
 * The samples that it answers for.
 */
function_samples: number,
/**
 * Their share of the profile.
 */
function_share: number,
/**
 * The rows that have a cause, the costliest first.
 */
culprits: Array<number>,
/**
 * Where no single instruction explains the time, a sentence that blames a loop or a block instead.
 */
reservation: string | null,
/**
 * Its basic blocks.
 */
blocks: Array<Block>,
/**
 * Its loops.
 */
loops: Array<Loop>,
/**
 * Its source.
 */
lines: Array<SourceLine>, };

export type Instruction = {
/**
 * Its distance from the function's symbol. A part that the compiler set aside can come before that.
 */
offset: number,
/**
 * Its address in the module.
 */
address: number,
/**
 * Its disassembly.
 */
text: string,
/**
 * Its source file.
 */
file: string | null,
/**
 * Its line.
 */
line: number | null,
/**
 * The line's text.
 */
source: string | null,
/**
 * The functions that it is inlined through, outermost first.
 */
inlined: Array<string>,
/**
 * Its basic block.
 */
block: number,
/**
 * Its innermost loop.
 */
loop: number | null,
/**
 * The row that it jumps to, counted from 0.
 */
jumps_to: number | null,
/**
 * Whether it calls a function, or the kernel.
 */
is_call: boolean,
/**
 * The samples that landed on it.
 */
samples: number,
/**
 * Their share.
 */
raw_share: number,
/**
 * The share that it answers for.
 */
blame_share: number,
/**
 * The share of the whole profile that is in what it calls, or in the kernel on its behalf.
 */
callee_share: number,
/**
 * Why it is slow, if it stands out and the reason is known.
 */
cause: Cause | null,
/**
 * Whether the CPU's counters showed that cause.
 */
basis: Certainty | null,
/**
 * The same in a sentence.
 */
explanation: string | null,
/**
 * How it moves through memory.
 */
memory: Reach | null,
/**
 * For a computed call, where it went.
 */
targets: Array<Target>, };

export type Block = {
/**
 * Its first row.
 */
first_row: number,
/**
 * The row after its last.
 */
end_row: number,
/**
 * The share of the samples that landed in it.
 */
raw_share: number,
/**
 * The share that it answers for.
 */
blame_share: number, };

export type Loop = {
/**
 * The block where it is entered.
 */
header: number,
/**
 * The loop around it.
 */
parent: number | null,
/**
 * The share of the function's samples that landed in it.
 */
raw_share: number,
/**
 * The share that it answers for.
 */
blame_share: number,
/**
 * Its model, if it is hot.
 */
pipeline: Pipeline | null, };

export type Pipeline = {
/**
 * The family of cores whose costs it uses.
 */
core: string,
/**
 * The number of instructions in a lap.
 */
instructions: number,
/**
 * The slowest chain of results from one lap to the next.
 */
chain: Array<Link>,
/**
 * Its cycles for each lap.
 */
latency_cycles: number,
/**
 * The cycles that the busiest part of the core needs for a lap.
 */
throughput_cycles: number,
/**
 * That part.
 */
busiest_unit: string,
/**
 * What sets the pace.
 */
limit: Limit,
/**
 * The same in a sentence.
 */
explanation: string,
/**
 * How long a lap really takes, where sampled addresses show that.
 */
measured_lap_ns: number | null, };

export type Link = {
/**
 * The instruction's row.
 */
row: number,
/**
 * The cycles that it adds.
 */
cycles: number, };

export type Limit = "latency" | "throughput" | "both" | "memory" | "branches" | "calls" | "unknown";

export type Target = {
/**
 * Its name.
 */
function: string,
/**
 * Its share of the time under the call.
 */
share: number, };

export type SourceLine = {
/**
 * Its file.
 */
file: string,
/**
 * Its number.
 */
line: number,
/**
 * Its text, if that was saved.
 */
text: string | null,
/**
 * The share of the function's samples that landed on its instructions.
 */
raw_share: number,
/**
 * The share that they answer for.
 */
blame_share: number, };

export type BlockRow = {
/**
 * The address of its first instruction, in hexadecimal.
 */
from: string,
/**
 * That of its last.
 */
to: string,
/**
 * How often it was seen.
 */
count: number,
/**
 * The sum of those runs, where the CPU times them alone.
 */
cycles: number | null,
/**
 * The quickest run.
 */
min_cycles: number | null,
/**
 * The middle one.
 */
median_cycles: number | null,
/**
 * The slowest.
 */
max_cycles: number | null,
/**
 * How many runs those four figures are of. The last three are missing where they would be over 65,535.
 */
timed_runs: number,
/**
 * Its first run in a trace, if that was timed alone.
 */
first_cycles: number | null,
/**
 * Otherwise the time that covers that run and others, if there is one.
 */
first_shared_cycles: number | null,
/**
 * The number of blocks in that time.
 */
first_shared_blocks: number | null,
/**
 * The sum of the times that end with it, and cover blocks before it too.
 */
shared_cycles: number | null,
/**
 * The mean number of blocks in one of those.
 */
shared_blocks: number | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type BranchRow = {
/**
 * Its address in the process, in hexadecimal.
 */
from: string,
/**
 * That of its target.
 */
to: string,
/**
 * The function that it led to.
 */
to_function: string,
/**
 * The line there.
 */
to_line: number | null,
/**
 * How often it was seen taken.
 */
count: number,
/**
 * How many of those were mispredicted. A processor trace does not tell.
 */
mispredicted: number | null,
/**
 * The second over the first.
 */
mispredict_rate: number | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type CallsRow = {
/**
 * How often it was called. Unknown if it was skipped.
 */
calls: number | null,
/**
 * How many of those have no time, mostly because they did not return.
 */
untimed_calls: number | null,
/**
 * Their time. Recursion counts once.
 */
total_ns: number | null,
/**
 * That, less the traced calls inside them.
 */
self_ns: number | null,
/**
 * The same two, in `unit`.
 */
total: number | null,
/**
 * See `total`.
 */
self: number | null,
/**
 * Always time.
 */
unit: string,
/**
 * The median, to within 6%.
 */
p50_ns: number | null,
/**
 * What 99 of 100 calls stay within, to within 6%.
 */
p99_ns: number | null,
/**
 * The longest.
 */
max_ns: number | null,
/**
 * Whether its usual call is too short, beside the probes, for its times to mean anything.
 */
too_short: boolean,
/**
 * Calls by duration: each key is a power of two, and counts the nanoseconds above half of it.
 */
histogram: { [key in number]: number },
/**
 * Its slowest calls. Of several that are about equally slow in one thread and window, there is only one.
 */
slowest: Array<SlowCall>,
/**
 * Why it was not traced, if it was not.
 */
skipped: string | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type SlowCall = {
/**
 * The thread.
 */
tid: number,
/**
 * When it began.
 */
start_ns: number,
/**
 * When it returned.
 */
end_ns: number,
/**
 * How long it took, without the probes.
 */
duration_ns: number,
/**
 * The time on a CPU.
 */
running_ns: number,
/**
 * The time waiting for one.
 */
runnable_ns: number,
/**
 * The time asleep.
 */
blocked_ns: number,
/**
 * Why, if that was longer than it ran.
 */
reason: Reason | null,
/**
 * The function that most of its samples and waits were in, if it had any.
 */
mostly_in: string | null, };

export type Deadlock = {
/**
 * Rows of one deadlock share this number, from 1. In a cycle, each waits for the next.
 */
deadlock: number,
/**
 * `measured` for a cycle of known owners.
 */
basis: Certainty,
/**
 * The thread's process.
 */
pid: number,
/**
 * The thread.
 */
tid: number,
/**
 * Its name.
 */
thread: string,
/**
 * The lock that it waits for. None if it waits for a thread to end.
 */
lock: string | null,
/**
 * The lock's kind.
 */
primitive: Primitive | null,
/**
 * The thread that holds the lock, or that it joins.
 */
holder_tid: number | null,
/**
 * Since when.
 */
start_ns: number,
/**
 * For how long.
 */
wait_ns: number,
/**
 * Its stack, innermost first.
 */
stack: Array<Place>,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type Pause = {
/**
 * Its process.
 */
pid: number,
/**
 * When it began.
 */
start_ns: number,
/**
 * How long the program stood still.
 */
pause_ns: number,
/**
 * How many pauses this is. It is more than 1 where they came too fast to be told apart.
 */
count: number,
/**
 * What was collected, in the runtime's words.
 */
generation: string,
/**
 * Why, likewise.
 */
cause: string | null,
/**
 * The heap before.
 */
before_bytes: number | null,
/**
 * The heap after.
 */
after_bytes: number | null,
/**
 * What moved to an older generation.
 */
promoted_bytes: number | null, };

export type HeapRow = {
/**
 * The type that debug information gives, `mmap`, or a size class.
 */
type: string,
/**
 * The number of allocations.
 */
calls: number,
/**
 * Their bytes. A `realloc` counts as its whole new size.
 */
bytes: number,
/**
 * What it held when its process's heap was largest. Unknown if the recording was cut short.
 */
peak_bytes: number | null,
/**
 * What was still live when the process or the recording ended. Unknown likewise.
 */
leaked_bytes: number | null,
/**
 * In how many blocks.
 */
leaked_blocks: number | null,
/**
 * The bytes of managed objects that lived through a garbage collection. Unknown where that was not followed.
 */
survived_bytes: number | null,
/**
 * The blocks that were freed within 100 µs.
 */
short_lived: number,
/**
 * The calls that resized a block.
 */
reallocs: number,
/**
 * Their bytes.
 */
realloc_bytes: number,
/**
 * Calls by size: each key is a power of two, and counts the sizes above half of it.
 */
sizes: { [key in number]: number },
/**
 * Freed blocks by lifetime: under 1 µs, under 10 µs, and so on to 1 s or more.
 */
lifetimes: [number, number, number, number, number, number, number, number],
/**
 * The position of the median among those.
 */
median_lifetime: number | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type Lock = {
/**
 * The global variable that it is or is in, or else its address, with its type if it is a managed object.
 */
lock: string,
/**
 * Its kind.
 */
primitive: Primitive | null,
/**
 * Its process.
 */
pid: number,
/**
 * How long, over all threads.
 */
wait_ns: number,
/**
 * How many times.
 */
count: number,
/**
 * The part of `wait_ns` that is estimated.
 */
estimated_ns: number,
/**
 * How many threads waited.
 */
threads: number,
/**
 * The function that the holder was in meanwhile.
 */
holder: string | null,
/**
 * Its file.
 */
holder_file: string | null,
/**
 * Its line.
 */
holder_line: number | null,
/**
 * Whether the lock named its holder, or the holder is inferred.
 */
holder_basis: Certainty | null,
/**
 * Why the holder was blocked itself, if it was for most of the time.
 */
holder_reason: Reason | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type LineRow = {
/**
 * Its text.
 */
source: string | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null,
/**
 * The number of samples behind the self figures.
 */
samples: number,
/**
 * Self, if the weight is time.
 */
self_ns: number | null,
/**
 * Total, if the weight is time.
 */
total_ns: number | null,
/**
 * Self, as a share of all that the filters kept.
 */
self_share: number,
/**
 * Total, as a share of all that the filters kept.
 */
total_share: number,
/**
 * Self, in `unit`.
 */
self: number,
/**
 * Total, in `unit`.
 */
total: number,
/**
 * The weight's unit.
 */
unit: string,
/**
 * The part of `self_share` that is here by inference.
 */
inferred_self_share: number,
/**
 * The part of `total_share` that is here by inference.
 */
inferred_total_share: number, };

export type ModuleRow = {
/**
 * Its name. Time that is in no module has none.
 */
module: string | null,
/**
 * Its path.
 */
path: string | null,
/**
 * The number of samples behind the self figures.
 */
samples: number,
/**
 * Self, if the weight is time.
 */
self_ns: number | null,
/**
 * Total, if the weight is time.
 */
total_ns: number | null,
/**
 * Self, as a share of all that the filters kept.
 */
self_share: number,
/**
 * Total, as a share of all that the filters kept.
 */
total_share: number,
/**
 * Self, in `unit`.
 */
self: number,
/**
 * Total, in `unit`.
 */
total: number,
/**
 * The weight's unit.
 */
unit: string,
/**
 * The part of `self_share` that is here by inference.
 */
inferred_self_share: number,
/**
 * The part of `total_share` that is here by inference.
 */
inferred_total_share: number, };

export type OwnRow = {
/**
 * The foreign function, called from this line, that takes more than half of self, if one does.
 */
mostly_in: string | null,
/**
 * Whose code it is. A stack with none of the user's is charged to its innermost named function.
 */
code: Code,
/**
 * The line's text.
 */
source: string | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null,
/**
 * The number of samples behind the self figures.
 */
samples: number,
/**
 * Self, if the weight is time.
 */
self_ns: number | null,
/**
 * Total, if the weight is time.
 */
total_ns: number | null,
/**
 * Self, as a share of all that the filters kept.
 */
self_share: number,
/**
 * Total, as a share of all that the filters kept.
 */
total_share: number,
/**
 * Self, in `unit`.
 */
self: number,
/**
 * Total, in `unit`.
 */
total: number,
/**
 * The weight's unit.
 */
unit: string,
/**
 * The part of `self_share` that is here by inference.
 */
inferred_self_share: number,
/**
 * The part of `total_share` that is here by inference.
 */
inferred_total_share: number, };

export type MemoryRow = {
/**
 * `L1`, `fill-buffer`, `L2`, `L3`, `other-cache`, `RAM`, `remote-RAM` or `unknown`.
 */
level: string,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null,
/**
 * How many were sampled.
 */
samples: number,
/**
 * How many of those are stores.
 */
stores: number,
/**
 * How many found that another core had changed the line.
 */
contended: number,
/**
 * The mean latency of those that have one.
 */
latency_cycles: number | null,
/**
 * The sum of those latencies.
 */
total_cycles: number, };

export type CacheLine = {
/**
 * Its first address, in hexadecimal.
 */
address: string,
/**
 * The process.
 */
pid: number,
/**
 * How many threads touched it.
 */
threads: number,
/**
 * At how many different addresses.
 */
offsets: number,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null,
/**
 * How many were sampled.
 */
samples: number,
/**
 * How many of those are stores.
 */
stores: number,
/**
 * How many found that another core had changed the line.
 */
contended: number,
/**
 * The mean latency of those that have one.
 */
latency_cycles: number | null,
/**
 * The sum of those latencies.
 */
total_cycles: number, };

export type UarchRow = {
/**
 * The function.
 */
function: string,
/**
 * Its executable or library.
 */
module: string | null,
/**
 * Core cycles.
 */
cycles: number | null,
/**
 * Instructions retired.
 */
instructions: number | null,
/**
 * Instructions per cycle.
 */
ipc: number | null,
/**
 * The share of its branches that were mispredicted.
 */
branch_miss_rate: number | null,
/**
 * The share of its references to the last cache that missed.
 */
cache_miss_rate: number | null,
/**
 * The pipeline's slots while it ran.
 */
slots: number | null,
/**
 * The share of those in which no instruction had arrived.
 */
frontend_bound: number | null,
/**
 * The share whose work was thrown away.
 */
bad_speculation: number | null,
/**
 * The share that waited for data or for a free unit.
 */
backend_bound: number | null,
/**
 * The share that was of use.
 */
retiring: number | null, };

export type Stall = {
/**
 * The thread.
 */
tid: number,
/**
 * Its name.
 */
thread: string,
/**
 * When it left its wait.
 */
start_ns: number,
/**
 * How long it stayed away.
 */
duration_ns: number,
/**
 * What it was doing for the largest part of the time.
 */
cause: StallCause,
/**
 * Why, if it was blocked.
 */
reason: Reason | null,
/**
 * When the longest pause for garbage collection in it began, if that is the cause.
 */
pause_start_ns: number | null,
/**
 * What that pause collected.
 */
generation: string | null,
/**
 * How long it usually stays away: the median.
 */
usual_ns: number,
/**
 * The function that it usually waits in, or the name of its frames.
 */
loop_function: string | null,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };

export type StallCause = "computing" | "blocked" | "queued" | "gc";

export type ThreadRow = {
/**
 * Its process's number.
 */
pid: number,
/**
 * Its number.
 */
tid: number,
/**
 * Its name.
 */
name: string,
/**
 * If it is a managed runtime's own, what it is for: `gc`, `compiler` or `service`.
 */
runtime: string | null,
/**
 * The time on a CPU.
 */
running_ns: number,
/**
 * The time waiting for a CPU.
 */
runnable_ns: number,
/**
 * The time asleep.
 */
blocked_ns: number,
/**
 * How long it lived, within the recording and the filters.
 */
wall_ns: number,
/**
 * How often it left its CPU.
 */
switches: number,
/**
 * How often that was to sleep.
 */
voluntary_switches: number,
/**
 * How often it was preempted.
 */
forced_switches: number,
/**
 * The commonest reason for its blocked time.
 */
reason: Reason | null, };

export type Wait = {
/**
 * Why it waited.
 */
reason: Reason,
/**
 * How long, over all threads.
 */
wait_ns: number,
/**
 * How many times.
 */
count: number,
/**
 * The part of `wait_ns` that was too short to catch, and is here because it resembles waits that were caught.
 */
estimated_ns: number,
/**
 * How many threads waited here.
 */
threads: number,
/**
 * The system call that most of the time was in.
 */
call: string | null,
/**
 * The means of synchronisation that most of the time was on.
 */
primitive: Primitive | null,
/**
 * The file, pipe, socket or lock that most of the time was on.
 */
object: string | null,
/**
 * How many different ones there were.
 */
objects: number,
/**
 * The demangled name.
 */
function: string,
/**
 * The executable or library.
 */
module: string | null,
/**
 * The source file.
 */
file: string | null,
/**
 * The line in it.
 */
line: number | null, };
