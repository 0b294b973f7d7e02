//! One round trip to a slow loopback peer for each row. The cure asks for fifty at once.
use std::io::{Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

fn serve(listener: TcpListener) -> Result<()> {
    let (mut client, _) = listener.accept()?;
    let mut count = [0];
    while client.read(&mut count)? == 1 {
        std::thread::sleep(Duration::from_millis(20));
        client.write_all(&vec![7; usize::from(count[0]) * 64])?;
    }
    Ok(())
}

#[inline(never)]
fn fetch_rows(server: &mut TcpStream, count: u8) -> Result<u64> {
    let mut rows = vec![0; usize::from(count) * 64];
    server.write_all(&[count])?;
    server.read_exact(&mut rows)?;
    Ok(rows.into_iter().map(u64::from).sum())
}

fn main() -> Result<()> {
    let batch = if std::env::args().any(|arg| arg == "--fixed") { 50 } else { 1 };
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut server = TcpStream::connect(listener.local_addr()?)?;
    std::thread::spawn(|| serve(listener));
    let sum = (0..50 / batch).map(|_| fetch_rows(&mut server, batch)).sum::<Result<u64>>()?;
    println!("checksum {sum:x}");
    Ok(())
}
