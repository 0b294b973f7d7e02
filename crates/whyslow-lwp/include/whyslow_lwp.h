/* Lets a program profile itself. Made from src/c.rs by `UPDATE=1 cargo test -p whyslow-lwp`. */

#ifndef WHYSLOW_LWP_H
#define WHYSLOW_LWP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Something that the kernel can sample in a thread's own code.
typedef enum lwp_source {
  // Nanoseconds on a CPU. The kernel's least interval is 10,000.
  LWP_SOURCE_TIMER,
  // Page faults.
  LWP_SOURCE_PAGE_FAULTS,
  // Each time that the thread leaves a CPU or gets one, whatever the interval.
  LWP_SOURCE_CONTEXT_SWITCHES,
  // Retired instructions. This and the rest need hardware counters.
  LWP_SOURCE_INSTRUCTIONS,
  // Core cycles.
  LWP_SOURCE_CYCLES,
  // Retired branches.
  LWP_SOURCE_BRANCHES,
  // Mispredicted branches.
  LWP_SOURCE_BRANCH_MISSES,
  // Loads that miss a cache. With AMD's IBS the interval is in cycles.
  LWP_SOURCE_CACHE_MISSES,
} lwp_source;

// What a record is of.
enum lwp_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint8_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // An inserted event.
  LWP_KIND_INSERTED,
  // A sampled value.
  LWP_KIND_VALUE,
  // The end of a span. Its value is its length in nanoseconds.
  LWP_KIND_SPAN,
  // A frame mark.
  LWP_KIND_FRAME,
  // A tick of the timer.
  LWP_KIND_TIMER,
  // A page fault. Its value is the data's address.
  LWP_KIND_PAGE_FAULT,
  // The thread went to sleep.
  LWP_KIND_BLOCKED,
  // It lost its CPU, and could have run on.
  LWP_KIND_PREEMPTED,
  // It got a CPU.
  LWP_KIND_RESUMED,
  // A sample of retired instructions.
  LWP_KIND_INSTRUCTIONS,
  // One of cycles.
  LWP_KIND_CYCLES,
  // One of retired branches.
  LWP_KIND_BRANCH,
  // One of mispredicted branches.
  LWP_KIND_BRANCH_MISS,
  // A load that missed a cache. Its value is the data's address, or 0 where the CPU does not say.
  LWP_KIND_CACHE_MISS,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum lwp_kind lwp_kind;
#else
typedef uint8_t lwp_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Counts a source in the thread that opened it, from then on.
//
// ```
// use whyslow_lwp::{Counter, Source};
//
// if let Ok(faults) = Counter::open(Source::PageFaults) {
//     let before = faults.read()?;
//     std::hint::black_box(vec![1u8; 64 << 20]);
//     assert!(faults.read()? > before);
// }
// # Ok::<(), std::io::Error>(())
// ```
typedef struct lwp_counter lwp_counter;

// The reading end of a thread's ring. Any thread may have it, and it outlives the one that it profiles.
//
// Dropping it stops the sources.
//
// ```
// use std::time::Duration;
// use whyslow_lwp::{self as lwp, Config};
//
// let mut reader = Config::new().wake_at(64).enable()?;
// let sum = std::thread::spawn(move || {
//     let mut sum = 0;
//     loop {
//         reader.wait(Duration::from_secs(1));
//         let is_last = reader.is_closed();
//         reader.drain(|record| sum += record.value());
//         if is_last {
//             break sum;
//         }
//     }
// });
// (1..=1000).for_each(|nth| lwp::insert(0, nth));
// lwp::disable();
// assert_eq!(sum.join().unwrap(), 500_500);
// # Ok::<(), std::io::Error>(())
// ```
typedef struct lwp_reader lwp_reader;

// The last records that were added.
typedef struct lwp_recent lwp_recent;

// What a thread wants in its ring. A field that is 0 asks for the default.
typedef struct lwp_settings {
  // Room for this many of the program's events, and as many from each source.
  size_t capacity;
  // The interval for each `lwp_source`, or 0 for none.
  uint64_t intervals[16];
  // One of this many calls of `lwp_value` is kept.
  uint64_t values;
  // `lwp_wait` returns once this many records are waiting.
  size_t wake_at;
  // The sources' samples are kept from this instruction on,
  uint64_t first_address;
  // and before this one.
  uint64_t end_address;
  // Cache misses are kept from this many cycles on.
  uint16_t least_latency;
  // Whether the intervals vary.
  bool randomised;
} lwp_settings;

