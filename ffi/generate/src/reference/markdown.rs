//! The reference as one page of the manual.

use super::source::{self, BRACKETS, Chapter, OVERVIEW, Page};
use super::synopsis::{self, Group, Synopsis};

const HEAD: &str = "<!-- Generated from ffi/generate/src/reference/text/. -->\n# C reference";

fn contents(chapters: &[Chapter]) -> String {
    let row = |chapter: &Chapter| {
        let links = chapter.pages.iter().map(|page| format!("[{0}](#{0})", page.name()));
        format!("| {} | {} |\n", chapter.title, Vec::from_iter(links).join(", "))
    };
    format!("| Subject | Routines |\n|---|---|\n{}", String::from_iter(chapters.iter().map(row)))
}

fn paragraphs(page: &Page, synopsis: Synopsis) -> Vec<String> {
    let mut all = vec![format!("### {}", page.name()), page.summary.into()];
    for Group { code, legend } in synopsis.groups {
        all.extend([format!("```c\n{code}```"), legend]);
    }
    all.extend([synopsis.deprecated, page.description.into()]);
    all.extend(page.sections.iter().map(|(title, prose)| format!("**{title}**\n\n{prose}")));
    all
}

/// The text of `docs/c-reference.md`.
pub fn c_reference() -> String {
    let (chapters, subjects) = (source::chapters(), synopsis::subjects());
    let mut all = vec![HEAD.into(), OVERVIEW.into(), BRACKETS.into(), contents(&chapters)];
    for chapter in &chapters {
        all.extend([format!("## {}", chapter.title), chapter.common.into()]);
        for page in &chapter.pages {
            all.extend(paragraphs(page, Synopsis::of(page, &subjects)));
        }
    }
    let kept = all.iter().map(|each| each.trim_end()).filter(|each| !each.is_empty());
    Vec::from_iter(kept).join("\n\n") + "\n"
}
