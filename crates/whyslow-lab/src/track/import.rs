//! Results from whyslow, hyperfine, JMH, Google Benchmark and Go, recognised by their content.

use indexmap::IndexMap;
use serde_json::Value;

use super::{Error, Measured, NANOSECONDS, PER_SECOND};

/// Values by name and unit.
#[derive(Default)]
struct Table(IndexMap<(String, String), Vec<f64>>);

fn nanoseconds(unit: &str) -> Option<f64> {
    let units = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("min", 60e9)];
    units.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map(|(_, factor)| factor)
}

impl Table {
    fn add(&mut self, name: &str, unit: &str, values: impl IntoIterator<Item = f64>) {
        let time = nanoseconds(unit.strip_suffix("/op").unwrap_or(unit)).map(|factor| (NANOSECONDS, factor));
        let rate = unit.strip_prefix("ops/").and_then(nanoseconds).map(|factor| (PER_SECOND, 1e9 / factor));
        let (unit, factor) = time.or(rate).unwrap_or((unit, 1.0));
        for value in values.into_iter().map(|value| value * factor).filter(|value| value.is_finite()) {
            self.0.entry((name.into(), unit.into())).or_default().push(value);
        }
    }

    fn jmh(&mut self, result: &Value) -> Option<()> {
        let (metric, mut name) = (&result["primaryMetric"], result["benchmark"].as_str()?.to_owned());
        for (key, value) in result["params"].as_object().into_iter().flatten() {
            name += &format!("/{key}={}", value.as_str()?);
        }
        if let Some(threads) = result["threads"].as_u64().filter(|&threads| threads > 1) {
            name += &format!("/threads={threads}");
        }
        // These are times too, and not the same ones as the average's.
        if let Some(mode @ ("ss" | "sample")) = result["mode"].as_str() {
            name += &format!("/{mode}");
        }
        // The iterations of one fork are not independent of each other, but they are all that there is.
        let raw = Vec::from_iter(items(&metric["rawData"]).flat_map(numbers));
        self.add(
            &name,
            metric["scoreUnit"].as_str()?,
            if raw.is_empty() { vec![metric["score"].as_f64()?] } else { raw },
        );
        Some(())
    }

    fn json(&mut self, document: &Value) -> Option<()> {
        items(document).try_for_each(|result| self.jmh(result))?;
        for result in items(&document["results"]) {
            self.add(result["command"].as_str()?, "s", numbers(&result["times"]));
        }
        for row in items(&document["rows"]) {
            self.add(row["command"].as_str().or(row["name"].as_str())?, "ns", row["median_ns"].as_f64());
        }
        let (summaries, runs): (Vec<_>, Vec<_>) =
            items(&document["benchmarks"]).partition(|it| it["run_type"] == "aggregate");
        let is_only_word =
            |it: &&Value| it["aggregate_name"] == "median" && !runs.iter().any(|run| run["run_name"] == it["run_name"]);
        for run in runs.iter().copied().chain(summaries.into_iter().filter(is_only_word)) {
            let (name, unit) = (run["run_name"].as_str().or(run["name"].as_str())?, run["time_unit"].as_str());
            self.add(name, unit.unwrap_or("ns"), run["real_time"].as_f64().filter(|_| run["error_occurred"] != true));
        }
        Some(())
    }

    fn go(&mut self, text: &str) {
        let mut package = String::new();
        for line in text.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["pkg:", name] => package = format!("{name}."),
                [name, count, ref figures @ ..] if name.starts_with("Benchmark") && count.parse::<u64>().is_ok() => {
                    // The speed only repeats the time.
                    for [value, unit] in figures.as_chunks().0.iter().filter(|[_, unit]| *unit != "MB/s") {
                        let suffix = if *unit == "ns/op" { String::new() } else { format!(" {unit}") };
                        self.add(&format!("{package}{name}{suffix}"), unit, value.parse().ok());
                    }
                }
                _ => {}
            }
        }
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn numbers(value: &Value) -> impl Iterator<Item = f64> {
    items(value).filter_map(Value::as_f64)
}

/// Reads a file of results. Times become nanoseconds, and rates operations a second.
pub fn parse(bytes: &[u8]) -> Result<Vec<Measured>, Error> {
    let (text, mut table) = (encoding_rs::UTF_8.decode(bytes).0, Table::default());
    table.go(&text);
    // A build tool may have printed lines before it, such as `[100%] Built` or `[INFO]`.
    let is_json = |line: &str| {
        line.strip_prefix('[')
            .map_or(line.starts_with('{'), |rest| matches!(rest.trim().chars().next(), None | Some('{' | ']')))
    };
    let starts = text.split_inclusive('\n').take_while(|line| !is_json(line.trim_start()));
    if table.0.is_empty() {
        let skipped: usize = starts.map(|line| line.len()).sum();
        for document in serde_json::Deserializer::from_str(&text[skipped..]).into_iter() {
            let document = document.map_err(|error| Error::Results(format!("its JSON is damaged: {error}")))?;
            table.json(&document).ok_or(Error::Results("a result in it lacks its name, unit or score".into()))?;
        }
    }
    if table.0.is_empty() {
        return Err(Error::Results(
            "it has no results of whyslow, hyperfine, JMH, Google Benchmark (all as JSON) or Go".into(),
        ));
    }
    Ok(table.0.into_iter().map(|((name, unit), values)| Measured { name, unit, values }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_results_are_read_in_common_units_however_they_were_saved() {
        for (text, name, unit, values) in [
            (r#"{"results":[{"command":"ls","times":[0.5,0.25]}]}"#, "ls", "ns", [5e8, 2.5e8]),
            ("[100%] Built\n[INFO] x\n{\"results\":[{\"command\":\"ls\",\"times\":[1,2]}]}", "ls", "ns", [1e9, 2e9]),
            (
                "{\"rows\":[{\"name\":\"a\",\"median_ns\":3}]}\n{\"rows\":[{\"command\":\"a\",\"median_ns\":4}]}",
                "a",
                "ns",
                [3.0, 4.0],
            ),
            (
                r#"[{"benchmark":"B.f","params":{"n":"8"},"primaryMetric":{"scoreUnit":"ops/ms","rawData":[[1],[2]]}}]"#,
                "B.f/n=8",
                "ops/s",
                [1e3, 2e3],
            ),
            (
                r#"{"benchmarks":[{"name":"f","real_time":2,"time_unit":"us"},{"name":"f","real_time":1,"time_unit":"ms"},{"name":"f_stddev","run_type":"aggregate","real_time":9}]}"#,
                "f",
                "ns",
                [2e3, 1e6],
            ),
            (
                "pkg: p\nBenchmarkF-8 \t100\t 4.5 ns/op\t9 MB/s\nBenchmarkF-8 100 5 ns/op\nPASS\n",
                "p.BenchmarkF-8",
                "ns",
                [4.5, 5.0],
            ),
        ] {
            let wide = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
            for saved in [text.into(), format!("\u{feff}Results\n\n{text}\n").replace('\n', "\r\n").into_bytes(), wide]
            {
                assert_eq!(
                    parse(&saved).unwrap(),
                    [Measured { name: name.into(), unit: unit.into(), values: values.into() }]
                );
            }
        }
        for (text, cause) in [("", "no results"), ("{\"results\":[", "damaged"), ("[{}]", "lacks its name")] {
            assert!(parse(text.as_bytes()).unwrap_err().to_string().contains(cause));
        }
    }
}
