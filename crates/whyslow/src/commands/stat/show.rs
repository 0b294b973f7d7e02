//! The figures of `stat` as text.

use whyslow_lab::counters::{Figure, Sheet, Unit, limit};

use crate::text::{Column, Kind, Page, Tone, units};

pub fn value(figure: &Figure) -> String {
    let value = figure.value.unwrap_or_default();
    match figure.unit {
        Unit::Count => units::count(value.round() as u64),
        Unit::Nanoseconds => units::time(value as u64),
        Unit::Ratio => format!("{value:.2}"),
        Unit::Share | Unit::Slots => units::percent(value),
        Unit::Joules if value < 1.0 => format!("{:.2} mJ", value * 1e3),
        Unit::Joules => format!("{value:.2} J"),
        Unit::Watts => format!("{value:.1} W"),
    }
}

fn remark(figure: &Figure) -> String {
    match figure.counted_share.filter(|_| figure.scaled) {
        Some(share) => format!("scaled: counted {} of the time", units::percent(share)),
        None if matches!(figure.unit, Unit::Joules | Unit::Watts) => "of the whole CPU, for any program".into(),
        None => String::new(),
    }
}

fn table(title: &'static str, figures: &[&Figure], page: &mut Page) {
    let name = |it: &&Figure| format!("{}{}", if it.part_of.is_some() { "· " } else { "" }, it.event);
    page.table([
        Column::new("", Kind::Number, figures, |it| value(it)),
        Column::new(title, Kind::Text, figures, name),
        Column::new("", Kind::Text, figures, |it| remark(it)),
    ]);
}

/// What limits a program, from the shares of one kind of core's slots.
pub fn sentence(shares: &[&Figure]) -> String {
    limit(shares).map_or("No one cause stands out.".into(), |limit| {
        format!("{} of the slots are {}: {}.", units::whole_percent(limit.share), limit.name, limit.meaning)
    })
}

fn measured(figures: &[Figure], page: &mut Page) {
    let (slots, others): (Vec<&Figure>, Vec<&Figure>) =
        figures.iter().filter(|it| it.value.is_some()).partition(|it| it.unit == Unit::Slots);
    table("event", &others, page);
    for shares in slots.chunk_by(|one, other| one.core == other.core) {
        page.blank();
        shares[0].core.iter().for_each(|core| page.line(&format!("On {core}")));
        table("of the pipeline's slots", shares, page);
        page.item(("  ", Tone::Normal), &sentence(shares));
    }
}

/// Says what is missing for each reason, unless that is among the `explained` already.
pub fn missing(figures: &[Figure], explained: &mut Vec<String>, page: &mut Page) {
    for why in figures.iter().filter_map(|figure| figure.missing.as_ref()) {
        let name = |it: &Figure| match (it.unit, &it.core) {
            (Unit::Slots, Some(core)) => format!("top-down on {core}"),
            (Unit::Slots, None) => "top-down".into(),
            _ => it.event.clone(),
        };
        let mut names = Vec::from_iter(figures.iter().filter(|it| it.missing.as_ref() == Some(why)).map(name));
        names.dedup();
        let sentence = format!("{}, because {why}.", names.join(", "));
        if !explained.contains(&sentence) {
            page.item(("Not measured: ", Tone::Warning), &sentence);
            explained.push(sentence);
        }
    }
}

pub fn sheets(title: &str, sheets: &[Sheet], explained: &mut Vec<String>, page: &mut Page) {
    for sheet in sheets {
        page.blank();
        page.heading(&sheet.thread.as_ref().map_or(title.into(), |(tid, name)| format!("Thread {tid}, {name}")));
        measured(&sheet.figures, page);
        missing(&sheet.figures, explained, page);
    }
}
