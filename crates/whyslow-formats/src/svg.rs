//! A flame graph that needs nothing but a browser. A click zooms, and pointing at a frame gives its figures.

use std::io::{self, Write};

const WIDTH: f64 = 1200.0;
const ROW: usize = 17;
const HEADING: usize = 34;
const CHARACTER: f64 = 6.7;

const STYLE: &str = "text{font:11px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#1b1f24;pointer-events:none}\
svg svg{cursor:pointer}svg svg:hover rect{stroke:#1b1f24}.heading{font:600 14px sans-serif}";

/// Each frame is a nested `svg`, which clips its text, so zooming only has to move and stretch those.
const SCRIPT: &str = "const frames=[...document.querySelectorAll('svg svg')].map(node=>\
({node,x:+node.getAttribute('x'),y:+node.getAttribute('y'),width:+node.getAttribute('width'),text:node.lastChild.textContent}));\
for(const picked of frames)picked.node.onclick=()=>{const scale=frames[0].width/picked.width;for(const it of frames){\
const left=Math.max(0,(it.x-picked.x)*scale),right=Math.min(frames[0].width,(it.x+it.width-picked.x)*scale);\
it.node.setAttribute('x',left);it.node.setAttribute('width',Math.max(0,right-left));\
it.node.lastChild.textContent=scale>1.01?it.node.dataset.name:it.text}};";

/// A function, reached by one path.
pub struct Frame {
    /// 0 for a root. A frame is called by the nearest one before it that is one less deep.
    pub depth: usize,
    /// Its share of the whole, with what it calls.
    pub share: f64,
    /// What to write on it.
    pub name: String,
    /// What to say when it is pointed at.
    pub details: String,
    /// Its colour, in CSS.
    pub fill: &'static str,
}

/// XML has no way to write most control characters, so they are spelled out.
fn escape(text: &str) -> String {
    let is_unwritable = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    let spell = |it: char| if is_unwritable(it) { it.escape_unicode().to_string() } else { it.to_string() };
    html_escape::encode_double_quoted_attribute(&text.chars().map(spell).collect::<String>()).into_owned()
}

fn write_frame(out: &mut impl Write, frame: &Frame, row: usize, start: f64) -> io::Result<()> {
    let (x, y, width) = (start * WIDTH, HEADING + row * ROW, frame.share * WIDTH);
    // The end of a name says the most.
    let (length, room) = (frame.name.chars().count(), ((width - 5.0) / CHARACTER) as usize);
    let fitted: String = match room {
        _ if length <= room => frame.name.clone(),
        0..4 => String::new(),
        _ => "…".chars().chain(frame.name.chars().skip(length + 1 - room)).collect(),
    };
    let (name, details, fitted, fill) = (escape(&frame.name), escape(&frame.details), escape(&fitted), frame.fill);
    write!(
        out,
        r#"<svg x="{x:.3}" y="{y}" width="{width:.3}" height="{ROW}" data-name="{name}"><title>{details}</title>"#
    )?;
    writeln!(
        out,
        r##"<rect width="100%" height="100%" fill="{fill}" stroke="#fff"/><text x="3" y="12">{fitted}</text></svg>"##
    )
}

/// Writes the frames, which are in reading order, with the roots at the top.
pub fn write(heading: &str, frames: &[Frame], mut out: impl Write) -> io::Result<()> {
    let height = HEADING + ROW * frames.iter().map(|frame| frame.depth + 2).max().unwrap_or(1);
    writeln!(out, r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"><style>{STYLE}</style>"#)?;
    writeln!(
        out,
        r##"<rect width="100%" height="100%" fill="#fff"/><text class="heading" x="6" y="21">{}</text>"##,
        escape(heading)
    )?;
    let all =
        Frame { depth: 0, share: 1.0, name: "all".into(), details: "Click to see everything".into(), fill: "#e6e8eb" };
    write_frame(&mut out, &all, 0, 0.0)?;
    // Where the next frame of each depth starts.
    let mut starts = vec![0.0];
    for frame in frames {
        starts.resize(frame.depth + 1, 0.0);
        let start = starts[frame.depth];
        write_frame(&mut out, frame, frame.depth + 1, start)?;
        starts[frame.depth] += frame.share;
        starts.push(start);
    }
    writeln!(out, "<script>{SCRIPT}</script></svg>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_sit_under_their_callers_and_names_stay_text() {
        let frame =
            |depth, share, name: &str| Frame { depth, share, name: name.into(), details: name.into(), fill: "red" };
        let frames = [frame(0, 0.5, "a"), frame(1, 0.25, "b"), frame(0, 0.5, "c"), frame(1, 0.5, "</script>\"\x1b")];
        let mut out = Vec::new();
        write("", &frames, &mut out).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(
            text.contains(r#"x="600.000" y="68" width="600.000" height="17" data-name="&lt;/script&gt;&quot;\u{1b}""#),
            "{text}"
        );
        assert_eq!(text.matches("</script>").count(), 1);
    }
}
