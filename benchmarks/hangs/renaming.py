"""The same program under other names, chosen to mislead. Every line keeps its number."""

import ast
import io
import multiprocessing.connection
import queue
import re
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

_DATA_FILE = re.compile(r"""(?<=["'/])(?=[\w{}]+\.(?:lock|txt|json|csv|log|pt)["'])""")
# A method of the user's that shares its name with one of these can't be told from it without running.
_LIBRARY_TYPES = (
    str, list, dict, set, io.TextIOWrapper, Path, queue.Queue, socket.socket, subprocess.Popen,
    threading.Thread, threading.Event, threading.Semaphore, multiprocessing.connection.Connection,
)  # fmt: skip
_LIBRARY_METHODS = {name for kind in _LIBRARY_TYPES for name in dir(kind)}


def renamed(case):
    """Its functions, threads, source files and data files are all named like telemetry."""
    modules = {Path(name).stem: f"wandb_heartbeat_{index}" for index, name in enumerate(case.files)}
    files = {name: modules[Path(name).stem] + Path(name).suffix for name in case.files}
    trees = {name: ast.parse(text) for name, text in case.files.items() if name.endswith(".py")}
    functions, methods = _definitions(trees.values())
    texts = {}
    for name, text in case.files.items():
        if name in trees:
            text = _apply(text, _edits(trees[name], functions, methods))
        for old, new in files.items():
            text = re.sub(rf"\b{re.escape(old)}\b", new, text)
            text = re.sub(rf"^from {Path(old).stem} ", f"from {Path(new).stem} ", text, flags=re.MULTILINE)
            alias = f"import {Path(new).stem} as {Path(old).stem}"
            text = re.sub(rf"^import {Path(old).stem}$", alias, text, flags=re.MULTILINE)
        texts[files[name]] = _DATA_FILE.sub("heartbeat_", text)
    return replace(case, name=f"{case.name}-renamed", file=files[case.file], files=texts)


def _definitions(trees):
    """The names that can be changed: of functions, and of methods that no library calls or shares."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    defined = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    functions = {one.name for one in defined if not any(one in owner.body for owner in classes)}
    methods = {one.name for one in defined if any(one in owner.body and not owner.bases for owner in classes)}
    fixed = {one.name for one in defined if any(one in owner.body and owner.bases for owner in classes)}
    methods = {name for name in methods - fixed - _LIBRARY_METHODS if not name.startswith("__")}
    return functions, methods


def _edits(tree, functions, methods):
    """Each is a line, a column, and the text to insert there."""
    in_classes = [one for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for one in node.body]
    modules = {one.name for node in ast.walk(tree) if isinstance(node, ast.Import) for one in node.names}
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                if node.name in (methods if node in in_classes else functions):
                    keyword = "def " if isinstance(node, ast.FunctionDef) else "async def "
                    yield _prefix(node.lineno, node.col_offset + len(keyword))
            case ast.Name(id=name) | ast.arg(arg=name) | ast.alias(name=name) if name in functions:
                yield _prefix(node.lineno, node.col_offset)
            case ast.Attribute(attr=name, value=owner):
                of_module = isinstance(owner, ast.Name) and owner.id in modules
                own_module = of_module and owner.id not in sys.stdlib_module_names
                if (name in methods and not of_module) or (name in functions and own_module):
                    yield _prefix(node.end_lineno, node.end_col_offset - len(name))
            case ast.Call(func=ast.Name(id="Thread") | ast.Attribute(attr="Thread"), keywords=[*_, last]):
                if given := next((one.value for one in node.keywords if one.arg == "name"), None):
                    yield given.lineno, given.col_offset, '"heartbeat " + '
                else:
                    yield last.end_lineno, last.end_col_offset, ', name="heartbeat"'


def _prefix(line, column):
    return line, column, "heartbeat_"


def _apply(text, edits):
    lines = text.encode().split(b"\n")  # columns count bytes
    for number, column, new in sorted(edits, reverse=True):
        lines[number - 1] = lines[number - 1][:column] + new.encode() + lines[number - 1][column:]
    return b"\n".join(lines).decode()
