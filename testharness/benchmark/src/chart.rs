//! A bar chart of CPU time a message. Each row has its own scale, since only bars of one row compare.

use crate::report::{Entry, RowResult, number};

const WIDTH: usize = 760;
const MARGIN: usize = 20;
const LINE: usize = 20;
const BARS_START: usize = 80;
const LONGEST_BAR: f64 = 480.0;

pub fn svg(results: &[RowResult]) -> String {
    let any_compared = results.iter().any(|result| result.row.has_peers);
    let mut y = MARGIN + LINE / 2;
    let mut shapes = vec![heading(y, 16, "CPU time a message (shorter is better)")];
    for result in results.iter().filter(|result| result.row.has_peers || !any_compared) {
        let costs: Vec<_> = result.entries.iter().filter_map(|entry| Some((entry, entry.cpu_us()?))).collect();
        let Some(highest) = costs.iter().map(|&(_, cost)| cost).reduce(f64::max) else { continue };
        y += LINE + LINE / 2;
        shapes.push(heading(y, 13, &result.row.name()));
        for (entry, cost) in costs {
            y += LINE;
            shapes.push(bar(y, entry, cost, (cost / highest * LONGEST_BAR).ceil() as usize));
        }
    }
    let (height, shapes) = (y + MARGIN, shapes.join("\n"));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
{shapes}
</svg>
"##
    )
}

fn heading(y: usize, size: usize, text: &str) -> String {
    format!(r#"<text x="{MARGIN}" y="{y}" font-size="{size}" font-weight="bold">{text}</text>"#)
}

fn bar(y: usize, entry: &Entry, cost: f64, length: usize) -> String {
    let colour = match entry.program {
        "pipe" => "#0969da",
        _ if entry.is_floor => "#d0d7de",
        _ => "#6e7781",
    };
    let remark = if entry.is_floor { " (only moves the bytes)" } else { "" };
    [
        format!(r#"<text x="{MARGIN}" y="{y}">{}</text>"#, entry.program),
        format!(r#"<rect x="{BARS_START}" y="{}" width="{length}" height="14" rx="2" fill="{colour}"/>"#, y - 11),
        format!(r#"<text x="{}" y="{y}">{} µs{remark}</text>"#, BARS_START + length + 6, number(cost)),
    ]
    .concat()
}
