//! The comparisons of `wait_until` and `test`.

use std::cmp::Ordering;

use crate::error::{Error, Result};

/// How a word is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    /// The word equals the value.
    Equal = 1,
    /// The word differs from the value.
    NotEqual,
    /// The word is above the value.
    Greater,
    /// The word is above or at the value.
    GreaterOrEqual,
    /// The word is below the value.
    Less,
    /// The word is below or at the value.
    LessOrEqual,
}

impl Compare {
    #[inline]
    pub fn from_code(code: i32) -> Result<Self> {
        use Compare::*;
        let all = [Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual];
        match all.get((code as usize).wrapping_sub(1)) {
            Some(compare) => Ok(*compare),
            None => Err(Error::Comparison(code)),
        }
    }

    pub fn symbol(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize - 1]
    }

    #[inline]
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
        }
    }
}
