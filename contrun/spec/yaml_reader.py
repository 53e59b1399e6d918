"""YAML text to a tree of text. Nothing is converted here, so `1e-4`, `no` and `22:22` stay as typed."""

import re
from collections.abc import Iterator

import yaml

from contrun.spec.problems import MAX_PROBLEMS, RETYPE, Place, Problem, SpecError, quote
from contrun.spec.tree import MAX_DEPTH, MAX_NODES, Node, Null

_MAX_CHARACTERS = 4 << 20
_NULLS = ("~", "null", "Null", "NULL")
_TAGS = {None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map"))}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# The first row whose patterns fit the parser's complaint and the line gives the fix.
_FIXES = (
    ("", r"^ *\t", "indent with spaces, not tabs"),
    ("", r"^(<{7}|={7}|>{7})", "finish the git merge: this line is a conflict marker"),
    ("", r"^```", "remove the ``` lines, which are Markdown"),
    ("escape|hexa?decimal", "", "use single quotes, where a backslash is only a backslash"),
    ("quoted scalar", "", "close the quote"),
    ("flow", r"\$\{", 'inside [ ] or { }, put quotes around a value with ${...}: ["${DATA}:/data"]'),
    ("flow", "", "close the bracket, and put quotes around any value that holds , [ ] { } or ': '"),
    ("mapping values", ": .*:( |$)", "put quotes around the whole value, as it holds ': '"),
    ("alias|anchor|cannot start any token", "", "put quotes around a value that starts with * & % @ or `"),
    ("", r": +[\"'].*[\"'] *\S", "put one pair of quotes around the whole value, or write it under `|`"),
    ("", "", "write `key: value`, with a space after the colon, and line each key up with its neighbours"),
)
_FALSE_SPACE = re.compile(r"(^ *|:|^ *-)(?P<space>[^\S \t]|\u200b)")


def read_yaml(text: str, file: str, problems: list[Problem], numbered: bool = True) -> Node:
    """The tree of the text's one document. Adds to `problems`, and raises where it can't read on."""
    reader = _Reader(text, file, problems, numbered)
    try:
        return reader.document()
    except yaml.MarkedYAMLError as error:
        raise reader.syntax_error(error) from None
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start()) if found else 0
        what = quote(found[0]) if found else "a character"
        raise reader.fatal(line, f"{what} can't stand in YAML", "delete that character") from None


class _Reader:
    """Works from the parser's events, which lets it stop at a limit before anything has exploded."""

    def __init__(self, text: str, file: str, problems: list[Problem], numbered: bool) -> None:
        self.text, self.file, self.problems, self.numbered = text, file, problems, numbered
        self.events: Iterator[yaml.Event] = yaml.parse(text, _LOADER)
        self.anchors: dict[str, Node] = {}
        self.nodes = self.characters = self.line = 0

    def place(self, line: int) -> Place:
        return Place(self.file, line + 1 if self.numbered else None)

    def fatal(self, line: int, message: str, fix: str) -> SpecError:
        return SpecError([*self.problems, Problem(self.place(line), "", message, fix)])

    def too_deep(self) -> SpecError:
        return self.fatal(self.line, f"nested over {MAX_DEPTH} levels deep", "no key needs more than 4")

    def note(self, place: Place, key: str, message: str, fix: str) -> None:
        self.problems.append(Problem(place, key, message, fix))
        if len(self.problems) >= MAX_PROBLEMS:
            raise SpecError(self.problems)

    def syntax_error(self, error: yaml.MarkedYAMLError) -> SpecError:
        complaint = " ".join(filter(None, (error.problem, error.context)))
        if "nesting depth" in complaint:  # some builds of the parser notice before we do
            return self.too_deep()
        # What was left open is noticed only further down, often at the end of the file.
        opened = re.search("flow|simple key|end of stream", complaint)
        mark = error.context_mark if opened and error.context_mark else error.problem_mark
        lines = self.text.rstrip("\n").split("\n")
        line = min(mark.line if mark else 0, len(lines) - 1)
        # A key without its space joins the line below, where the parser then complains.
        for near in range(max(line - 1, 0), line + 1):
            if found := _FALSE_SPACE.search(lines[near][:300]):
                return self.fatal(near, f"{quote(found['space'])} only looks like a space", RETYPE)
        written = lines[line][:300]
        fix = next(
            fix for said, sign, fix in _FIXES if re.search(said, complaint) and re.search(sign, written)
        )
        return self.fatal(line, f"not valid YAML: {complaint}", fix)

    def document(self) -> Node:
        root = Node(None, Place(self.file))
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, 0)
                if root.value is None:
                    root.value = node.value
                elif node.value is not None:
                    fix = "keep one spec in a file: remove the `---` line above, or split the file there"
                    self.note(node.place, "", "a second YAML document starts here", fix)
        return root

    def count(self, value: object, depth: int) -> None:
        self.nodes += 1
        self.characters += len(value) if isinstance(value, str) else 0
        if depth > MAX_DEPTH:
            raise self.too_deep()
        if self.nodes > MAX_NODES or self.characters > _MAX_CHARACTERS:
            message = f"the spec expands to over {MAX_NODES:,} values or 4 MB of text"
            raise self.fatal(self.line, message, "use fewer aliases, and keep data in files")

    def node(self, event: yaml.Event, depth: int) -> Node:
        self.line = event.start_mark.line if event.start_mark else 0
        place = self.place(self.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = f"*{event.anchor} refers to no finished anchor above it"
                raise self.fatal(self.line, message, "put quotes around a value that starts with *")
            return Node(self.copy(self.anchors[event.anchor], depth).value, place)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        self.count(getattr(event, "value", None), depth)
        if event.tag not in _TAGS:
            fix = "remove it, or put quotes around a value that starts with !"
            self.note(place, "", f"the YAML tag {quote(event.tag)} is not supported", fix)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(_scalar(event), place)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self.children(depth)), place)
        else:
            node = Node(self.mapping(depth), place)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        children = self.children(depth)
        for key, node in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                fix = "put quotes around a value that starts with { or ["
                self.note(key.place, "", f"a key must be a name, not {quote(key.data())}", fix)
            elif key.value == "<<":
                merged = self.merge(node) | merged
            elif key.value in own:
                first = own[key.value].place.line
                where = f": on line {first} and on line {key.place.line}" if first else ""
                self.note(key.place, key.value[:80], f"given twice{where}", "keep one, or join the two")
            else:
                own[str(key.value)] = Node(node.value, key.place)
        return merged | own

    def merge(self, node: Node) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for source in reversed(node.value) if isinstance(node.value, list) else [node]:
            if isinstance(source.value, dict):
                merged |= source.value
            else:
                self.note(source.place, "<<", "only mappings can be merged", "write `<<: *anchor`")
        return merged

    def copy(self, node: Node, depth: int) -> Node:
        value = node.value
        self.count(value, depth)
        if isinstance(value, dict):
            self.characters += sum(map(len, value))
            value = {key: self.copy(one, depth + 1) for key, one in value.items()}
        elif isinstance(value, list):
            value = [self.copy(one, depth + 1) for one in value]
        return Node(value, node.place)


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style or event.tag:
        return event.value
    return Null(event.value) if event.value in _NULLS else event.value or None
