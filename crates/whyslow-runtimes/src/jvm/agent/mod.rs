//! The recorder's side of the agent in a JVM. `whyslow_agent::jvm` has the protocol.

mod attach;
mod classes;
mod heap;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use classes::Classes;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr, sockopt};
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use whyslow_agent::jvm::{self as protocol, CLASS, EVENTS, LOADED, PACKET_BYTES};
use whyslow_profile::HeapMode;

use super::methods::Methods;
use super::vm::Vm;
use crate::sampled::STRETCH;
use crate::{SharedCatalog, Told, Wishes, remote};
use whyslow_binary::Bytes;

/// An agent connects as its VM starts, which is before the VM has been found.
const FINDING: Duration = Duration::from_secs(2);
const LONGEST_CLASS: u64 = 64 << 20;

/// One VM's part in the recording.
struct Client {
    vm: Arc<Vm>,
    classes: Classes,
    told: Mutex<Vec<Told>>,
    is_ending: AtomicBool,
    has_called: AtomicBool,
    /// The connection for events, and a lock that its reader holds.
    events: Mutex<Option<UnixStream>>,
    reading: Mutex<()>,
}

/// The socket that all agents of a recording connect to.
pub(super) struct Host {
    wishes: Wishes,
    library: PathBuf,
    key: String,
    catalog: SharedCatalog,
    listener: UnixListener,
    serving: Once,
    clients: Mutex<FxHashMap<u32, Arc<Client>>>,
    arrival: Condvar,
}

fn listen(key: &str) -> nix::Result<UnixListener> {
    let listener = socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
    socket::bind(listener.as_raw_fd(), &UnixAddr::new_abstract(&[protocol::SOCKET_PREFIX, key.as_bytes()].concat())?)?;
    socket::listen(&listener, Backlog::MAXCONN).map(|()| listener.into())
}

fn receive<'a>(mut connection: &UnixStream, room: &'a mut [u8]) -> io::Result<Bytes<'a>> {
    match connection.read(room)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        length => Ok(Bytes(&room[..length])),
    }
}

impl Host {
    /// `None` unless the user has asked for something that needs the agent.
    pub(super) fn new(wishes: &Wishes, catalog: &SharedCatalog) -> Option<Self> {
        let (library, key) = (wishes.agent.clone()?, format!("{:016x}", fastrand::u64(..)));
        let (listener, (clients, arrival)) = (listen(&key).ok()?, Default::default());
        Some(Self {
            wishes: wishes.clone(),
            library,
            key,
            catalog: catalog.clone(),
            listener,
            serving: Once::new(),
            clients,
            arrival,
        })
    }

    fn options(&self, jobs: &[(u8, bool)]) -> String {
        let jobs: String = jobs.iter().filter(|job| job.1).map(|job| char::from(job.0)).collect();
        let memory = self.wishes.tracer.as_ref().map(|tracer| tracer.memory()).unwrap_or_default();
        format!("{jobs},{},{}", self.key, memory.display())
    }

    fn first_options(&self) -> String {
        let Wishes { heap, tracer, recompile, .. } = &self.wishes;
        self.options(&[
            (protocol::HEAP, heap.is_some()),
            (protocol::TRACE, tracer.is_some()),
            (protocol::RELOAD, *recompile),
        ])
    }

    /// What makes every JVM below a launched target load the agent.
    pub(super) fn variable(&self) -> (OsString, OsString) {
        const NAME: &str = "JAVA_TOOL_OPTIONS";
        let ours = OsString::from_iter([
            "-agentpath:".into(),
            self.library.clone().into(),
            OsString::from(format!("={}", self.first_options())),
        ]);
        let theirs = std::env::var_os(NAME).filter(|value| !value.is_empty());
        (NAME.into(), Vec::from_iter([ours].into_iter().chain(theirs)).join(" ".as_ref()))
    }

    /// Starts to answer, if it has not yet.
    pub(super) fn serve(self: &Arc<Self>) {
        let host = self.clone();
        let accept = move || {
            for connection in host.listener.incoming().map_while(Result::ok) {
                let host = host.clone();
                let _ = thread::Builder::new().name("jvm".into()).spawn(move || host.answer(connection));
            }
        };
        self.serving.call_once(|| drop(thread::Builder::new().name("jvm".into()).spawn(accept)));
    }

    /// Anyone can connect to an abstract socket, so only the VMs of this recording are answered.
    fn client(&self, connection: &UnixStream) -> Option<Arc<Client>> {
        let pid = socket::getsockopt(connection, sockopt::PeerCredentials).ok()?.pid() as u32;
        let mut clients = self.clients.lock();
        self.arrival.wait_while_until(&mut clients, |clients| !clients.contains_key(&pid), Instant::now() + FINDING);
        clients.get(&pid).cloned()
    }

