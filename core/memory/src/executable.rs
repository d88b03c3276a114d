//! This process's executable: where its segments are, for `statics`; and its build id and digest,
//! by which PEs find out whether they run the same program.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::slice;

use libc::{Elf64_Ehdr, Elf64_Phdr};

const NT_GNU_BUILD_ID: u32 = 3;
const CHUNK: usize = 64 << 10;

#[derive(Clone, Copy, Default)]
pub struct Executable {
    /// What the loader added to the headers' addresses.
    bias: usize,
    pub headers: &'static [Elf64_Phdr],
}

/// Whether libc is linked statically.
pub fn holds_libc() -> bool {
    Executable::find().of_type(libc::PT_INTERP).next().is_none()
}

/// A segment's offsets in the executable's file.
fn in_file(header: &Elf64_Phdr) -> Range<usize> {
    header.p_offset as usize..(header.p_offset + header.p_filesz) as usize
}

/// A program header as the file has it.
fn bytes_of(header: &Elf64_Phdr) -> [u8; size_of::<Elf64_Phdr>()] {
    let Elf64_Phdr { p_type, p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align } =
        *header;
    let first = bytemuck::cast([p_type, p_flags]);
    let words: [u64; 7] = [first, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align];
    bytemuck::bytes_of(&words).try_into().expect("a header is seven words")
}

/// The build id among a segment's notes, whose parts are padded to `alignment`.
fn build_id_in(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    loop {
        let [name_len, len, kind]: [u32; 3] = bytemuck::pod_read_unaligned(notes.get(..12)?);
        let name = 12..12 + name_len as usize;
        let start = name.end.next_multiple_of(alignment);
        let value = start..start + len as usize;
        if kind == NT_GNU_BUILD_ID && notes.get(name)? == b"GNU\0" {
            return notes.get(value);
        }
        notes = notes.get(value.end.next_multiple_of(alignment)..)?;
    }
}

impl Executable {
    pub fn find() -> Self {
        unsafe extern "C" fn first(
            info: *mut libc::dl_phdr_info,
            _: usize,
            out: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes an object, whose headers stay mapped, and `find` passed
            // an `Executable`.
            unsafe {
                let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *out.cast() = Executable { bias: (*info).dlpi_addr as usize, headers };
            }
            // The executable comes first, and nothing else is wanted.
            1
        }
        let mut executable = Self::default();
        // SAFETY: `first` treats the pointer as the `Executable` that it is.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut executable).cast()) };
        executable
    }

    pub fn of_type(self, kind: u32) -> impl Iterator<Item = &'static Elf64_Phdr> {
        self.headers.iter().filter(move |header| header.p_type == kind)
    }

    /// A segment's addresses.
    pub fn range(self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    /// The bytes that the loader has mapped for a segment from the file, if they are read-only.
    fn constant_bytes(self, header: &Elf64_Phdr) -> Option<&'static [u8]> {
        let (start, len) = (self.range(header).start, header.p_filesz as usize);
        let holds = |load: &Elf64_Phdr| {
            load.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
                && self.range(load).contains(&start)
        };
        // SAFETY: the bytes are in a segment that is mapped for good, and only for reading.
        let bytes = || unsafe { slice::from_raw_parts(start as *const u8, len) };
        self.of_type(libc::PT_LOAD).any(holds).then(bytes)
    }

    /// The build id that the linker has given the executable, or nothing.
    pub fn build_id(self) -> Vec<u8> {
        let id = self.of_type(libc::PT_NOTE).find_map(|notes| {
            build_id_in(self.constant_bytes(notes)?, notes.p_align.max(4) as usize)
        });
        id.unwrap_or_default().into()
    }

    /// Opens the executable's file. That fails if it may not be read, or if the program was started
    /// by naming the dynamic loader, whose file /proc then shows.
    fn open(self) -> Option<File> {
        let file = File::open("/proc/self/exe").ok()?;
        let ours = Vec::from_iter(self.headers.iter().flat_map(bytes_of));
        let (mut at, mut theirs) = ([0; 8], vec![0; ours.len()]);
        file.read_exact_at(&mut at, std::mem::offset_of!(Elf64_Ehdr, e_phoff) as u64).ok()?;
        file.read_exact_at(&mut theirs, u64::from_ne_bytes(at)).ok()?;
        (theirs == ours).then_some(file)
    }

    /// A hash of the loaded segments, which hold no symbols or debug information. It leaves out the
    /// headers and the notes, which `strip` and a build in another folder change.
    ///
    /// It reads the file, because a debugger puts its breakpoints in memory. If the file cannot be
    /// read it hashes the read-only segments in memory, and so misses the variables' initial
    /// values.
    pub fn digest(self) -> u64 {
        let headers = 0..size_of::<Elf64_Ehdr>() + size_of_val(self.headers);
        let ignored = Vec::from_iter(self.of_type(libc::PT_NOTE).map(in_file).chain([headers]));
        let (file, mut hasher, mut buffer) = (self.open(), DefaultHasher::new(), vec![0; CHUNK]);
        for segment in self.of_type(libc::PT_LOAD) {
            hasher.write_u64(segment.p_vaddr);
            hasher.write_u64(segment.p_memsz);
            let (whole, mapped) = (in_file(segment), self.constant_bytes(segment));
            for start in whole.clone().step_by(CHUNK) {
                let chunk = &mut buffer[..CHUNK.min(whole.end - start)];
                if file.as_ref().is_none_or(|file| file.read_exact_at(chunk, start as u64).is_err())
                {
                    let Some(mapped) = mapped else { break };
                    chunk.copy_from_slice(&mapped[start - whole.start..][..chunk.len()]);
                }
                let len = chunk.len();
                let within = |offset: usize| offset.saturating_sub(start).min(len);
                ignored.iter().for_each(|it| chunk[within(it.start)..within(it.end)].fill(0));
                hasher.write(chunk);
            }
        }
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(name: &[u8], kind: u32, value: &[u8]) -> Vec<u8> {
        let mut note = bytemuck::bytes_of(&[name.len() as u32, value.len() as u32, kind]).to_vec();
        for part in [name, value] {
            note.extend(part);
            note.resize(note.len().next_multiple_of(4), 0);
        }
        note
    }

    #[test]
    fn the_running_executable_is_recognised_in_its_file() {
        assert!(Executable::find().open().is_some());
    }

    #[test]
    fn the_build_id_is_found_behind_other_notes() {
        let others = [note(b"GNU\0", 1, b"abi"), note(b"stapsdt\0", 3, b"probe")].concat();
        let all = [others.clone(), note(b"GNU\0", 3, b"the id")].concat();
        assert_eq!(build_id_in(&all, 4), Some(&b"the id"[..]));
        assert_eq!(build_id_in(&others, 4), None);
        assert_eq!(build_id_in(&all[..all.len() - 4], 4), None);
    }
}
