"""Reading what a program says of itself. The format is in this package's docstring."""

import re
from dataclasses import dataclass, field
from pathlib import Path

KNOWN = Path(__file__).with_name("programs")
UNSEEN = Path(__file__).with_name("unseen")

_HEADING = re.compile(r'(?:"""|# )(hung|deadlock|healthy): *(.*?)(?:""")?$')
_OPTION = re.compile(r"^# (command|verdict|needs|gpus|hold|ports): *(.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Case:
    name: str
    kind: str  # hung, deadlock or healthy
    what: str
    file: str
    files: dict[str, str] = field(repr=False)  # its own text and that of the helpers beside it, by name

    def option(self, name):
        return dict(_OPTION.findall(self.files[self.file])).get(name)

    @property
    def command(self):
        return self.option("command") or f"{'sh' if self.file.endswith('.sh') else 'python'} {self.file}"

    @property
    def verdict(self):
        return {"deadlock": "blocked", "healthy": "completed"}.get(self.kind) or self.option("verdict")

    @property
    def needs_docker(self):
        return bool(self.option("needs") or self.option("ports") or self.option("hold") == "pause")

    @property
    def right_lines(self):
        return {
            (name, number)
            for name, text in self.files.items()
            for number, line in enumerate(text.splitlines(), 1)
            if line.endswith("# stuck")
        }


def load(folder):
    texts = {path.name: path.read_text() for path in sorted(folder.glob("*")) if path.is_file()}
    headings = {name: _HEADING.match(text.partition("\n")[0]) for name, text in texts.items()}
    helpers = {name: text for name, text in texts.items() if not headings[name]}
    return [
        Case(Path(name).stem, found[1], found[2], name, {name: texts[name], **helpers})
        for name, found in headings.items()
        if found
    ]
