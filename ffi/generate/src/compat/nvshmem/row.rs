//! A family of NVSHMEM's routines, and the functions that it stands for.

use crate::types;

/// A family's forms are a set of these bits. This form is for one thread of a kernel only.
pub const DEVICE: u8 = 1;
/// The form that one thread of a kernel, or the host, calls.
pub const BOTH: u8 = 2;
/// The `_warp` and `_block` forms.
pub const GROUPS: u8 = 4;
/// The `_on_stream` form.
pub const STREAM: u8 = 8;
/// The form that only the host calls.
pub const HOST: u8 = 16;
/// The `_warpgroup` form.
pub const WARPGROUP: u8 = 32;

/// A set of types beside those of the type table: CUDA's half and bfloat16.
pub const HALVES: u32 = 1 << 31;

/// One row of the table: a prototype without its prefix, with the placeholders of a `Family`.
///
/// Each form forwards to our routine of the same name, unless the row gives an expression. In
/// that, `$ARGS` is the converted arguments, `$ON` the stream, `$ROUTINE` a kernel's name for the
/// routine, and `$NV` the helpers' namespace.
#[derive(Default)]
pub struct Row {
    forms: u8,
    prototype: String,
    types: u32,
    sizes: &'static [&'static str],
    is_extension: bool,
    is_transfer: bool,
    ours: Option<&'static str>,
    host: Option<String>,
    device: Option<String>,
    stream: Option<String>,
}

pub fn row(forms: u8, prototype: impl Into<String>) -> Row {
    Row { forms, prototype: prototype.into(), ..Row::default() }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Host,
    Kernel,
    Stream,
}

/// One type or size of a family.
struct Member {
    name: String,
    /// Our host routine, without its prefix or its type.
    on_host: String,
    /// The element type in NVSHMEM's prototype.
    theirs: &'static str,
    /// The element type in our host routine.
    plain: &'static str,
    /// The element type in our templates for kernels and streams.
    ours: String,
}

impl Row {
    pub fn typed(self, types: u32) -> Self {
        Self { types, ..self }
    }

    pub fn also(self, forms: u8) -> Self {
        Self { forms: self.forms | forms, ..self }
    }

