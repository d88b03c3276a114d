//! Call sites, in a form that means the same in every process, and their names.
//!
//! Only PE 0 reads debug information, and only as the job ends.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Site {
    /// A return address, as an offset in the file of an executable or a shared object.
    Code { object: String, offset: usize },
    /// A file and a line.
    Source(String),
    /// A call whose caller is not known.
    Unknown,
    /// An entry that a kernel put in a ring.
    Ring,
    /// The proxy's sleep.
    Proxy,
}

/// Where this process has mapped its code: the addresses, their offset in a file, and its path.
#[derive(Default)]
pub struct Objects(Vec<(Range<usize>, usize, String)>);

impl Objects {
    /// It avoids `dladdr`, which takes the loader's lock, since a hung thread may hold that.
    pub fn of_this_process() -> Self {
        let mapping = |line: &str| {
            let [range, modes, offset, _, _, path] = *Vec::from_iter(line.splitn(6, ' ')) else {
                return None;
            };
            let number = |text| usize::from_str_radix(text, 16).ok();
            let (start, end) = range.split_once('-').filter(|_| modes.contains('x'))?;
            Some((number(start)?..number(end)?, number(offset)?, path.trim_start().into()))
        };
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        Self(String::from_utf8_lossy(&maps).lines().filter_map(mapping).collect())
    }

    pub(crate) fn site(&self, address: usize) -> Site {
        let mapping = self.0.iter().find(|(range, ..)| range.contains(&address));
        mapping.map_or(Site::Unknown, |(range, offset, path)| Site::Code {
            object: path.clone(),
            offset: offset + (address - range.start),
        })
    }

    fn address(&self, object: &str, offset: usize) -> Option<usize> {
        self.0.iter().filter(|(.., path)| path == object).find_map(|(range, first, _)| {
            Some(range.start + offset.checked_sub(*first)?).filter(|at| range.contains(at))
        })
    }

    /// A file and a line if this process has debug information for the site, and otherwise what it
    /// knows of the function and the object.
    pub(crate) fn name(&self, site: &Site) -> String {
        let (object, offset) = match site {
            Site::Code { object, offset } => (object, *offset),
            Site::Source(line) => return line.clone(),
            Site::Unknown => return "(unknown)".into(),
            Site::Ring => return "(kernels)".into(),
            Site::Proxy => return "(proxy)".into(),
        };
        // One byte back from a return address is the call, whose line addr2line gives.
        let file = object.rsplit('/').next().unwrap_or(object);
        let place = format!("{file}+{:#x}", offset.saturating_sub(1));
        let address = self.address(object, offset);
        let described = address.and_then(|address| symheap_base::Site::Code(address).describe());
        match described.as_ref().and_then(|text| text.split_once(' ')) {
            Some(("at", line)) => from_working_folder(line).into(),
            Some((_, function)) => format!("{function} ({place})"),
            None => place,
        }
    }
}

fn from_working_folder(path: &str) -> &str {
    let folder = std::env::current_dir().unwrap_or_default();
    let rest = folder.to_str().and_then(|folder| path.strip_prefix(folder)?.strip_prefix('/'));
    rest.unwrap_or(path)
}
