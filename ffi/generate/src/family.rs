//! A *family* is a routine for all its types, sizes and contexts. This module expands one into its
//! C functions.

use crate::types;

/// One row of the table: a prototype and a body, with placeholders.
///
/// In the name, `TYPE` becomes a type's name and `SIZE` a width in bits or `mem`. Elsewhere `$T`
/// becomes the type, and `$W` its width in bytes. The body can use `routine`, which is the
/// function's name, `ctx`, and the helpers of `helpers.h`.
#[derive(Clone, Default)]
pub struct Family {
    prototype: String,
    body: String,
    pub types: u32,
    pub sizes: &'static [&'static str],
    pub has_context: bool,
    pub has_generic: bool,
    old_name: Option<&'static str>,
    /// Whether a program may define these names itself, as it may any that the specification lacks.
    pub yields: bool,
}

pub fn family(prototype: impl Into<String>, body: impl Into<String>) -> Family {
    Family { prototype: prototype.into(), body: body.into(), ..Family::default() }
}

/// One C function of a family, with the placeholders filled in.
pub struct Function {
    pub returns: String,
    pub name: String,
    pub parameters: String,
    pub body: String,
    pub takes_context: bool,
    pub yields: bool,
    /// The element type by which a generic name selects this function.
    pub underlying: Option<&'static str>,
}

impl Family {
    /// Makes one function for each type in the sets, and a generic name that selects one.
    pub fn typed(self, types: u32) -> Self {
        Self { types, has_generic: true, ..self }
    }

    pub fn without_generic(self) -> Self {
        Self { has_generic: false, ..self }
    }

    /// Makes one function on `void` for each size.
    pub fn sized(self, sizes: &'static [&'static str]) -> Self {
        Self { sizes, ..self }
    }

    /// Adds each function again as `shmem_ctx_...`, with a context before its other parameters.
    pub fn with_context(self) -> Self {
        Self { has_context: true, ..self }
    }

    /// Gives a family without types a generic name, which selects the form with or without a
    /// context.
    pub fn with_generic(self) -> Self {
        Self { has_generic: true, ..self }
    }

    /// Adds a deprecated name, which has no form with a context.
    pub fn formerly(self, name: &'static str) -> Self {
        Self { old_name: Some(name), ..self }
    }

    pub fn yielding(self) -> Self {
        Self { yields: true, ..self }
    }

    /// The same routines, with `from` replaced in their names.
    pub fn renamed(self, from: &str, to: &str) -> Self {
        Self { prototype: self.prototype.replacen(from, to, 1), ..self }
    }

    /// The family, followed by a copy under its deprecated name if it has one.
    pub fn with_deprecated(self) -> impl Iterator<Item = Self> {
        let deprecated = self.old_name.map(|old| Self {
            prototype: self.prototype.replacen(self.parts().1, old, 1),
            has_context: false,
            ..self.clone()
        });
        [self].into_iter().chain(deprecated)
    }

    /// The return type, the name and the parameters.
    pub fn parts(&self) -> (&str, &str, &str) {
        let (head, parameters) = self.prototype.rsplit_once('(').expect("a prototype");
        let (returns, name) = head.split_at(head.rfind([' ', '*']).expect("a return type") + 1);
        (returns, name, parameters.strip_suffix(')').expect("a prototype"))
    }

    pub fn generic_name(&self) -> String {
        self.parts().1.replace("TYPE_", "").replace("SIZE", "")
    }

    /// Describes the pointer by whose type a generic name selects: whether a team comes before it,
    /// and whether it points to const.
    pub fn selector(&self) -> (bool, bool) {
        let mut parameters = self.parts().2.split(", ").peekable();
        let after_team = parameters.next_if(|first| first.starts_with("shmem_team_t")).is_some();
        (after_team, parameters.next().is_some_and(|pointer| pointer.starts_with("const")))
    }

    pub fn functions(&self) -> Vec<Function> {
        let (returns, name, parameters) = self.parts();
        let typed = types::members(self.types).map(|member| {
            (
                name.replace("TYPE", member.name).replace("SIZE", ""),
                member.c,
                format!("sizeof({})", member.c),
                Some(member.underlying),
            )
        });
        let sized = self.sizes.iter().map(|size| {
            let width = size.parse().map_or(1, |bits: usize| bits / 8);
            (name.replace("TYPE_", "").replace("SIZE", size), "void", width.to_string(), None)
        });
        let single = (self.types == 0 && self.sizes.is_empty())
            .then(|| (name.into(), "uint64_t", String::new(), Some("uint64_t")));

        let mut functions = Vec::new();
        for (name, c, width, underlying) in typed.chain(sized).chain(single) {
            let fill = |text: &str| text.replace("$T", c).replace("$W", &width);
            let function = |name, parameters: &str, body: &str, takes_context| Function {
                returns: fill(returns),
                name,
                parameters: fill(parameters),
                body: fill(body),
                takes_context,
                yields: self.yields,
                underlying,
            };
            let default = if self.has_context || self.old_name.is_some() {
                "const shmem_ctx_t ctx = SHMEM_CTX_DEFAULT; "
            } else {
                ""
            };
            functions.push(function(
                name.clone(),
                parameters,
                &format!("{default}{}", self.body),
                false,
            ));
            if self.has_context {
                let parameters = format!("shmem_ctx_t ctx, {parameters}");
                let name = name.replacen('_', "_ctx_", 1);
                functions.push(function(
                    name,
                    parameters.trim_end_matches(", void"),
                    &self.body,
                    true,
                ));
            }
        }
        functions
    }
}