    fn answer(&self, mut connection: UnixStream) -> Option<()> {
        let (client, room) = (self.client(&connection)?, &mut vec![0; PACKET_BYTES]);
        let mut greeting = receive(&connection, room).ok()?;
        client.has_called.store(true, Relaxed);
        match (greeting.u64()?, greeting.u64()?) {
            (EVENTS, _) => self.read_events(&client, &connection, room),
            (CLASS, length @ ..LONGEST_CLASS) => {
                let mut file = vec![0; length as usize];
                connection.read_exact(&mut file).ok()?;
                let changed = client.classes.rewrite(&file).unwrap_or_default();
                connection.write_all(&(changed.len() as u64).to_ne_bytes()).ok()?;
                changed.chunks(PACKET_BYTES).try_for_each(|part| connection.write_all(part)).ok()
            }
            (LOADED, _) => {
                let (methods, is_first) = (Methods::new(&client.vm)?, !client.is_ending.load(Relaxed));
                loop {
                    let is_wanted =
                        client.classes.wants(&methods, receive(&connection, room).ok()?, is_first) == Some(true);
                    connection.write_all(&u64::from(is_wanted).to_ne_bytes()).ok()?;
                }
            }
            _ => None,
        }
    }

    fn read_events(&self, client: &Client, connection: &UnixStream, room: &mut [u8]) -> Option<()> {
        let _reading = client.reading.lock();
        *client.events.lock() = connection.try_clone().ok();
        connection.set_read_timeout(Some(Duration::from_nanos(STRETCH))).ok()?;
        let (mut reader, mut stretch) = (heap::Reader::new(&client.vm, self.catalog.clone())?, 0);
        loop {
            let (packet, now) = (receive(connection, room), remote::now());
            if std::mem::replace(&mut stretch, now / STRETCH) != stretch {
                reader.flush(now, &mut client.told.lock());
            }
            match packet {
                Ok(packet) => drop(reader.read(packet, now)),
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(_) => break,
            }
        }
        reader.finish(&mut client.told.lock());
        Some(())
    }

    /// Takes a VM into the recording. One that we did not launch is asked to load the agent.
    pub(super) fn open(self: &Arc<Self>, vm: &Arc<Vm>) -> Session {
        let classes = Classes::new(self.wishes.tracer.clone(), protocol::mark(self.key.as_bytes()).unwrap_or(0));
        let (told, is_ending, has_called, events, reading) = Default::default();
        let client = Arc::new(Client { vm: vm.clone(), classes, told, is_ending, has_called, events, reading });
        self.clients.lock().insert(vm.pid, client.clone());
        self.arrival.notify_all();
        let (host, joining) = (self.clone(), client.clone());
        let join = move || {
            host.wishes.recompile.then(|| joining.classes.add_compiled(&joining.vm));
            if host.wishes.tracer.is_some() {
                // The VM looks for the probes in an agent only after that has returned from being loaded.
                attach::load(&joining.vm, &host.library, &host.options(&[]))?;
            }
            attach::load(&joining.vm, &host.library, &host.first_options())
        };
        let attaching =
            (!self.wishes.is_launch).then(|| thread::Builder::new().name("jvm".into()).spawn(join).ok()).flatten();
        Session { host: self.clone(), client, attaching }
    }
}

/// The agent in one VM, for the length of a recording.
pub(super) struct Session {
    host: Arc<Host>,
    client: Arc<Client>,
    attaching: Option<JoinHandle<Result<(), String>>>,
}

impl Session {
    pub(super) fn poll(&mut self, out: &mut Vec<Told>) {
        out.extend(self.client.told.try_lock().map(|mut told| std::mem::take(&mut *told)).unwrap_or_default());
    }

    pub(super) fn finish(mut self, out: &mut Vec<Told>) {
        let (host, client) = (self.host.clone(), self.client.clone());
        let refusal = self.attaching.take().and_then(|thread| thread.join().ok()?.err());
        client.is_ending.store(true, Relaxed);
        // The reader takes what is queued, and the agent goes idle at its next packet.
        client.events.lock().iter().for_each(|connection| drop(connection.shutdown(Shutdown::Read)));
        drop(client.reading.lock());
        if client.vm.is_alive() && !host.wishes.is_launch && host.wishes.tracer.is_some() && client.classes.has_probes()
        {
            let _ = attach::load(&client.vm, &host.library, &host.options(&[(protocol::RELOAD, true)]));
        }
        host.clients.lock().remove(&client.vm.pid);
        self.poll(out);
        let silence = "it was started without JAVA_TOOL_OPTIONS, is in a container, writes a class data archive, or has another profiler in it";
        let why = refusal.or_else(|| (!client.has_called.load(Relaxed)).then(|| silence.into()));
        let note = match why {
            Some(why) => Some(format!(
                "A JVM was sampled, but whyslow's agent could not work in it: {why}. --heap, --trace and --recompile need that."
            )),
            None => (host.wishes.heap == Some(HeapMode::Exact))
                .then(|| "Java objects are sampled, even with --heap=exact.".into()),
        };
        out.extend(note.map(Told::note));
    }
}
