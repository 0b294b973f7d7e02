//! Completions for shells, and the man page. They are flags, since any other first word is a program to profile.

use std::io::{self, Write};

use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// Print a shell's completions
    #[arg(long, value_name = "SHELL", value_enum, ignore_case = true)]
    completions: Option<Shell>,
    /// Print the man page
    #[arg(long)]
    man_page: bool,
}

const EXIT_STATUS: &str = "run, record and stat exit with the program's status, or 128 plus its signal; with 125 if whyslow \
    itself failed, and 126 or 127 if the program could not be started. Other commands exit with 0, 1 if a gate or a \
    self-test failed, or 2 for an error.";

fn commands(parent: &clap::Command, out: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| command.get_name() != "help") {
        let (mut heading, mut options) = (Roff::new(), Vec::new());
        heading.control("SH", [command.get_bin_name().unwrap_or_default().to_uppercase().as_str()]);
        heading.text([roman(command.get_about().unwrap_or_default().to_string())]).control("PP", []);
        heading.text([roman(command.clone().render_usage().to_string())]).to_writer(out)?;
        Man::new(command.clone()).render_options_section(&mut options)?;
        out.extend(String::from_utf8_lossy(&options).replace("\n.SH ", "\n.SS ").bytes());
        commands(command, out)?;
    }
    Ok(())
}

fn man_page(mut whole: clap::Command, out: &mut Vec<u8>) -> io::Result<()> {
    whole.build();
    let man = Man::new(whole.clone());
    man.render_title(out)?;
    man.render_name_section(out)?;
    Roff::new()
        .control("SH", ["SYNOPSIS"])
        .control("nf", [])
        .text([roman(whole.render_usage().to_string())])
        .to_writer(out)?;
    Roff::new()
        .control("PP", [])
        .text([roman(whole.get_after_help().unwrap_or_default().to_string())])
        .control("fi", [])
        .to_writer(out)?;
    man.render_options_section(out)?;
    commands(&whole, out)?;
    Roff::new().control("SH", ["EXIT STATUS"]).text([roman(EXIT_STATUS)]).to_writer(out)
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (mut whole, mut text) = (crate::args::command(), Vec::new());
    match args.completions {
        Some(shell) => clap_complete::generate(shell, &mut whole, "whyslow", &mut text),
        None => man_page(whole, &mut text)?,
    }
    Ok(io::stdout().write_all(&text)?)
}