    pub fn sized(self, sizes: &'static [&'static str]) -> Self {
        Self { sizes, ..self }
    }

    /// Makes the plain form start with `nvshmemx_`, as the other forms always do.
    pub fn extension(self) -> Self {
        Self { is_extension: true, ..self }
    }

    /// Has one thread of a kernel use `include/symheap/nvshmem/transfers.hpp`.
    pub fn transfer(self) -> Self {
        Self { is_transfer: true, ..self }
    }

    /// Gives the routine's name in symheap's API for kernels, where that is not NVSHMEM's.
    pub fn named(self, ours: &'static str) -> Self {
        Self { ours: Some(ours), ..self }
    }

    pub fn host(self, call: impl Into<String>) -> Self {
        Self { host: Some(call.into()), ..self }
    }

    pub fn device(self, call: impl Into<String>) -> Self {
        Self { device: Some(call.into()), ..self }
    }

    pub fn stream(self, call: impl Into<String>) -> Self {
        Self { stream: Some(call.into()), ..self }
    }

    /// The return type, the name and the parameters.
    fn parts(&self) -> (&str, &str, &str) {
        let (head, parameters) = self.prototype.split_once('(').expect("a prototype");
        let (returns, name) = split_name(head);
        (returns, name, parameters.strip_suffix(')').expect("a prototype"))
    }

    fn generic_name(&self) -> String {
        self.ours.map_or(self.parts().1.replace("TYPE_", "").replace("SIZE", ""), String::from)
    }

    /// How a kernel names the routine.
    fn routine(&self) -> String {
        format!("$NV::Routine::{}", camel_case(&self.generic_name()))
    }

    fn members(&self) -> Vec<Member> {
        let name = self.parts().1;
        let typed = |member| name.replace("TYPE", member).replace("SIZE", "");
        let generic = name.replace("TYPE_", "").replace("SIZE", "");
        let plain = |name: String, theirs, ours| Member {
            on_host: if theirs == "void" { name.clone() } else { generic.clone() },
            name,
            theirs,
            plain: theirs,
            ours,
        };
        let standard = types::members(self.types)
            .filter(|member| member.name != "longdouble")
            .map(|member| plain(typed(member.name), member.c, member.c.into()));
        let halves = [("half", "__half"), ("bfloat16", "__nv_bfloat16")]
            .into_iter()
            .filter(|_| self.types & HALVES != 0)
            .map(|(name, theirs)| Member {
                name: typed(name),
                on_host: generic.clone(),
                theirs,
                plain: "uint16_t",
                ours: format!("symheap::{name}"),
            });
        let sized = self.sizes.iter().map(|size| {
            let width = size.parse().map_or(1, |bits: usize| bits / 8);
            let name = name.replace("TYPE_", "").replace("SIZE", size);
            plain(name, "void", format!("$NV::Unit<{width}>"))
        });
        let single = (self.types == 0).then(|| plain(name.into(), "", String::new()));
        standard.chain(halves).chain(sized).chain(single).collect()
    }

    fn prefix(&self) -> &'static str {
        if self.is_extension { "nvshmemx" } else { "nvshmem" }
    }

    /// The names that the manual gives the row's routines, each with its forms.
    pub fn families(&self) -> Vec<(String, u8)> {
        let name = self.parts().1;
        let typed = (self.types != 0 || self.sizes.is_empty()).then(|| name.replace("SIZE", ""));
        let size = if self.sizes == ["mem"] { "mem" } else { "SIZE" };
        let sized =
            (!self.sizes.is_empty()).then(|| name.replace("TYPE_", "").replace("SIZE", size));
        let names = typed.into_iter().chain(sized);
        names.map(|name| (format!("{}_{name}", self.prefix()), self.forms)).collect()
    }

    fn argument(&self, parameter: &str, place: Place, theirs: &str, element: &str) -> String {
        let (kind, name) = split_name(parameter);
        let routine = match place {
            Place::Kernel => self.routine(),
            _ => "__func__".into(),
        };
        match (kind, name) {
            ("nvshmem_team_t ", _) if place == Place::Kernel => {
                format!("symheap::detail::team_numbered({name})")
            }
            ("nvshmem_team_t ", _) => format!("$NV::team({routine}, {name})"),
            (_, "cmp") => format!("$NV::comparison({routine}, cmp)"),
            (_, "sig_op") => format!("$NV::signal_op({routine}, sig_op)"),
            _ if theirs == element || !kind.contains("$T") => name.into(),
            ("$T ", _) => format!("$NV::as<{element}>({name})"),
            _ => format!("reinterpret_cast<{}>({name})", kind.replace("$T", element)),
        }
    }

    /// The expression that does a routine's work.
    fn call(&self, member: &Member, place: Place, group: Option<&str>) -> String {
        let (returns, _, parameters) = self.parts();
        let (given, callee, element) = match place {
            Place::Host => (&self.host, format!("$NV::named::{}", member.on_host), member.plain),
            Place::Kernel if self.is_transfer && group.is_none() => {
                (&None, "$NV::transfer<$ROUTINE>".into(), &*member.ours)
            }
            Place::Kernel => {
                (&self.device, format!("symheap::{}", self.generic_name()), &*member.ours)
            }
            Place::Stream => (&self.stream, format!("$ON.{}", self.generic_name()), &*member.ours),
        };
        let arguments = parameters
            .split_terminator(", ")
            .map(|parameter| self.argument(parameter, place, member.theirs, element))
            .chain(group.map(|group| format!("$NV::{group}()")));
        let routine = if place == Place::Host { "__func__, " } else { "" };
        let call = given
            .clone()
            .unwrap_or(format!("{callee}({routine}$ARGS)"))
            .replace("$ARGS", &Vec::from_iter(arguments).join(", "))
            .replace(", )", ")")
            .replace("$ROUTINE", &self.routine())
            .replace("$ON", "$NV::on(__func__, stream)");
        match returns {
            "$T " if element != member.theirs => format!("$NV::as<$T>({call})"),
            "int " if place == Place::Stream => format!("({call}, 0)"),
            _ => call,
        }
    }

    /// Appends the functions that the host can call, and those that only kernels can.
    pub fn define(&self, on_host: &mut String, in_kernels: &mut String) {
        let (returns, _, parameters) = self.parts();
        let prefix = self.prefix();
        for member in self.members() {
            let name = &member.name;
            let call = |place, group| self.call(&member, place, group);
            let function = |kind, name: String, parameters: &str, call: String| {
                format!("SYMHEAP_{kind}_ {returns}{name}({parameters}) {{ return {call}; }}\n")
                    .replace("$T", member.theirs)
                    .replace("$NV", "SYMHEAP_NV_")
            };
            let plain = |kind, call| function(kind, format!("{prefix}_{name}"), parameters, call);
            if self.forms & BOTH != 0 {
                let [kernel, host] = [Place::Kernel, Place::Host].map(|place| call(place, None));
                let kind = if self.is_transfer { "LAZY" } else { "BOTH" };
                *on_host += &plain(kind, format!("SYMHEAP_EITHER_({kernel}, {host})"));
            }
            if self.forms & HOST != 0 {
                *on_host += &plain("HOST", call(Place::Host, None));
            }
            if self.forms & DEVICE != 0 {
                *in_kernels += &plain("KERNEL", call(Place::Kernel, None));
            }
            let groups = [("warp", GROUPS), ("warpgroup", WARPGROUP), ("block", GROUPS)];
            for (group, _) in groups.into_iter().filter(|(_, form)| self.forms & form != 0) {
                let call = call(Place::Kernel, Some(group));
                *in_kernels +=
                    &function("KERNEL", format!("nvshmemx_{name}_{group}"), parameters, call);
            }
            if self.forms & STREAM != 0 {
                let parameters = format!("{parameters}, cudaStream_t stream");
                let (name, call) =
                    (format!("nvshmemx_{name}_on_stream"), call(Place::Stream, None));
                *on_host += &function("HOST", name, parameters.trim_start_matches(", "), call);
            }
        }
    }
}

/// A declaration's type, and its name.
fn split_name(declaration: &str) -> (&str, &str) {
    declaration.split_at(declaration.rfind([' ', '*']).expect("a type") + 1)
}

fn camel_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}
