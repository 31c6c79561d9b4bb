//! The metrics in Prometheus's text format.

use std::fmt::{self, Display, Formatter};

use super::metrics::{BUCKETS, Metrics, SeriesName, Timings};
use super::table::{Description, Kind};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn name(metric: &Description) -> String {
    let suffix = match metric.kind {
        Kind::Counter => "_total",
        Kind::Gauge => "",
        Kind::Timer => "_seconds",
    };
    format!("pipe_{}{suffix}", metric.name.replace('.', "_"))
}

pub struct Exposition<'a>(pub &'a Metrics);

impl Display for Exposition<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for family in self.0.all().chunk_by(|left, right| left.0.metric == right.0.metric) {
            let metric = family[0].0.metric;
            let name = name(metric);
            let kind = match metric.kind {
                Kind::Counter => "counter",
                Kind::Gauge => "gauge",
                Kind::Timer => "histogram",
            };
            writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", metric.help)?;
            for (series_name, series) in family {
                let labels = labels(series_name);
                match &series.timings {
                    Some(timings) => write_histogram(out, &name, &labels, timings)?,
                    None => writeln!(out, "{name}{{{labels}}} {}", series.value())?,
                }
            }
        }
        Ok(())
    }
}

fn labels(series: &SeriesName) -> String {
    let label = |(tag, value): (&str, &str)| format!("{tag}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""));
    series.tags().map(label).collect::<Vec<_>>().join(",")
}

fn write_histogram(out: &mut Formatter<'_>, name: &str, labels: &str, timings: &Timings) -> fmt::Result {
    let bounds = BUCKETS.iter().map(|&microseconds| (microseconds as f64 / 1e6).to_string()).chain(["+Inf".to_owned()]);
    let mut total = 0;
    for (bound, count) in bounds.zip(timings.buckets()) {
        total += count;
        writeln!(out, "{name}_bucket{{{labels},le=\"{bound}\"}} {total}")?;
    }
    writeln!(out, "{name}_sum{{{labels}}} {}\n{name}_count{{{labels}}} {total}", timings.sum().as_secs_f64())
}
