//! The types of elements, under each protocol's names, and their values as Python's numbers.

use std::ffi::CStr;
use std::fmt;

use half::{bf16, f16};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyComplex;

use crate::call::Call;

/// `kind` is `i`, `u`, `f`, `b` (bfloat16) or `c` as in the library, `?` for bool, or `V` for
/// anything else, which can only be copied.
#[derive(Clone, Copy, PartialEq)]
pub struct Dtype {
    pub kind: u8,
    pub width: usize,
}

/// Each type's name, kind and width, and its format in the buffer protocol.
const TYPES: [(&str, u8, usize, Option<&CStr>); 15] = [
    ("bool", b'?', 1, Some(c"?")),
    ("int8", b'i', 1, Some(c"b")),
    ("int16", b'i', 2, Some(c"h")),
    ("int32", b'i', 4, Some(c"i")),
    ("int64", b'i', 8, Some(c"l")),
    ("uint8", b'u', 1, Some(c"B")),
    ("uint16", b'u', 2, Some(c"H")),
    ("uint32", b'u', 4, Some(c"I")),
    ("uint64", b'u', 8, Some(c"L")),
    ("float16", b'f', 2, Some(c"e")),
    ("bfloat16", b'b', 2, None),
    ("float32", b'f', 4, Some(c"f")),
    ("float64", b'f', 8, Some(c"d")),
    ("complex64", b'c', 8, Some(c"Zf")),
    ("complex128", b'c', 16, Some(c"Zd")),
];

/// The kinds by DLPack's type code. Its code 3 is an opaque handle.
const DLPACK_KINDS: &[u8] = b"iufVbc?";

impl Dtype {
    pub const BYTE: Self = Self { kind: b'u', width: 1 };
    pub const SIGNAL: Self = Self { kind: b'u', width: 8 };

    pub fn named(call: Call, name: &str) -> PyResult<Self> {
        let found = TYPES.iter().find(|row| row.0 == name);
        found.map(|&(_, kind, width, _)| Self { kind, width }).ok_or_else(|| {
            let names = TYPES.map(|row| row.0).join(", ");
            call.wrong_type(format_args!("dtype {name} is not offered; use one of {names}"))
        })
    }

    pub fn of_object(call: Call, dtype: &Bound<PyAny>) -> PyResult<Self> {
        let name = call.py.import("symheap._interop")?.call_method1("dtype_name", (dtype,))?;
        Self::named(call, &name.extract::<String>()?)
    }

    /// `None` if the elements hold Python objects.
    #[inline]
    pub fn of_format(format: &[u8], width: usize) -> Option<Self> {
        let kind = match format {
            [b'@' | b'=' | b'<', rest @ ..] => return Self::of_format(rest, width),
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => b'i',
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N' | b'c'] => b'u',
            [b'e' | b'f' | b'd'] => b'f',
            [b'Z', b'f' | b'd'] => b'c',
            [b'?'] => b'?',
            // The names of a record's fields stand between colons.
            _ if format.split(|c| *c == b':').step_by(2).any(|part| part.contains(&b'O')) => {
                return None;
            }
            _ => b'V',
        };
        Some(Self { kind, width })
    }

    /// From an array interface, whose `typestr` does not tell bfloat16 from any two bytes. `None` if
    /// the elements hold Python objects.
    pub fn of_typestr(typestr: &str, name: Option<&str>) -> Option<Self> {
        let width = typestr.get(2..)?.split('[').next()?.parse().ok()?;
        let kind = match typestr.as_bytes() {
            _ if name == Some("bfloat16") => b'b',
            [b'<' | b'|' | b'=', kind @ (b'i' | b'u' | b'f' | b'c'), ..] => *kind,
            [_, b'b', ..] => b'?',
            _ if typestr.contains('O') || name.is_some_and(|name| name.contains("'O'")) => {
                return None;
            }
            _ => b'V',
        };
        Some(Self { kind, width })
    }

    pub fn of_dlpack(code: u8, bytes: usize) -> Self {
        Self { kind: *DLPACK_KINDS.get(usize::from(code)).unwrap_or(&b'V'), width: bytes }
    }

    pub fn dlpack_code(self) -> u8 {
        DLPACK_KINDS.iter().position(|kind| *kind == self.kind).unwrap_or_default() as u8
    }

    fn row(self) -> Option<&'static (&'static str, u8, usize, Option<&'static CStr>)> {
        TYPES.iter().find(|row| (row.1, row.2) == (self.kind, self.width))
    }

    pub fn format(self) -> Option<&'static CStr> {
        self.row()?.3
    }

    /// As the array interfaces write it. They know bfloat16 only as two bytes.
    pub fn typestr(self) -> String {
        match self.kind {
            b'?' => "|b1".into(),
            b'b' => "<V2".into(),
            kind => format!("<{}{}", kind as char, self.width),
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind, b'i' | b'u')
    }

    /// A number's bits as an element.
    #[inline]
    pub fn encode(self, call: Call, value: &Bound<PyAny>) -> PyResult<u128> {
        let refuse = |_| call.wrong_type(format_args!("{value:?} is not a value of {self}"));
        let real = |width, value: f64| match width {
            2 => u128::from(f16::from_f64(value).to_bits()),
            4 => (value as f32).to_bits().into(),
            _ => value.to_bits().into(),
        };
        Ok(match self.kind {
            b'?' => value.is_truthy()?.into(),
            b'f' => real(self.width, value.extract().map_err(refuse)?),
            b'b' => bf16::from_f64(value.extract().map_err(refuse)?).to_bits().into(),
            b'c' => {
                let value = call.py.get_type::<PyComplex>().call1((value,)).map_err(refuse)?;
                let (value, part) = (value.cast::<PyComplex>()?, self.width / 2);
                real(part, value.real()) | real(part, value.imag()) << (8 * part)
            }
            _ => {
                let short = value.extract::<i64>().map(i128::from);
                let number = short.or_else(|_| value.extract::<i128>()).map_err(refuse)?;
                let span = 1i128 << (8 * self.width);
                let least = if self.kind == b'i' { -span / 2 } else { 0 };
                if !(least..least + span).contains(&number) {
                    let most = least + span - 1;
                    return Err(call.invalid(format_args!(
                        "{number} does not fit {self}; pass a value from {least} to {most}"
                    )));
                }
                (number & (span - 1)) as u128
            }
        })
    }

    /// The number that an element's bits are.
    #[inline]
    pub fn decode(self, py: Python, bits: u128) -> PyResult<Py<PyAny>> {
        let real = |width, bits: u128| match width {
            2 => f16::from_bits(bits as u16).to_f64(),
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits as u64),
        };
        match self.kind {
            b'?' => (bits != 0).into_py_any(py),
            b'f' => real(self.width, bits).into_py_any(py),
            b'b' => bf16::from_bits(bits as u16).to_f64().into_py_any(py),
            b'c' => {
                let part = self.width / 2;
                PyComplex::from_doubles(py, real(part, bits), real(part, bits >> (8 * part)))
                    .into_py_any(py)
            }
            b'i' => {
                let unused = 64 - 8 * self.width;
                ((bits as i64) << unused >> unused).into_py_any(py)
            }
            _ => (bits as u64).into_py_any(py),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.row() {
            Some(row) => formatter.write_str(row.0),
            None => write!(formatter, "opaque {}-byte elements", self.width),
        }
    }
}
