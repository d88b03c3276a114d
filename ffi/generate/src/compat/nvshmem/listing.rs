//! The manual's table of NVSHMEM's routines: what is offered, in which forms, and what is refused.

use super::row::{BOTH, DEVICE, GROUPS, HOST, STREAM, WARPGROUP};
use super::{refusals, table, tiles};

const FORMS: [(u8, &str); 5] = [
    (BOTH | HOST, "host"),
    (BOTH | DEVICE, "kernel"),
    (GROUPS, "`_warp`, `_block`"),
    (WARPGROUP, "`_warpgroup`"),
    (STREAM, "`_on_stream`"),
];

/// Adds a name to the line that has this text, or starts that line.
fn add(lines: &mut Vec<(String, Vec<String>)>, text: String, name: &str) {
    let name = format!("`{name}`");
    match lines.iter_mut().find(|(other, _)| *other == text) {
        Some((_, names)) if names.contains(&name) => {}
        Some((_, names)) => names.push(name),
        None => lines.push((text, vec![name])),
    }
}

pub fn nvshmem_routines() -> String {
    let by_hand = table::BY_HAND
        .iter()
        .flat_map(|(forms, names)| names.split(' ').map(move |name| (name.to_owned(), *forms)));
    let of_tiles = tiles::all().into_iter().map(|tile| format!("nvshmemx::{}", tile.name));
    let listed = table::rows().flat_map(|row| row.families());
    // Several rows may make one family.
    let mut families: Vec<(String, u8)> = Vec::new();
    for (name, forms) in
        by_hand.chain(listed).chain(of_tiles.map(|name| (name, DEVICE | GROUPS | WARPGROUP)))
    {
        match families.iter_mut().find(|(other, _)| *other == name) {
            Some((_, all)) => *all |= forms,
            None => families.push((name, forms)),
        }
    }

    let mut lines = Vec::new();
    for (name, forms) in families {
        let offered = FORMS.iter().filter(|(bits, _)| forms & bits != 0).map(|(_, text)| *text);
        add(&mut lines, Vec::from_iter(offered).join(", "), &name);
    }
    for (prototype, reason) in refusals::ON_HOST.iter().chain(refusals::IN_KERNELS) {
        let name = prototype[prototype.find("nvshmem").expect("a name")..].split('(').next();
        add(
            &mut lines,
            format!("**Refused:** {}", reason.replace('_', r"\_")),
            name.expect("a name"),
        );
    }
    let rows = lines.iter().map(|(text, names)| format!("| {} | {text} |\n", names.join(", ")));
    String::from("| Routines | Offered as |\n|---|---|\n") + &String::from_iter(rows)
}
