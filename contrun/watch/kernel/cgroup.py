"""The counters of a process's control group, version 1 or 2. Every user may read them."""

from dataclasses import dataclass
from itertools import pairwise

from contrun.watch.kernel.procfs import field, read

_UNLIMITED = 1 << 60


@dataclass(frozen=True)
class Cgroup:
    folders: dict[str, str]  # by version 1 controller; "" is the version 2 folder

    @classmethod
    def parse(cls, membership: str, mountinfo: str) -> "Cgroup":
        """From the text of /proc/PID/cgroup and /proc/self/mountinfo."""
        paths = {}
        for line in membership.splitlines():
            _, controllers, path = line.split(":", 2)
            paths.update(dict.fromkeys(controllers.split(","), path))
        folders = {}
        for line in mountinfo.splitlines():
            mount, _, about = line.partition(" - ")
            kind, *_, options = about.split() or ("", "")
            if kind not in ("cgroup", "cgroup2"):
                continue
            top, point = mount.split()[3:5]
            for controller in options.split(",") if kind == "cgroup" else [""]:
                if controller in paths and paths[controller].startswith(top):
                    folders[controller] = f"{point}/{paths[controller][len(top) :].lstrip('/')}"
        return cls(folders)

    @classmethod
    def of(cls, pid: int) -> "Cgroup | None":
        membership = read(f"/proc/{pid}/cgroup")
        return cls.parse(membership, read("/proc/self/mountinfo", 1 << 20) or "") if membership else None

    def _read(self, controller: str, old: str, new: str) -> str | None:
        if controller in self.folders:
            return read(f"{self.folders[controller]}/{old}")
        return read(f"{self.folders['']}/{new}") if "" in self.folders else None

    def cpu(self) -> float | None:
        """Seconds used so far."""
        text = self._read("cpuacct", "cpuacct.usage", "cpu.stat")
        if text and "cpuacct" in self.folders:
            return int(text) / 1e9
        used = field(text, "usage_usec ")
        return None if used is None else used / 1e6

    def memory(self) -> tuple[int, int] | None:
        """Bytes that the kernel can't simply drop, and how many of them are shared memory."""
        text = self._read("memory", "memory.stat", "memory.stat")
        names = ("total_rss ", "total_shmem ") if "memory" in self.folders else ("anon ", "shmem ")
        private, shared = field(text, names[0]), field(text, names[1]) or 0
        return None if private is None else (private + shared, shared)

    def memory_limit(self) -> int | None:
        text = (self._read("memory", "memory.limit_in_bytes", "memory.max") or "").strip()
        return int(text) if text.isdigit() and int(text) < _UNLIMITED else None

    def oom_kills(self) -> int | None:
        return field(self._read("memory", "memory.oom_control", "memory.events"), "oom_kill ")

    def frozen(self) -> bool:
        """As by `docker pause`, a commit, or a scheduler that suspends the job."""
        text = self._read("freezer", "freezer.state", "cgroup.events") or ""
        return text.startswith(("FROZEN", "FREEZING")) or "frozen 1" in text

    def disk(self) -> tuple[int, int]:
        """Bytes read from and written to block devices so far."""
        words = (
            (self._read("blkio", "blkio.throttle.io_service_bytes", "io.stat") or "")
            .replace("=", " ")
            .split()
        )
        pairs = list(pairwise(words))
        return (
            sum(int(value) for name, value in pairs if name in ("Read", "rbytes")),
            sum(int(value) for name, value in pairs if name in ("Write", "wbytes")),
        )
