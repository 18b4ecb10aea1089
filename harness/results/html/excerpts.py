"""What the report keeps of a long text, and where a program's diagnostics stand in the file that it was given."""

import re
from itertools import groupby, islice, pairwise

from harness.encoding import Json, counted, for_terminal
from harness.results.text import shortened

_CONTEXT = 20
"""The lines that a long file keeps at each end, and on each side of a diagnostic."""
_MOST_DIAGNOSTICS = 50
_WIDEST_LINE = 500


def text_passage(label: str, text: str, most: int | None) -> Json:
    return {"label": for_terminal(label), "text": cut(text, most)}


def cut(text: str, most: int | None) -> str:
    if most is not None and len(text) > most:
        left_out = f"\n[{counted(len(text) - most, 'character')} left out here; --all keeps the whole text.]\n"
        text = text[: most // 2] + left_out + text[-most // 2 :]
    return for_terminal(text)


def file_passage(name: str, text: str, output: str, most: int | None) -> Json:
    """With `diagnostics` by line number. A file that is cut has the `numbers` of its lines, and None for a gap."""
    diagnostics = _diagnostics(name, output)
    passage = {"label": for_terminal(name), "diagnostics": {str(at): cut(why, most) for at, why in diagnostics.items()}}
    if most is None or len(text) <= most:
        return passage | {"text": for_terminal(text)}
    lines = text.rstrip().split("\n")
    centres = (1, len(lines), *islice(diagnostics, _MOST_DIAGNOSTICS))
    near = {number for centre in centres for number in range(centre - _CONTEXT, centre + _CONTEXT + 1)}
    kept: list[tuple[int | None, str]] = []
    for is_near, stretch in groupby(enumerate(lines, 1), key=lambda line: line[0] in near):
        if is_near:
            kept += [(number, shortened(line, _WIDEST_LINE)) for number, line in stretch]
        else:
            kept.append((None, f"[{counted(len(list(stretch)), 'line')} left out here; --all keeps them.]"))
    numbers, shown = zip(*kept, strict=True)
    return passage | {"text": for_terminal("\n".join(shown)), "numbers": numbers}


def _diagnostics(name: str, output: str) -> dict[int, str]:
    """What a program said about each line of a file: `main.gd:3`, `main.py", line 3` or `main.c(3`."""
    place = re.compile(rf'(?<![\w.-]){re.escape(name)}(?::|\(|", line )(\d{{1,9}})')
    lines = [line.strip() for line in output.strip().split("\n")]
    found: dict[int, str] = {}
    for before, line in pairwise(["", *lines]):
        if numbers := place.findall(line):
            cause = line
            if line.lower().startswith("at:"):
                cause = before  # Godot gives it on the line before the place.
            elif line.startswith('File "'):
                cause = lines[-1]  # Python gives it at the very end.
            found.setdefault(int(numbers[-1]), cause or line)
    return found
