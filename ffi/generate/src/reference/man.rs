//! The reference as man pages: one for each page of the text, and an overview.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use symheap_generate::fortran;

use super::roff;
use super::source::{self, BRACKETS, Chapter, OVERVIEW, Page, identifiers};
use super::synopsis::{self, Synopsis};

/// Hyphenation would break the routines' names, and justifying would spread the lines around them.
fn head(name: &str, section: u8, names: &str, summary: &str) -> String {
    let (title, version) = (name.to_uppercase(), env!("CARGO_PKG_VERSION"));
    let summary = summary[..1].to_lowercase() + summary[1..].trim_end_matches('.');
    format!(
        ".TH {title} {section} \"\" \"symheap {version}\" \"symheap\"\n.nh\n.ad l\n.SH NAME\n{}",
        roff::paragraph(&format!("{names} - {summary}"))
    )
}

fn section(title: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!(".SH {}\n{body}", title.to_uppercase()) }
}

fn see_also(pages: impl IntoIterator<Item = String>) -> String {
    section("See also", &roff::paragraph(&Vec::from_iter(pages).join(", ")))
}

/// `homes` has the page on which each name is described.
fn page(
    chapter: &Chapter,
    page: &Page,
    synopsis: &Synopsis,
    homes: &HashMap<&str, &str>,
) -> String {
    let groups = synopsis.groups.iter().map(|group| {
        let legend = roff::prose(&group.legend);
        roff::code(&group.code) + if legend.is_empty() { "" } else { ".PP\n" } + &legend
    });
    let notes = [if synopsis.has_brackets() { BRACKETS } else { "" }, &synopsis.deprecated];
    let notes = notes.into_iter().filter(|note| !note.is_empty()).map(roff::paragraph);

    let words = page.prose().chain([chapter.common]).flat_map(identifiers);
    let mut related = BTreeSet::from_iter(words.filter_map(|word| homes.get(word)));
    related.remove(&page.name());
    let related = related.iter().map(|name| format!("`{name}`(3)"));

    let mut text = head(page.name(), 3, &page.subjects.join(", "), page.summary);
    text += &section("Synopsis", &Vec::from_iter(groups.chain(notes)).join(".PP\n"));
    text += &section("Description", &roff::prose(page.description));
    text.extend(page.sections.iter().map(|(title, prose)| section(title, &roff::prose(prose))));
    text += &section(chapter.title, &roff::prose(chapter.common));
    text + &see_also(related.chain(["`symheap`(7)".into()]))
}

fn overview(chapters: &[Chapter]) -> String {
    let mut text = head("symheap", 7, "symheap, intro_shmem", "The C routines of OpenSHMEM");
    text += &section("Description", &roff::prose(OVERVIEW));
    text += ".SH ROUTINES\n";
    for chapter in chapters {
        text += &format!(".SS {}\n", chapter.title);
        for page in &chapter.pages {
            text += &format!(".TP\n.BR {} (3)\n{}", page.name(), roff::paragraph(page.summary));
        }
    }
    text + &see_also(["oshcc", "oshrun", "symheap"].map(|name| format!("`{name}`(1)")))
}

/// Writes `share/man/man3/` and `man7/` in a folder that has neither. A page's other names are
/// symbolic links, since thousands of small files would each take a block of the disk.
pub fn write_man_pages(folder: &Path) -> io::Result<()> {
    let (chapters, subjects) = (source::chapters(), synopsis::subjects());
    let pages =
        chapters.iter().flat_map(|chapter| chapter.pages.iter().map(move |page| (chapter, page)));
    let pages =
        Vec::from_iter(pages.map(|(chapter, page)| (chapter, page, Synopsis::of(page, &subjects))));
    let homes = HashMap::from_iter(pages.iter().flat_map(|(_, page, synopsis)| {
        synopsis.names.iter().map(|name| (name.as_str(), page.name()))
    }));

    let (man3, man7) = (folder.join("share/man/man3"), folder.join("share/man/man7"));
    fs::create_dir_all(&man3)?;
    fs::create_dir_all(&man7)?;
    for (chapter, each, synopsis) in &pages {
        let file = format!("{}.3", each.name());
        fs::write(man3.join(&file), page(chapter, each, synopsis, &homes))?;
        for name in synopsis.names.iter().filter(|name| *name != each.name()) {
            symlink(&file, man3.join(format!("{name}.3")))?;
        }
    }
    for (name, c) in fortran::counterparts().filter(|(name, _)| !homes.contains_key(&**name)) {
        symlink(format!("{}.3", homes[&*c]), man3.join(format!("{name}.3")))?;
    }
    fs::write(man7.join("symheap.7"), overview(&chapters))?;
    symlink("symheap.7", man7.join("intro_shmem.7"))
}
