"""What a job that can't get going waits for: a lock file, a rendezvous or a host name. Only for display."""

import posixpath
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from contrun.watch.culprit.ranks import absent
from contrun.watch.evidence import JobProcess, LockFile, Rendezvous, Thread
from contrun.watch.stacks.job_files import JobFiles
from contrun.watch.stacks.pyspy import Locals

LOCK_LIBRARY = r"/(?:filelock|lockfile|fasteners|portalocker)[/.]|/torch/utils/file_baton\.py"
RENDEZVOUS = r"/torch/distributed/(?:distributed_c10d\.py:\d+ in init_process_group$|rendezvous\.py)"
AGENT_RENDEZVOUS = r"/torch/distributed/elastic/agent/server/api\.py:\d+ in _rendezvous$"
RESOLVING = r"/socket\.py:\d+ in getaddrinfo$"

_LOCK = re.compile(r"(?i)(?<![bc])lock|\.lck")
_LITERAL = re.compile(r"""(["'])([^"'\s]+)\1""")
_LOOP_LINES = 8
_UNRESOLVED = re.compile(
    r"network addresses of \(([^,\s]+), \d+\) cannot be retrieved|Failed to resolve \\?'([^'\\]+)"
    r"|(?:Could not|unable to) resolve host(?::| address) \W?([\w.-]+)"
    r"|host='([^']+)'.*(?:Name or service not known|failure in name resolution)"
)


def lock_file(thread: Thread, files: JobFiles, read_locals: Callable[[], Locals]) -> LockFile | None:
    wait, frame = thread.wait, thread.own_frame
    if wait and wait.call in ("flock", "fcntl") and (wait.target or "").startswith("/"):
        return _aged(wait.target or "", files)
    if thread.inside(LOCK_LIBRARY):
        found = [_aged(path, files) for path in _lock_paths(read_locals(), files)]
        return next((one for one in found if one.age is not None), found[0] if found else None)
    if not (frame and frame is thread.frames[0] and wait and wait.kind == "sleep"):
        return None
    # A loop of the user's own, which speaks of a lock, and a file that is named like one and exists.
    lines = files.lines(frame.file)
    if not _LOCK.search("\n".join(lines[max(frame.line - _LOOP_LINES, 0) : frame.line])):
        return None
    held = [value for _, values in read_locals() for value in values.values()]
    written = [match[2] for match in _LITERAL.finditer("\n".join(lines))]
    named = (_aged(one, files) for one in (*held, *written) if _LOCK.search(posixpath.basename(one)))
    return next((one for one in named if one.age is not None), None)


def _lock_paths(frames: Locals, files: JobFiles) -> Iterator[str]:
    for file, values in frames:
        if file.endswith("/torch/utils/cpp_extension.py") and "build_directory" in values:
            yield posixpath.join(values["build_directory"], "lock")
        elif re.search(LOCK_LIBRARY, file):
            for path in (value for name, value in values.items() if re.search("file|path", name)):
                # py-spy cuts a long string short.
                yield (path.endswith("...") and files.completed(path[:-3])) or path


def _aged(path: str, files: JobFiles) -> LockFile:
    modified = files.modified(path)
    return LockFile(path, None if modified is None else max(time.time() - modified, 0))


def unresolved_host(lines: Sequence[str]) -> str | None:
    """The name that the end of a log keeps failing on. One failure may be IPv6's, with IPv4 still to try."""
    last = [line for line in lines if not line.startswith("frame #")][-8:]  # c10d adds its C++ stack
    found = unresolved_hosts(last)
    return found[-1] if found and found.count(found[-1]) > 1 else None


def unresolved_hosts(lines: Sequence[str]) -> list[str]:
    return [match[match.lastindex or 0] for line in lines if (match := _UNRESOLVED.search(line))]


def rank_rendezvous(frames: Locals, env: Mapping[str, str], arrived: Sequence[int]) -> Rendezvous:
    """Of a rank in `init_process_group`, whose arguments outweigh its variables."""
    given: dict[str, str] = {}
    for file, values in frames:
        if "/torch/distributed/" in file:
            given = values | given
    host, port = given.get("hostname") or env.get("MASTER_ADDR"), given.get("port") or env.get("MASTER_PORT")
    method = given.get("init_method", "env://")
    address = f"{host}:{port}" if host and port else None if method == "env://" else method
    size = _count(given.get("world_size")) or _count(env.get("WORLD_SIZE"))
    rank = given.get("rank", "")
    here = [*arrived, *([int(rank)] if rank.isdecimal() else [])]
    return Rendezvous(address, size, absent(size, here) if size and here else ())


def node_rendezvous(process: JobProcess) -> Rendezvous:
    """Of torchrun itself, which waits for the other machines before it starts any rank."""
    flags = {
        name.replace("-", "_"): value
        for name, value in reversed(re.findall(r" --([\w-]+)[ =](?!-)(\S+)", process.command))
    }
    master = flags.get("master_addr") and f"{flags['master_addr']}:{flags.get('master_port', 29500)}"
    size, node = _count(flags.get("nnodes", "").partition(":")[0]), flags.get("node_rank", "")
    missing = absent(size, [int(node)]) if size and node.isdecimal() else ()
    return Rendezvous(flags.get("rdzv_endpoint") or master, size, missing, of_nodes=True)


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
