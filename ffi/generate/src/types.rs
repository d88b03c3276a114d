//! The element types, and the sets of them that the specification gives each family.

pub struct Type {
    /// The type as it is spelled in a routine's name.
    pub name: &'static str,
    pub c: &'static str,
    /// For a typedef, the type behind it on 64-bit Linux. `_Generic` cannot tell the two apart.
    pub underlying: &'static str,
    sets: u32,
}

pub const RMA: u32 = 1 << 0;
pub const AMO: u32 = 1 << 1;
/// Types that can be fetched, set and swapped, beside those of `AMO`.
pub const FLOATING_AMO: u32 = 1 << 2;
pub const BITWISE_AMO: u32 = 1 << 3;
/// Types that can be waited on, beside those of `AMO`.
pub const SHORT_WAIT: u32 = 1 << 4;
pub const BITWISE_REDUCE: u32 = 1 << 5;
pub const COMPLEX: u32 = 1 << 6;
/// The types of the deprecated waits and reductions.
pub const OLD_INTEGER: u32 = 1 << 7;
pub const OLD_REAL: u32 = 1 << 8;
/// Types that have bitwise atomics only in other libraries.
pub const SIGNED_BITWISE_AMO: u32 = 1 << 9;

const INTEGER: u32 = RMA | BITWISE_REDUCE;

const fn plain(name: &'static str, c: &'static str, sets: u32) -> Type {
    Type { name, c, underlying: c, sets }
}

const fn typedef(name: &'static str, c: &'static str, underlying: &'static str, sets: u32) -> Type {
    Type { name, c, underlying, sets }
}

const TYPES: &[Type] = &[
    plain("float", "float", RMA | FLOATING_AMO | OLD_REAL),
    plain("double", "double", RMA | FLOATING_AMO | OLD_REAL),
    plain("longdouble", "long double", RMA | OLD_REAL),
    plain("char", "char", RMA),
    plain("schar", "signed char", RMA),
    plain("short", "short", INTEGER | SHORT_WAIT | OLD_INTEGER),
    plain("int", "int", INTEGER | AMO | OLD_INTEGER | SIGNED_BITWISE_AMO),
    plain("long", "long", INTEGER | AMO | OLD_INTEGER | SIGNED_BITWISE_AMO),
    plain("longlong", "long long", INTEGER | AMO | OLD_INTEGER | SIGNED_BITWISE_AMO),
    plain("uchar", "unsigned char", INTEGER),
    plain("ushort", "unsigned short", INTEGER | SHORT_WAIT),
    plain("uint", "unsigned int", INTEGER | AMO | BITWISE_AMO),
    plain("ulong", "unsigned long", INTEGER | AMO | BITWISE_AMO),
    plain("ulonglong", "unsigned long long", INTEGER | AMO | BITWISE_AMO),
    typedef("int8", "int8_t", "signed char", INTEGER),
    typedef("int16", "int16_t", "short", INTEGER),
    typedef("int32", "int32_t", "int", INTEGER | AMO | BITWISE_AMO),
    typedef("int64", "int64_t", "long", INTEGER | AMO | BITWISE_AMO),
    typedef("uint8", "uint8_t", "unsigned char", INTEGER),
    typedef("uint16", "uint16_t", "unsigned short", INTEGER),
    typedef("uint32", "uint32_t", "unsigned int", INTEGER | AMO | BITWISE_AMO),
    typedef("uint64", "uint64_t", "unsigned long", INTEGER | AMO | BITWISE_AMO),
    typedef("size", "size_t", "unsigned long", INTEGER | AMO),
    typedef("ptrdiff", "ptrdiff_t", "long", RMA | AMO),
    plain("complexf", "float _Complex", COMPLEX),
    plain("complexd", "double _Complex", COMPLEX),
];

/// The types that are in any of the sets.
pub fn members(sets: u32) -> impl Iterator<Item = &'static Type> {
    TYPES.iter().filter(move |member| member.sets & sets != 0)
}
