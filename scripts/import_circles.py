"""Fails if source files import each other in a circle. A re-export counts for the file that it comes from."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
Names = tuple[str, ...]


def expand(tree: str) -> Iterator[Names]:
    """The paths in a `use` tree such as `a::{b, c::{self, d}}`."""
    prefixes: list[Names] = [()]
    path: Names = ()
    for token in re.findall(r"\w+|[{},*]", re.sub(r"\bas \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}" and path:
            yield prefixes[-1] + path
        if token == "}":
            prefixes.pop()
        path = () if token in "{,}" else (*path, token)


class Crate:
    def __init__(self, folder: Path, others: list[Path]) -> None:
        self.files: dict[Names, Path] = {}
        for file in folder.rglob("*.rs"):
            names = file.relative_to(folder).with_suffix("").parts
            is_elsewhere = any(other in file.parents for other in others if folder in other.parents)
            if not is_elsewhere and not {"tests", "testing", "main"} & set(names):
                self.files[names[:-1] if names[-1] in ("mod", "lib") else names] = file

    def code(self, module: Names) -> str:
        text = self.files[module].read_text().split("#[cfg(test)]\nmod tests {")[0]
        return re.sub(r"//.*", "", text)

    def paths(self, module: Names, are_exported: bool) -> Iterator[Names]:
        code = self.code(module)
        for public, tree in re.findall(r"^ *(pub(?:\(.*?\))? )?use ([^;]*);", code, re.MULTILINE):
            if bool(public) == are_exported:
                yield from expand(tree)
        if not are_exported:
            rest = re.sub(r"\buse [^;]*;|pub\(.*?\)", "", code)
            for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", rest):
                yield tuple(path.split("::"))

    def source(self, module: Names, path: Names) -> Names | None:
        """The module that defines what `path` names in `module`, if that is in this crate."""
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in self.files:
            return None
        for name in path:
            if name in ("crate", "super"):
                module = () if name == "crate" else module[:-1]
            elif (*module, name) in self.files:
                module = (*module, name)
            elif name != "self":
                exported = self.paths(module, are_exported=True)
                return next((self.source(module, it) for it in exported if it[-1] == name), module)
        return module

    def imports(self) -> dict[Path, set[Path]]:
        graph = {}
        for module, file in self.files.items():
            sources = {self.source(module, path) for path in self.paths(module, are_exported=False)}
            graph[file] = {self.files[it] for it in sources if it is not None and it != module}
        return graph


def crates() -> list[Crate]:
    """Cargo itself allows no circle among them."""
    folders = [file.parent for top in ("src", "cli/src") for file in (ROOT / top).rglob("lib.rs")]
    return [Crate(folder, folders) for folder in folders]


def main() -> None:
    for crate in crates():
        try:
            TopologicalSorter(crate.imports()).prepare()
        except CycleError as error:
            files = [str(file.relative_to(ROOT)) for file in reversed(error.args[1])]
            sys.exit("These files import each other: " + " -> ".join(files))


if __name__ == "__main__":
    main()
