//! `view`.

use std::env;
use std::io::{self, IsTerminal, Write};

use whyslow_analyze::{Analysis, Query, Weight};

use crate::args::Input;
use crate::page::baseline::Baseline;
use crate::page::server::Server;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    baseline: Baseline,
    #[command(flatten)]
    input: Input,
}

/// Over SSH, the command that brings the port to the user's own machine.
fn forwarding(port: u16) -> Option<String> {
    let connection = env::var("SSH_CONNECTION").ok()?;
    let [_, _, host, ssh_port] = connection.split(' ').collect::<Vec<_>>()[..] else { return None };
    let user = env::var("USER").map(|user| format!("{user}@")).unwrap_or_default();
    let option = if ssh_port == "22" { String::new() } else { format!(" -p {}", text::shell_word(ssh_port)) };
    Some(format!("ssh -N -L {port}:127.0.0.1:{port}{option} {}", text::plain(&text::shell_word(&(user + host)))))
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let asked = args.input.selection.query()?;
    let start = if !args.baseline.baseline.is_empty() {
        "#view=changes".into()
    } else if asked.weight == Weight::Cpu {
        String::new()
    } else {
        format!("#view=flame&weight={}", crate::views::word(asked.weight))
    };
    let (profile, query) = (super::load(&args.input.file)?, Query { weight: Weight::Cpu, ..asked.clone() });
    Analysis::check(&profile, &query)?;
    let mut server = Server::bind(&profile, &query, args.port.unwrap_or(0))?;
    server.changes = args.baseline.changes(&profile, &asked)?;
    let (url, forwarding) = (server.url() + &start, forwarding(server.port()));
    if let Some(command) = &forwarding {
        let _ = writeln!(io::stderr(), "On your own machine, run `{command}`, and then open:");
    }
    writeln!(io::stdout(), "{url}")?;
    let _ = writeln!(io::stderr(), "Serving {}. Ctrl-C ends it.", text::plain(&args.input.file.to_string_lossy()));
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    if !args.no_open && has_screen && forwarding.is_none() && io::stdout().is_terminal() {
        // The address is printed, so a failure here costs only a click.
        let _ = open::that_detached(&url);
    }
    server.run();
    Ok(())
}
