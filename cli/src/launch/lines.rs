//! Merges byte streams so that no line holds bytes of two of them. `output` uses it for the PEs'.

use std::io::{self, Write};

/// An unfinished line is held back until it is this long.
const LONGEST_LINE: usize = 1 << 20;

pub struct Merger<W> {
    sink: W,
    /// For each stream, what followed its last newline and has not been written.
    held: Vec<Vec<u8>>,
    /// What starts each line of each stream.
    tags: Vec<String>,
    /// If the last thing written was an unfinished line, the stream that it came from.
    mid_line: Option<usize>,
}

impl<W: Write> Merger<W> {
    pub fn new(sink: W, tags: Vec<String>) -> Self {
        Self { sink, held: vec![Vec::new(); tags.len()], tags, mid_line: None }
    }

    pub fn push(&mut self, stream: usize, bytes: &[u8]) -> io::Result<()> {
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let (lines, rest) = bytes.split_at(whole);
        if !lines.is_empty() {
            self.held[stream].extend_from_slice(lines);
            self.release(stream)?;
        }
        self.held[stream].extend_from_slice(rest);
        if self.held[stream].len() > LONGEST_LINE {
            self.release(stream)?;
        }
        Ok(())
    }

    pub fn holds(&self, stream: usize) -> bool {
        !self.held[stream].is_empty()
    }

    /// Writes what `stream` holds, whether or not it ends a line.
    pub fn release(&mut self, stream: usize) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.held[stream]);
        let Some(&last) = bytes.last() else { return Ok(()) };
        if self.mid_line.is_some_and(|other| other != stream) {
            self.sink.write_all(b"\n")?;
        }
        let continues = self.mid_line == Some(stream);
        self.mid_line = (last != b'\n').then_some(stream);
        let tag = self.tags[stream].as_bytes();
        if tag.is_empty() {
            return self.sink.write_all(&bytes);
        }
        let lines = bytes.split_inclusive(|byte| *byte == b'\n');
        let pieces = lines.flat_map(|line| [tag, line]).skip(continues.into());
        self.sink.write_all(&Vec::from_iter(pieces).concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_lines_are_kept_apart() {
        let mut merger = Merger::new(Vec::new(), vec![String::new(); 2]);
        for (stream, piece) in [(0, "a"), (1, "x\ny"), (0, "b\nc"), (1, "z")] {
            merger.push(stream, piece.as_bytes()).unwrap();
        }
        merger.release(0).unwrap();
        merger.release(1).unwrap();
        assert_eq!(merger.sink, b"x\nab\nc\nyz");
    }

    #[test]
    fn each_line_has_one_tag_however_it_is_cut() {
        let mut merger = Merger::new(Vec::new(), vec!["0:".into(), "1:".into()]);
        for (stream, piece) in [(0, "a"), (0, "b\n\nc"), (1, "x\n"), (0, "d\n")] {
            merger.push(stream, piece.as_bytes()).unwrap();
            merger.release(stream).unwrap();
        }
        assert_eq!(merger.sink, b"0:ab\n0:\n0:c\n1:x\n0:d\n");
    }

    #[test]
    fn an_endless_line_passes_unchanged_in_bounded_memory() {
        let mut merger = Merger::new(Vec::new(), vec![String::new()]);
        for _ in 0..64 {
            merger.push(0, &[7; 1 << 16]).unwrap();
            assert!(merger.held[0].len() <= LONGEST_LINE);
        }
        merger.release(0).unwrap();
        assert_eq!(merger.sink, vec![7; 64 << 16]);
    }
}
