//! The page, whether it is served or written to a file. Its script and style are built from `ui/`.

pub mod baseline;
mod http;
pub mod offline;
mod resources;
pub mod server;

use std::io::{self, Write};

/// Writes the page, with whatever `embed` adds before its script.
fn write(out: &mut dyn Write, embed: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    writeln!(out, "{}<style>{}</style>", include_str!("page.html"), include_str!("page.css"))?;
    embed(out)?;
    writeln!(out, "<script>{}</script>\n</body>\n</html>", include_str!("page.js"))
}
