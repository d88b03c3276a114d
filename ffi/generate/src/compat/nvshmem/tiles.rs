//! NVSHMEM's routines on tiles. They are templates in the namespace `nvshmemx`, over those of
//! `include/symheap/nvshmem/tiles.hpp`.

/// A routine for one thread. It also has a form for each kind of group.
pub struct Tile {
    pub name: String,
    /// The template's parameters.
    generics: String,
    parameters: String,
    /// A call, up to where the group would be named.
    call: String,
}

pub fn all() -> Vec<Tile> {
    const TILES: &str = "$NV::tiles_of(src, dst, start, boundary)";
    const PE: &str = "int pe, ";
    let tile = |name: &str, last: &str, call: String| {
        let on_team = last != PE;
        let (team, algorithm) = if on_team { ("nvshmem_team_t team, ", "coll_") } else { ("", "") };
        Tile {
            name: format!("tile_{name}"),
            generics: format!("class Src, class Dst, class Point, tile_{algorithm}algo_t algo"),
            parameters: format!("{team}Src src, Dst dst, Point start, Point boundary, {last}"),
            call,
        }
    };
    let mut tiles = vec![
        tile("put", PE, format!("move_tile<$NV::Routine::PutNbi>({TILES}, pe")),
        tile("get", PE, format!("move_tile<$NV::Routine::GetNbi>({TILES}, pe")),
        tile("broadcast", "", format!("spread_tile<false>({TILES}, team")),
        tile("allgather", "", format!("spread_tile<true>({TILES}, team")),
    ];
    for op in ["Sum", "Max", "Min"] {
        let forms = [
            ("reduce", "", "FOR_ALL<algo>", "-1"),
            ("reduce", "int root, ", "FOR_ALL<algo>", "root"),
            ("rooted_reduce", "int root, ", "Reducer::RootForItself", "root"),
        ];
        tiles.extend(forms.map(|(name, last, reducer, root)| {
            let how = format!("symheap::detail::Reduction::{op}, $NV::{reducer}");
            let call = format!("reduce_tile<{how}>({TILES}, team, {root}");
            tile(&format!("{}_{name}", op.to_lowercase()), last, call)
        }));
    }
    tiles.push(Tile {
        name: "tile_collective_wait".into(),
        generics: "tile_coll_algo_t algo".into(),
        parameters: "nvshmem_team_t team, ".into(),
        call: "await_tiles<algo>(team".into(),
    });
    tiles
}

pub fn definitions() -> String {
    let named = |group| (format!("_{group}"), format!(", $NV::{group}()"));
    let groups = [Default::default(), named("warp"), named("warpgroup"), named("block")];
    let mut text = String::new();
    for Tile { name, generics, parameters, call } in all() {
        // The last parameter is for flags, of which NVSHMEM defines none.
        text.extend(groups.iter().map(|(suffix, group)| {
            format!(
                "template <{generics}> SYMHEAP_KERNEL_ int {name}{suffix}({parameters}uint64_t) \
                 {{ return $NV::{call}{group}); }}\n"
            )
        }));
    }
    text.replace("$NV", "SYMHEAP_NV_")
}
