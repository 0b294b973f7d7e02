//! What `view` serves, and to whom. The page itself is tested in a browser, from `ui/`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::rig::{Outcome, Rig, wait_until};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![only_the_holder_of_the_token_is_served];

fn only_the_holder_of_the_token_is_served(rig: &mut Rig) -> Outcome {
    rig.record("true");
    let _server = rig.start("USER=ann SSH_CONNECTION='192.0.2.1 5000 192.0.2.7 2222' exec ./whyslow view >url 2>said");
    let read = |name| std::fs::read_to_string(rig.path(name)).unwrap_or_default();
    wait_until("it serves", || read("said").contains("Serving"));
    let url = read("url");
    let (address, token) = url.trim().strip_prefix("http://").unwrap().trim_end_matches('/').split_once('/').unwrap();
    let port = address.strip_prefix("127.0.0.1:").unwrap();
    let said = read("said").replace('\'', "");
    assert!(said.contains(&format!("ssh -N -L {port}:127.0.0.1:{port} -p 2222 ann@192.0.2.7")), "{said}");

    for (request, host, status) in [
        (format!("GET /{token}/"), address, "200"),
        (format!("GET /{token}/api/run"), "LocalHost:9", "200"),
        (format!("GET /{token}/api/run"), "elsewhere.example", "403"),
        (format!("GET /{token}/api/run"), "localhost.example:80", "403"),
        ("GET /".into(), address, "403"),
        ("GET /api/run".into(), address, "403"),
        (format!("GET /{}/api/run", &token[1..]), address, "403"),
        (format!("GET /{token}/../profile.whyslow"), address, "404"),
        (format!("GET /{token}/api/waits?from=soon"), address, "400"),
        (format!("GET /{token}/api/lanes?from=9&to=1"), address, "200"),
        (format!("GET /{token}/api/findings?from=99999999999"), address, "200"),
        (format!("POST /{token}/api/run"), address, "405"),
    ] {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), Vec::new());
        write!(stream, "{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_end(&mut reply).unwrap();
        assert_eq!(String::from_utf8_lossy(&reply).split(' ').nth(1), Some(status), "{request} for {host}");
    }
    Ok(())
}
