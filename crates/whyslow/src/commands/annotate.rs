//! `annotate`.

use std::io::{self, Write};

use serde::Serialize;
use whyslow_analyze::views::annotate::{self, Overview};
use whyslow_analyze::{Analysis, Summary, Weight};

use crate::args::Input;
use crate::output::{self, Format};
use crate::text::Page;
use crate::views;

#[derive(clap::Args)]
pub struct Args {
    /// The function: its whole name, or enough of it [default: the hottest]
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// As text, show the blocks with few samples too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Heading<'a> {
    #[serde(flatten)]
    run: &'a Summary,
    #[serde(flatten)]
    function: &'a Overview,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let query = args.input.selection.query()?;
    anyhow::ensure!(query.weight == Weight::Cpu, "annotate shows samples, so it takes no other --weight");
    let profile = super::load(&args.input.file)?;
    let analysis = Analysis::new(&profile, &query)?;
    let (mut annotation, summary) = (annotate::annotate(&analysis, args.function.as_deref())?, analysis.summary());
    annotation.warnings.extend(analysis.warnings(&summary));
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.format == Format::Text {
        let mut page = Page::for_stdout();
        views::annotation(&annotation, args.all, &mut page);
        out.write_all(page.text().as_bytes())?;
    } else {
        let heading = Heading { run: &summary, function: &annotation.overview };
        output::write_data(args.format, &heading, &annotation.rows, &annotation.warnings, &mut out)?;
    }
    Ok(out.flush()?)
}
