//! The cost of passing something to another thread, timed as round trips.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::{Duration, Instant};

use super::{Outcome, Reason, timing};
use crate::cpus;

/// A partner that has not answered for this long is not going to.
const TIMEOUT: Duration = Duration::from_secs(1);
/// Even between sockets a line moves in under 1 µs. Longer means that the threads took turns on the CPUs.
const SLOWEST_TRANSFER_NS: f64 = 3000.0;
/// Round trips through the kernel in one sample: about 0.1 ms.
const TRIPS: usize = 10;

/// Alone on a pair of lines, since some CPUs fetch them in pairs.
#[repr(align(128))]
struct Ball(AtomicU64);

pub fn core_to_core(home: usize, allowed: &[usize]) -> Outcome {
    const STOP: u64 = u64::MAX;
    const RALLY: usize = 100;
    /// The clock is read this seldom, so that a prompt answer never waits for it.
    const SPINS_PER_CHECK: usize = 1 << 14;
    let other = cpus::other_core(home, allowed).ok_or_else(|| Reason("only one core is available".into()))?;
    let busy = || Reason("two threads could not run at once: the machine is too busy".into());
    let Ball(ball) = &Ball(AtomicU64::new(0));
    let row = thread::scope(|scope| {
        // We serve odd numbers, and the partner returns even ones.
        let partner = thread::Builder::new().spawn_scoped(scope, || {
            cpus::pin(other)?;
            loop {
                match ball.load(Acquire) {
                    STOP => return nix::Result::Ok(()),
                    served if served % 2 == 1 => drop(ball.compare_exchange(served, served + 1, Release, Acquire)),
                    _ => {}
                }
            }
        })?;
        let mut count = 0;
        let row = timing::row(format!("a written cache line, from CPU {home} to CPU {other}"), || {
            let start = Instant::now();
            let trip = timing::repeat(RALLY, || {
                ball.store(count + 1, Release);
                count += 2;
                while !(0..SPINS_PER_CHECK).any(|_| ball.load(Acquire) == count) {
                    if start.elapsed() > TIMEOUT {
                        return Err(busy());
                    }
                }
                Ok(())
            });
            Ok(trip? / 2.0)
        });
        ball.store(STOP, Release);
        partner.join().unwrap_or(Ok(()))?;
        row
    })?;
    if row.latency_ns.is_some_and(|nanos| nanos > SLOWEST_TRANSFER_NS) { Err(busy()) } else { Ok(row) }
}

fn round_trip(mut to: impl Write, mut from: impl Read) -> Outcome<()> {
    to.write_all(&[0])?;
    Ok(from.read_exact(&mut [0])?)
}

/// Returns each byte until the other end closes. The thread inherits our CPU.
fn echo(mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static) -> io::Result<()> {
    let answer = move || while from.read_exact(&mut [0]).and_then(|()| to.write_all(&[0])).is_ok() {};
    thread::Builder::new().spawn(answer).map(drop)
}

/// A round trip is two switches, two writes and two reads. The same calls on a pipe to ourselves are subtracted.
pub fn context_switch() -> Outcome {
    let ((partner_in, ours_out), (ours_in, partner_out), (own_in, own_out)) = (io::pipe()?, io::pipe()?, io::pipe()?);
    echo(partner_in, partner_out)?;
    timing::row("blocking, and waking a thread on the same CPU", || {
        let calls = timing::repeat(TRIPS, || round_trip(&own_out, &own_in))?;
        Ok(timing::repeat(TRIPS, || round_trip(&ours_out, &ours_in))? / 2.0 - calls)
    })
}

fn connected_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let client = TcpStream::connect_timeout(&listener.local_addr()?, TIMEOUT)?;
    let (server, peer) = listener.accept()?;
    if peer != client.local_addr()? {
        return Err(io::Error::other("another program connected first"));
    }
    client.set_read_timeout(Some(TIMEOUT))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    Ok((client, server))
}

/// Both ends share a CPU: across two, the figure would depend on how deeply the other one sleeps.
pub fn loopback() -> Outcome {
    let (client, server) = connected_pair().map_err(|error| Reason(format!("cannot use 127.0.0.1: {error}")))?;
    echo(server.try_clone()?, server)?;
    timing::row("a TCP round trip of one byte, on one CPU", || timing::repeat(TRIPS, || round_trip(&client, &client)))
}
