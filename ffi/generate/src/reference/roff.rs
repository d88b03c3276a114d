//! Turns the reference's prose into the `man` macros' markup.

/// Makes plain text safe within a line. A bare `-` would be a hyphen, which no search finds.
fn escape(text: &str) -> String {
    text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq")
}

/// Ends a line of text. `\&` keeps a first `.` from starting a request.
fn line(text: &str) -> String {
    format!("{}{text}\n", if text.starts_with('.') { "\\&" } else { "" })
}

/// Splits `before[label](file#anchor)after` into those parts, without the anchor.
fn first_link(text: &str) -> Option<[&str; 4]> {
    let (left, right) = text.split_once("](")?;
    let ((before, label), (target, after)) = (left.rsplit_once('[')?, right.split_once(')')?);
    Some([before, label, target.split('#').next()?, after])
}

/// Sets `*terms*` in italics. An asterisk between spaces multiplies.
fn terms(text: &str) -> String {
    let word = |word: &str| match word {
        "*" => word.into(),
        _ if word.starts_with('*') => word.replacen('*', "\\fI", 1).replace('*', "\\fR"),
        _ => word.replace('*', "\\fR"),
    };
    Vec::from_iter(text.split(' ').map(word)).join(" ")
}

/// A paragraph, with code in bold. A link becomes its label and its file's name.
pub fn paragraph(text: &str) -> String {
    let mut text = Vec::from_iter(text.split_whitespace()).join(" ");
    while let Some([before, label, file, after]) = first_link(&text) {
        text = format!("{before}{label} (see {file}){after}");
    }
    let text = escape(&text);
    let spans = text.split('`').enumerate().map(|(index, span)| match index % 2 {
        0 => terms(span),
        _ => format!("\\fB{span}\\fR"),
    });
    line(&String::from_iter(spans))
}

pub fn code(text: &str) -> String {
    format!(".nf\n{}.fi\n", String::from_iter(text.lines().map(|each| line(&escape(each)))))
}

/// Paragraphs, lists and indented code, to follow a heading.
pub fn prose(text: &str) -> String {
    let block = |block: &str| match block.strip_prefix("- ") {
        Some(list) => {
            list.split("\n- ").map(|item| format!(".IP \\(bu 2\n{}", paragraph(item))).collect()
        }
        None if block.starts_with("    ") => format!(".PP\n{}", code(block)),
        None => format!(".PP\n{}", paragraph(block)),
    };
    let all = String::from_iter(text.split("\n\n").filter(|each| !each.is_empty()).map(block));
    // A heading starts a paragraph by itself.
    all.trim_start_matches(".PP\n").into()
}