// One event, in 32 bytes.
typedef struct lwp_record {
  // Nanoseconds on `CLOCK_MONOTONIC`.
  uint64_t time;
  // The instruction's address, or for a span or a frame that of its name.
  uint64_t address;
  // What its kind says, or the program's own value.
  uint64_t value;
  // The program's own number, or the length of the name.
  uint32_t id;
  // A load's latency in cycles, or 0.
  uint16_t latency;
  // What it is of.
  lwp_kind kind;
} lwp_record;

// A span that has begun. Its fields are the library's.
typedef struct lwp_span {
  const char *name;
  size_t length;
  uint64_t start;
  uint32_t depth;
} lwp_span;

// A range of code, and its samples.
typedef struct lwp_hot {
  uint64_t start;
  uint64_t end;
  uint64_t count;
  double share;
  // What it was registered as, cut to fit, or empty.
  char name[64];
} lwp_hot;

// A value, and how often it was seen.
typedef struct lwp_common {
  // The value.
  uint64_t value;
  // The records that have it.
  uint64_t count;
  // Their share of those of their id.
  double share;
} lwp_common;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last call failed. The text lasts until its next failure.
const char *lwp_error(void);

// Whether the calling thread can sample a source here.
bool lwp_is_available(enum lwp_source source);

// Starts profiling the calling thread, in place of what it had enabled. Gives NULL on failure.
struct lwp_reader *lwp_enable(const struct lwp_settings *settings);

// Stops profiling the calling thread, as its end does. What is in the ring can still be drained.
void lwp_disable(void);

// Moves up to `room` records to `out`, oldest first, and says how many. It makes no system call and no allocation.
// Any thread may use a reader, but only one at a time.
size_t lwp_drain(struct lwp_reader *reader, struct lwp_record *out, size_t room);

// How many events have found no room.
uint64_t lwp_missed(const struct lwp_reader *reader);

// Whether nothing more will come.
bool lwp_is_closed(const struct lwp_reader *reader);

// Sleeps until `wake_at` records are waiting or the ring is closed, and says whether either is so.
bool lwp_wait(struct lwp_reader *reader, uint64_t timeout_ns);

// Frees a reader, and stops its sources.
void lwp_reader_free(struct lwp_reader *reader);

// Adds an event to the calling thread's ring, if it has one.
void lwp_insert(uint32_t id, uint64_t value);

// The same, for one call in each interval.
void lwp_value(uint32_t id, uint64_t value);

// Begins a span. `name` must never change or be freed.
struct lwp_span lwp_span_begin(const char *name);

// Ends it, in the same thread.
void lwp_span_end(struct lwp_span span);

// Marks where one frame ends and the next begins. `name` must never change or be freed.
void lwp_frame(const char *name);

// Names generated code, in place of any that it overlaps. The name is copied.
void lwp_register_code(const char *name, uint64_t start, uint64_t length);

// Forgets the code that starts here.
void lwp_unregister_code(uint64_t start);

// A place for the last `records` records.
struct lwp_recent *lwp_recent_new(size_t records);

// Adds a record that was drained, in place of the oldest if it is full.
void lwp_recent_add(struct lwp_recent *recent, const struct lwp_record *record);

// Forgets the records that are older than this.
void lwp_recent_keep_last(struct lwp_recent *recent, uint64_t age_ns);

// Writes up to `room` ranges that the records of one kind fell in, hottest first, and says how many.
size_t lwp_hottest(const struct lwp_recent *recent, lwp_kind kind, struct lwp_hot *out, size_t room);

// Writes up to `room` values of an id, commonest first, and says how many.
size_t lwp_commonest(const struct lwp_recent *recent, uint32_t id, struct lwp_common *out, size_t room);

// Frees it.
void lwp_recent_free(struct lwp_recent *recent);

// Counts a source in the calling thread, which alone may read it. Gives NULL on failure.
struct lwp_counter *lwp_counter_open(enum lwp_source source);

// Reads it, by `rdpmc` where that is allowed, and says whether it could.
bool lwp_counter_read(const struct lwp_counter *counter, uint64_t *count);

// Frees it.
void lwp_counter_free(struct lwp_counter *counter);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* WHYSLOW_LWP_H */
