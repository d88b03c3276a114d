//! Splits the files of `text/` into chapters and pages.
//!
//! A file is a chapter: `# Title`, and then what its pages have in common, which each man page
//! repeats. A page starts with `##` and its *subjects*: families by their generic names, and
//! functions or types of the headers. The first subject names the page. One sentence of summary
//! follows, then the description, and then any `### Sections`.
//!
//! The prose is a part of Markdown: paragraphs, `- ` lists, indented code, `code` spans,
//! `*terms*`, and links to the files of `docs/`.

pub const OVERVIEW: &str = include_str!("text/overview.md");
/// Explains the brackets in the prototypes of a family that has forms with a context.
pub const BRACKETS: &str = include_str!("text/brackets.md");

const CHAPTERS: &[&str] = &[
    include_str!("text/setup.md"),
    include_str!("text/memory.md"),
    include_str!("text/transfers.md"),
    include_str!("text/signals.md"),
    include_str!("text/atomics.md"),
    include_str!("text/waits.md"),
    include_str!("text/locks.md"),
    include_str!("text/contexts.md"),
    include_str!("text/teams.md"),
    include_str!("text/collectives.md"),
    include_str!("text/extensions.md"),
    include_str!("text/sandia.md"),
    include_str!("text/old_names.md"),
];

pub struct Chapter {
    pub title: &'static str,
    pub common: &'static str,
    pub pages: Vec<Page>,
}

pub struct Page {
    pub subjects: Vec<&'static str>,
    pub summary: &'static str,
    pub description: &'static str,
    /// Each one's title and prose.
    pub sections: Vec<(&'static str, &'static str)>,
}

impl Page {
    pub fn name(&self) -> &'static str {
        self.subjects[0]
    }

    /// All that follows the summary.
    pub fn prose(&self) -> impl Iterator<Item = &'static str> {
        [self.description].into_iter().chain(self.sections.iter().map(|(_, prose)| *prose))
    }
}

/// The first line, and what follows it.
fn first_line(text: &str) -> (&str, &str) {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    (first, rest.trim_matches('\n'))
}

fn page(text: &'static str) -> Page {
    let mut parts = text.split("\n### ").map(first_line);
    let (subjects, rest) = parts.next().expect("a split has a first part");
    let (summary, description) = first_line(rest);
    Page {
        subjects: subjects.split(' ').collect(),
        summary,
        description,
        sections: parts.collect(),
    }
}

pub fn chapters() -> Vec<Chapter> {
    let chapter = |text: &&'static str| {
        let mut parts = text.trim_start_matches("# ").split("\n## ");
        let (title, common) = first_line(parts.next().expect("a split has a first part"));
        Chapter { title, common, pages: parts.map(page).collect() }
    };
    CHAPTERS.iter().map(chapter).collect()
}

/// The identifiers in a text, in order.
pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|each: char| !each.is_alphanumeric() && each != '_').filter(|word| !word.is_empty())
}
