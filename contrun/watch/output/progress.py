"""Step, epoch and training loss, read from one line of a job's ordinary output."""

import math
import re
from dataclasses import dataclass
from enum import IntEnum


class Source(IntEnum):
    """How a step was written. The higher, the surer that it counts training steps."""

    FRACTION = 1  # 14/25
    BAR = 2  # tqdm, Keras
    LABEL = 3  # step 14
    PATTERN = 4  # the spec's watchdog.progress


@dataclass(frozen=True)
class Reading:
    step: int | None = None
    total: int | None = None
    source: Source | None = None
    epoch: int | None = None
    epochs: int | None = None
    loss: float | None = None  # may be NaN or infinite
    main_loss: bool = False  # called loss or train_loss, not one part such as kl_loss


_COUNT = r"(\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d{1,12})"
_OUT_OF = rf"(?:\s*(?:/|of)\s*{_COUNT})?"
_GAP = r"""["']?\s*[:=#]?\s*["'\[(]?\s*"""

_STEP = re.compile(
    r"(?<![\w/.-])(?:(?:global|train|training|cur|current)[_ /-]?)?"
    rf"(?:step|iter|iteration|itr|batch|batch_idx|num_updates|update|pass){_GAP}{_COUNT}(?!\.?\d){_OUT_OF}"
)
_EPOCH = re.compile(rf"(?<![\w/.-])(?:train/)?epoch{_GAP}(\d{{1,9}})(?:\.\d+)?{_OUT_OF}")
_BAR = re.compile(
    r"\|\s*(\d{1,12})/(\d{1,12}) \["  # tqdm
    r"|^\s*(\d{1,12})/(\d{1,12}|unknown) +(?:\[[=>.]+\]|━|- )"  # Keras
    r"|(?<![\w.])(\d{1,12})()it \["  # tqdm without a total
)
_FRACTION = re.compile(
    r"(?:([a-z]+)\W{0,3})?(?<![\w/.:-])(\d{1,12}) ?/ ?(\d{1,12})(?![\w/]|\.\d| \d\d:\d\d:\d\d)"
)
_NOT_A_COUNTER = re.compile(r"acc|correct|rank|gpu|device|worker|node|retry|try|attempt|shard|mem|top|fold")

_VALUE = r"([-+]?(?:nan|inf(?:inity)?|(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?))(?![a-z\d])"
_LOSS = re.compile(rf"""loss([\w/]{{0,24}})["')]?\s*(?:[:=]|is\b)?\s*(?:tensor\()?["'\[]?\s*{_VALUE}""")
_OBJECTIVE = re.compile(rf"(?:\bcost\s*[:=]?|\bobjf\s*[:=]|objective function .{{0,40}} is)\s*{_VALUE}")
_NAME_BEFORE = re.compile(r"(?:\b([a-z]+)[ .]+)?(?:(?:avg|average|mean)[ .]+)?([a-z\d_/-]*)$")
_HELD_OUT = r"(?:cross)?val(?:id(?:at(?:ion|ing))?)?|cv|dev|eval(?:uat(?:e|ion|ing))?|test(?:ing)?"
_NOT_TRAINING = re.compile(
    rf"(?<![a-z])(?:{_HELD_OUT}|best|min|max|prev|scaler?|scaling|weight|coef|lambda|factor)(?![a-z])"
)
_MAIN_LOSS = re.compile(r"(?:(?:train(?:ing)?|total|avg|mean|step|batch|epoch|running)|[_/-])*")
_NO_QUALIFIER = re.compile(rf"{_MAIN_LOSS.pattern}|nan|inf")
# A word that heads the values after it, as in `val: acc 0.9 loss 0.3` or `"eval": {...}`, or their end.
_SECTION = re.compile(rf"(?<![\w/.-])(?:({_HELD_OUT})|train(?:ing)?)(?![\w/.=-]| +loss)|[|}}]")
_SIDE_WORK = re.compile(
    rf"(?<![\w/.-])(?:{_HELD_OUT}|sanity|predicting|downloading|loading|fetching|extracting|tokenizing)"
    r"(?![\w/.=-])|^map\b|b/s[],]|examples/s\]|^namespace\("
)
_TRAINING = re.compile(r"(?<![a-z])train")


def read_line(line: str) -> Reading | None:
    """What one line, free of control codes, says about training. None if it says nothing."""
    text = line.lower()
    loss, main_loss = _loss(text)
    side_work = _SIDE_WORK.search(text)
    if side_work:
        # "Validation: 3/10 loss=nan" is not training; "step 5 loss 0.3, test acc 0.9" is.
        first_loss = text.find("loss")
        if (loss is None or side_work.start() < first_loss) and not _TRAINING.search(text, side_work.end()):
            return None
    epoch = epochs = None
    if "epoch" in text and (found := _EPOCH.search(text)):
        epoch, epochs = int(found[1]), _number(found[2])
        text = f"{text[: found.start()]} {text[found.end() :]}"
    step, total, source = _step(text)
    if step is None and epoch is None and loss is None:
        return None
    return Reading(step, total, source, epoch, epochs, loss, main_loss)


def counter(line: str) -> tuple[int, int | None] | None:
    """Any count of work on a line, be it training or not, with its total."""
    step, total, _ = _step(line.lower())
    return None if step is None else (step, total)


def _number(text: str | None) -> int | None:
    return int(text.replace(",", "")) if text and text[0].isdigit() else None


def _step(text: str) -> tuple[int | None, int | None, Source | None]:
    if found := _BAR.search(text):
        step, total = (group for group in found.groups() if group is not None)
        return _number(step), _number(total), Source.BAR
    # "batch 32" is as often a size as a counter, so any other label on the line wins.
    if found := min(_STEP.finditer(text), key=lambda one: "batch" in one[0], default=None):
        return _number(found[1]), _number(found[2]), Source.LABEL
    if "/" in text:
        for found in _FRACTION.finditer(text):
            if int(found[2]) <= int(found[3]) > 1 and not _NOT_A_COUNTER.match(found[1] or ""):
                return int(found[2]), int(found[3]), Source.FRACTION
    return None, None, None


def _loss(text: str) -> tuple[float | None, bool]:
    wholes: list[tuple[float, bool]] = []
    parts: list[tuple[float, bool]] = []
    for found in _LOSS.finditer(text):
        before = _NAME_BEFORE.search(text[max(found.start() - 40, 0) : found.start()])
        assert before is not None  # the pattern matches the empty string
        word, name = before[1] or "", f"{before[2]}_{found[1]}"
        label = f"{word} {name}"
        if _NOT_TRAINING.search(label) or (_held_out(text, found.start()) and not _TRAINING.search(label)):
            continue
        main = bool(_MAIN_LOSS.fullmatch(name))
        # "mask loss" may be one part, or the only loss there is, like "lm loss".
        (wholes if main and _NO_QUALIFIER.fullmatch(word) else parts).append((float(found[2]), main))
    if "cost" in text or "obj" in text:
        parts += [(float(found[1]), False) for found in _OBJECTIVE.finditer(text)]
    # One part of a loss can be NaN by design (a mean over no boxes), so a finite one speaks for its equals.
    equals = wholes or sorted(parts, key=lambda part: not part[1])
    if not equals:
        return None, False
    return next((value for value, _ in equals if math.isfinite(value)), equals[0][0]), equals[0][1]


def _held_out(text: str, at: int) -> bool:
    headings = _SECTION.findall(text, 0, at + len("loss"))
    return bool(headings and headings[-1])
