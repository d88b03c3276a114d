#!/usr/bin/env python3
"""Fails if the modules of any crate import each other in a cycle.

A folder counts as one module among its siblings, so two folders may not import each other either.
A re-export is followed to the file that defines the name. An `impl Type` block outside the type's
file counts as an import by that file, because its methods can be called without naming theirs.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

NOT_CODE = re.compile(r'//[^\n]*|\'(?:\\.|[^\\\'])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
INLINE_TESTS = re.compile(
    r"^#\[cfg\((?:all\()?test\b.*\n(?:#.*\n)*mod \w+ \{(?s:.*?)^\}", re.MULTILINE
)
USE = re.compile(r"\buse\s+([^;<]+);")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")
INHERENT_IMPL = re.compile(
    r"^ *impl(?:<[^{]*?>)?\s+([\w:]+)(?:<(?:(?!\bfor\b)[^{])*>)?\s*(?:\{|where\b)", re.MULTILINE
)


def imports(tree: str) -> Iterator[tuple[str, Module]]:
    """Each name that the text of a `use` binds, with its path."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree[: group.start()] + ",".join(items) + tree[group.end() :]
    for item in tree.split(","):
        path, _, alias = item.strip().partition(" as ")
        parts = tuple(path.removesuffix("::self").split("::"))
        yield alias or parts[-1], parts


class Crate:
    def __init__(self, source: Path) -> None:
        self.code: dict[Module, str] = {}
        self.names: dict[Module, list[tuple[str, Module]]] = {}
        for file in sorted(source.rglob("*.rs")):
            parts = file.relative_to(source).with_suffix("").parts
            if parts[0] not in ("bin", "main"):
                module = parts[:-1] if parts[-1] in ("lib", "mod") else parts
                code = NOT_CODE.sub("", INLINE_TESTS.sub("", file.read_text()))
                self.code[module] = code
                self.names[module] = [name for use in USE.findall(code) for name in imports(use)]

    def resolve(self, module: Module, path: Module) -> Module:
        """The module that defines what `path` names in `module`. Other crates count as `module`."""
        if not path:
            return module
        first, rest = path[0], path[1:]
        roots = {"crate": (), "super": module[:-1], "self": module}
        if first in roots:
            return self.resolve(roots[first], rest)
        if (*module, first) in self.code:
            return self.resolve((*module, first), rest)
        imported = dict(self.names.get(module, [])).get(first, (first,))
        return module if imported[0] == first else self.resolve(module, imported + rest)

    def edges(self) -> Iterator[tuple[Module, Module]]:
        for module, code in self.code.items():
            paths = [tuple(path.split("::")) for path in PATH.findall(USE.sub("", code))]
            for path in paths + [path for _, path in self.names[module]]:
                yield module, self.resolve(module, path)
            for name in INHERENT_IMPL.findall(code):
                yield self.resolve(module, tuple(name.split("::"))), module

    def cycles(self) -> Iterator[str]:
        """One cycle from each folder that has any, as the imports that form it."""
        folders: dict[Module, dict[Module, dict[Module, str]]] = {}
        for user, used in self.edges():
            if user != used:
                depth = next((i for i, (a, b) in enumerate(zip(user, used)) if a != b), None)
                depth = min(len(user), len(used)) if depth is None else depth
                siblings = folders.setdefault(user[:depth], {})
                why = " uses ".join("::".join(("crate", *module)) for module in (user, used))
                siblings.setdefault(user[: depth + 1], {})[used[: depth + 1]] = why
        for siblings in folders.values():
            try:
                TopologicalSorter(siblings).prepare()
            except CycleError as error:
                cycle = error.args[1]
                yield "; ".join(siblings[user][cycle[i]] for i, user in enumerate(cycle[1:]))


def main() -> None:
    roots = [root for folder in sys.argv[1:] for root in Path(folder).rglob("src/lib.rs")]
    found = [f"{root.parent}: {cycle}" for root in roots for cycle in Crate(root.parent).cycles()]
    if found or not roots:
        sys.exit("\n".join(found) or "usage: cycles.py FOLDER..., each with crates under it")


if __name__ == "__main__":
    main()
