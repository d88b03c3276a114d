//! Divides a machine's NICs among its PEs.

use std::collections::BTreeSet;

use symheap_proxy::MAX_RAILS;

/// The NICs of the machine's PE number `index`, as places in its own list. `nearest` has each PE's
/// list, and none is empty. With `count` it gets that many if it can, even if others use them too.
///
/// PEs that have the same list divide it in consecutive blocks, as they most often divide the GPUs.
/// They leave out the NICs of PEs that have fewer to choose from.
pub fn share(nearest: &[&[String]], index: usize, count: Option<u32>) -> Vec<usize> {
    let own = nearest[index];
    let choosier = nearest.iter().filter(|other| other.len() < own.len());
    let taken = BTreeSet::from_iter(choosier.flat_map(|other| other.iter()));
    let (mut free, rest): (Vec<_>, Vec<_>) =
        (0..own.len()).partition(|at| !taken.contains(&own[*at]));
    let divided = if free.is_empty() { own.len() } else { free.len() };
    free.extend(rest);

    let sharers = |pes: &[&[String]]| pes.iter().filter(|other| **other == own).count();
    let start = |place| place * divided / sharers(nearest);
    let place = sharers(&nearest[..index]);
    let count = count.map_or(start(place + 1) - start(place), |count| count as usize);
    let count = count.clamp(1, own.len().min(MAX_RAILS));
    let mut share = Vec::from_iter(free.into_iter().cycle().skip(start(place)).take(count));
    // Rails pair up by number, so PEs with the same NICs must have them in the same order.
    share.sort_unstable();
    share
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each PE's NICs, which are letters.
    fn shares(nearest: &str, count: Option<u32>) -> String {
        let lists = nearest.split(' ').map(|list| Vec::from_iter(list.chars().map(String::from)));
        let lists = Vec::from_iter(lists);
        let lists = Vec::from_iter(lists.iter().map(Vec::as_slice));
        let own =
            |pe| String::from_iter(share(&lists, pe, count).iter().map(|at| &*lists[pe][*at]));
        Vec::from_iter((0..lists.len()).map(own)).join(" ")
    }

    #[test]
    fn a_pe_takes_the_nearest_nics_that_its_neighbours_leave_free() {
        for (nearest, expected) in [
            ("abcd", "abcd"),
            ("abcd abcd", "ab cd"),
            ("abcd abcd abcd", "a b cd"),
            ("ab ab ab", "a a b"),
            ("ab cd ab", "a cd b"),
            ("abcd b", "acd b"),
            ("ab a b", "ab a b"),
        ] {
            assert_eq!(shares(nearest, None), expected, "{nearest}");
        }
    }

    #[test]
    fn the_setting_gives_fewer_or_more() {
        assert_eq!(shares("abcd abcd", Some(1)), "a c");
        assert_eq!(shares("abcd abcd", Some(3)), "abc acd");
        assert_eq!(shares("ab ab", Some(u32::MAX)), "ab ab");
    }
}
