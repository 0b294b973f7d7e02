//! As much HTTP as the page needs: one request without a body on each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// Room for a filter that names thousands of threads.
const LONGEST_REQUEST: usize = 128 << 10;
/// A browser opens some connections ahead of need, and may never use them.
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_CONNECTIONS: usize = 64;
const HEADERS: &str = "Connection: close\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\
                       Referrer-Policy: no-referrer\r\nContent-Security-Policy: frame-ancestors 'none'\r\n";

pub struct Request<'a> {
    pub method: &'a str,
    pub target: &'a str,
    pub host: Option<&'a str>,
}

pub struct Response {
    pub status: &'static str,
    pub kind: &'static str,
    pub body: Vec<u8>,
}

impl Response {
    pub fn text(status: &'static str, text: &str) -> Self {
        Self { status, kind: "text/plain; charset=utf-8", body: text.into() }
    }
}

fn converse(mut stream: TcpStream, reply: &impl Fn(&Request<'_>) -> Response) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_nodelay(true)?;
    let (mut bytes, mut length) = (vec![0; LONGEST_REQUEST], 0);
    let Response { status, kind, body } = loop {
        match stream.read(&mut bytes[length..])? {
            0 => return Ok(()),
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(&bytes[..length]) {
            Ok(httparse::Status::Partial) if length < LONGEST_REQUEST => {}
            Ok(httparse::Status::Complete(_)) => {
                let host = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("Host"));
                let host = host.and_then(|header| std::str::from_utf8(header.value).ok());
                break reply(&Request { method: head.method.unwrap_or(""), target: head.path.unwrap_or(""), host });
            }
            _ => break Response::text("400 Bad Request", "That is not an HTTP request, or it is too long."),
        }
    };
    let head = format!("HTTP/1.1 {status}\r\n{HEADERS}Content-Type: {kind}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(head.as_bytes())?;
    stream.write_all(&body)
}

/// Serves each connection on a thread of its own, until the process is ended.
pub fn serve(listener: &TcpListener, reply: impl Fn(&Request<'_>) -> Response + Sync) {
    let open = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten().filter(|_| open.load(Ordering::Relaxed) < MOST_CONNECTIONS) {
            // An error only means that the page no longer needs the answer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || {
                open.fetch_add(1, Ordering::Relaxed);
                let _ = converse(stream, &reply);
                open.fetch_sub(1, Ordering::Relaxed);
            });
        }
    });
}
