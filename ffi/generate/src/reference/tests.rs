//! Checks the text against the API and the manual. `unit-tests/reference/` checks the installed
//! pages against the library.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::markdown::c_reference;
use super::roff;
use super::source::{BRACKETS, OVERVIEW, chapters, identifiers};
use super::synopsis::{HEADERS, Synopsis, subjects};

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

fn all_prose() -> String {
    let mut all = vec![OVERVIEW, BRACKETS];
    for chapter in chapters() {
        all.push(chapter.common);
        all.extend(chapter.pages.iter().flat_map(|page| page.prose()));
    }
    all.join("\n")
}

#[track_caller]
fn assert_none(fault: &str, found: impl IntoIterator<Item = impl AsRef<str>>) {
    let found = Vec::from_iter(found.into_iter().map(|each| each.as_ref().to_owned()));
    assert!(found.is_empty(), "in ffi/generate/src/reference/text/, {fault}: {}", found.join(", "));
}

#[test]
fn the_checked_in_reference_is_current() {
    let (path, text) = (docs().join("c-reference.md"), c_reference());
    if env::var_os("SYMHEAP_REGENERATE").is_some() {
        fs::write(&path, &text).expect("the page is writable");
    }
    assert!(
        fs::read_to_string(&path).expect("the page exists") == text,
        "docs/c-reference.md is stale; rerun with SYMHEAP_REGENERATE=1"
    );
}

#[test]
fn every_routine_has_text() {
    let pages = chapters().into_iter().flat_map(|chapter| chapter.pages);
    let described = Vec::from_iter(pages.flat_map(|page| page.subjects));
    let is_routine = |key: &String| !key.ends_with("_t") && !key.starts_with("symheap_");
    let routines = subjects().into_iter().map(|each| each.key).filter(is_routine);
    assert_none("no heading lists", routines.filter(|key| !described.contains(&key.as_str())));
}

#[test]
fn every_parameter_is_described() {
    let (subjects, mut missing) = (subjects(), Vec::new());
    for chapter in chapters() {
        for page in &chapter.pages {
            let synopsis = Synopsis::of(page, &subjects);
            let brackets = if synopsis.has_brackets() { BRACKETS } else { "" };
            let prose = String::from_iter(page.prose().chain([chapter.common, brackets]));
            let spans = prose.split('`').skip(1).step_by(2);
            let described = HashSet::<_>::from_iter(spans.flat_map(identifiers).chain(["void"]));
            let code = String::from_iter(synopsis.groups.into_iter().map(|group| group.code));
            // A parameter's name is the last word before a comma or the closing parenthesis.
            let parameters = code.split(';').filter_map(|each| Some(each.rsplit_once('(')?.1));
            let names = parameters
                .flat_map(|list| list.split(','))
                .filter_map(|each| identifiers(each).last());
            let absent = names.filter(|name| !described.contains(name));
            missing.extend(absent.map(|name| format!("`{name}` of {}", page.name())));
        }
    }
    assert_none("no page mentions", missing);
}

#[test]
fn the_names_in_the_prose_exist() {
    let (subjects, prose) = (subjects(), all_prose());
    let routines = subjects.iter().flat_map(|subject| subject.names.iter().chain([&subject.key]));
    let constants = HEADERS.iter().flat_map(|(_, text)| identifiers(text));
    let known = HashSet::<_>::from_iter(routines.map(String::as_str).chain(constants));
    let ours = |word: &&str| word.to_lowercase().starts_with("shmem") && word.contains('_');
    let unknown = identifiers(&prose).filter(ours).filter(|name| !known.contains(name));
    assert_none("the API has none of", unknown);
}

#[test]
fn links_lead_to_the_manual() {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|each| each.is_alphanumeric() || " -_".contains(*each));
        String::from_iter(kept).trim().to_lowercase().replace(' ', "-")
    };
    let is_broken = |target: &&str| {
        let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
        let Ok(text) = fs::read_to_string(docs().join(file)) else { return true };
        let mut headings = text.lines().filter(|line| line.starts_with('#'));
        !wanted.is_empty() && !headings.any(|heading| anchor(heading) == wanted)
    };
    let prose = all_prose();
    let targets = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    assert_none("these links lead nowhere", targets.filter(is_broken));
}

#[test]
fn prose_stays_text_in_roff() {
    let prose =
        ".a *two words*, *one*: `x[i * n]` * [it's\nhere](b-c.md#d) \\n\n\n- e\n  f\n\n    .g";
    let expected = r"\&.a \fItwo words\fR, \fIone\fR: \fBx[i * n]\fR * it\(aqs here (see b\-c.md) \en
.IP \(bu 2
e f
.PP
.nf
    .g
.fi
";
    assert_eq!(roff::prose(prose), expected);
}
