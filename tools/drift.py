"""Whether a cell's saved output still says what the cell says now, on any processor.

Markdown is rendered from tables and docstrings, so it must match word for word. In other text the words must
match, and the numbers must be close. Pictures are only counted. Warnings, and lines that depend on the machine, are
left out.
"""

import re
from dataclasses import dataclass
from itertools import zip_longest

NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?"
ROUNDING = 1e-4  # smaller figures measure rounding, which differs between processors
UNSTEADY_LINE = re.compile(
    r"\d ?(ms|s|x|MB|GB)\b(?! ?\d)|\d×|seconds|minutes|thread|/tmp|/var/"  # times, speed-ups, memory, temporary folders
    r"|reasons:"  # a gate lists its reasons by count, and one case can add a reason or change their order
)


@dataclass(frozen=True)
class Slack:
    """Two numbers are close if they are within a factor, or within some units of the last digit printed."""

    factor: float
    units: int

    def allows(self, saved: str, new: str) -> bool:
        digits, _, exponent = saved.partition("e")
        last_digit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
        first, second = (float(number.replace(",", "")) for number in (saved, new))
        small, large = sorted([abs(first), abs(second)])
        within_factor = first * second > 0 and large <= self.factor * small
        return large < ROUNDING or within_factor or abs(first - second) <= (self.units + 0.5) * last_digit


COMPUTED, TRAINED = Slack(1.2, 2), Slack(2, 5)  # training magnifies differences in rounding


def slack_after(code: str) -> Slack | None:
    """The slack for a cell, from the code run so far. After training against the clock, no text can be compared."""
    code = re.sub(r"#.*", "", code)
    if re.search(r"minutes=|--minutes", code):
        return None
    return TRAINED if re.search(r"\b(fit|backward|learn\w*|fine_tune|retrain)\(|hnwm fit", code) else COMPUTED


def content(outputs: list[dict]) -> tuple[int, list[str], list[str]]:
    """The number of pictures, the Markdown, and the words and numbers of the other text."""
    pictures, markdown, printed, shown = 0, "", "", ""
    for output in outputs:
        data = output.get("data", {})
        if output.get("name") == "stdout":
            printed += output["text"]
        elif any(kind.startswith("image/") for kind in data):
            pictures += 1
        elif "text/markdown" in data:
            markdown += data["text/markdown"] + "\n"
        elif "<table" in data.get("text/html", ""):
            shown += re.sub(r"<style.*?</style>|<.*?>", " ", data["text/html"], flags=re.DOTALL) + "\n"
        elif not any("widget" in kind for kind in data):
            shown += data.get("text/plain", "") + "\n"
    lines = [line for line in f"{printed}\n{shown}".splitlines() if not UNSTEADY_LINE.search(line)]
    return pictures, markdown.split(), re.findall(rf"{NUMBER}|[^\W\d]+", "\n".join(lines))


def mismatch(saved: list[str], new: list[str], slack: Slack | None = None) -> str:
    """The first place at which two lists of words differ, or nothing. With no slack, numbers must be equal."""
    for index, pair in enumerate(zip_longest(saved, new, fillvalue="")):
        close = slack and all(re.fullmatch(NUMBER, word) for word in pair) and slack.allows(*pair)
        if pair[0] != pair[1] and not close:
            near = slice(max(index - 5, 0), index + 4)
            return f"saved {' '.join(saved[near])!r}, now {' '.join(new[near])!r}"
    return ""


def difference(saved: list[dict], new: list[dict], slack: Slack | None) -> str:
    """The first difference that matters between two lists of outputs, or nothing."""
    (pictures, markdown, words), (new_pictures, new_markdown, new_words) = content(saved), content(new)
    if pictures != new_pictures:
        return f"{pictures} pictures are saved, and it now draws {new_pictures}"
    return mismatch(markdown, new_markdown) or (mismatch(words, new_words, slack) if slack else "")
