"""The usual spellings of a time, and whether one reads "now"."""

import contextlib
import re
import time
import zoneinfo
from collections.abc import Iterator
from datetime import date, datetime

from harness.clock import STARTED, monotonic
from harness.storage.journal import now_us

_DAY = 86_400
_BEFORE_THE_START, _AHEAD = 60, 5
"""Seconds. A program may read the clock before it loads this package, and may round up."""
_FIRST_DAY = date(1970, 1, 1).toordinal()
_SEOUL = 9 * 3600

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_KOREAN_WEEKDAYS = "월화수목금토일"
_ZONES_BY_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "PDT MST",
    -6: "MDT CST",
    -5: "CDT EST",
    -4: "EDT",
    0: "UTC GMT WET",
    1: "CET BST WEST",
    2: "CEST EET SAST",
    3: "EEST MSK",
    5.5: "IST",
    8: "CST HKT AWST",
    9: "KST JST",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}


def _hangul(*words: str) -> str:
    """Any of the words, also as JSON escapes them."""
    escaped = ("".join(rf"\\{{1,16}}u{ord(letter):04x}" for letter in word) for word in words)
    return f"(?:{'|'.join([*words, *escaped])})"


_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|ust|tember|ober|ember|e|y|t)?\.?"
_WEEKDAY = rf"(?:{'|'.join(_WEEKDAYS)})(?:(?:s|nes|rs|ur)?day)?\b"
_KOREAN_WEEKDAY = _hangul(*_KOREAN_WEEKDAYS)
_YEAR, _NUMBER, _ORDINAL = r"(?:19|20|21)\d\d", r"\d\d?", r"\d\d?(?:st|nd|rd|th)?"
_COLON, _PLUS, _GAP = "(?::|%3A)", r"(?:\+|%2B)", r"(?:[ \u202f]|\\{1,16}u202f)"
_OFFSET = rf"(?:{_PLUS}|-)[01]\d(?:{_COLON}?[0-5]\d)?(?!\d)"
_ZONE_NAME = "|".join(" ".join(_ZONES_BY_HOURS.values()).split())
_ZONE = rf"(?:Z\b| ?(?:GMT|UTC)?{_OFFSET}(?: \([A-Z][\w ]{{1,40}} Time\))?| (?:{_ZONE_NAME})\b)"
_HALF_OF_THE_DAY = rf"(?:{_hangul('오전', '오후')} |[AP]M )?"
_CLOCK = (
    rf"{_HALF_OF_THE_DAY}(?:{_NUMBER}{_COLON}\d\d(?:{_COLON}\d\d(?:[.,]\d{{3,9}})?)?(?:{_GAP}?[AaPp][Mm]\b)?"
    rf"|{_NUMBER}{_hangul('시')} {_NUMBER}{_hangul('분')}(?: {_NUMBER}{_hangul('초')})?){_ZONE}?"
)
_DATE = "|".join(
    [
        rf"{_YEAR}[-/.]{_NUMBER}[-/.]{_NUMBER}",
        rf"{_NUMBER}[-/.]{_NUMBER}[-/.]{_YEAR}",
        rf"{_YEAR}\. {_NUMBER}\. {_NUMBER}\.?",
        rf"{_YEAR}{_hangul('년')} ?{_NUMBER}{_hangul('월')} ?{_NUMBER}{_hangul('일')}",
        rf"{_MONTH}  ?{_ORDINAL},? (?:{_CLOCK} )?{_YEAR}",
        rf"{_ORDINAL}[ -](?:of )?{_MONTH},?[ -]{_YEAR}",
    ]
)
_WEEKDAY_AFTER = (
    rf"(?: ?\((?:{_WEEKDAY}|{_KOREAN_WEEKDAY}{_hangul('요일')}?)\)|,? {_WEEKDAY}| {_KOREAN_WEEKDAY}{_hangul('요일')})"
)
_COMPACT = rf"({_YEAR})([01]\d)([0-3]\d)(?:[T_-]?(\d\d)(\d\d)(\d\d)(Z?))?"
_EPOCH = r"[1-4]\d{9}(?:\.\d+|\d{9}|\d{6}|\d{3})?"

SPELLING = (
    rf"(?=[\dA-Z오\\])(?<!\d)(?:(?:{_WEEKDAY},? )?(?:{_DATE}){_WEEKDAY_AFTER}?(?:(?:T|,? | at |, at ){_CLOCK})?"
    rf"|{_CLOCK}|{_COMPACT}|{_EPOCH})(?!\d)"
)
"""Finds a date, a time of day, or both."""


def _plain(value: str) -> str:
    text = re.sub(r"\\+u([0-9a-f]{4})", lambda escape: chr(int(escape[1], 16)), value)
    return text.replace("%3A", ":").replace("%2B", "+")


def format_of(value: str) -> str:
    """What stays the same when the time or the zone is another."""
    if value[:10].isdigit():
        return "0" * len(value.partition(".")[0])
    text = (
        re.sub(rf"(?<=[\dMm분초]){_ZONE}(?= \d{{4}}|$)", " Z", _plain(value)) if _has_a_clock(value) else _plain(value)
    )
    for part, mark in (
        (rf"{_WEEKDAY}|[{_KOREAN_WEEKDAYS}](?=요일|\))", "W"),
        (_MONTH, "M"),
        (r"[AaPp][Mm]\b|오[전후]", "P"),
        (r"(?<=:\d\d)[.,]\d+|(?<=\d)(st|nd|rd|th)", ""),
        (r"\d+", "0"),
        (" +", " "),
    ):
        text = re.sub(part, mark, text)
    return text


def reads_now(value: str, text: str) -> bool:
    """Whether it lies between this process's start and this moment, by the program's clock or the real one.

    One that names no zone may be local, in UTC, or in a zone that `text` names.
    """
    running = monotonic() - STARTED + _BEFORE_THE_START
    return any(reads_as(value, text, now, running, _AHEAD) for now in {time.time(), now_us() / 1e6})


def reads_as(value: str, text: str, moment: float, before: float, after: float) -> bool:
    """Whether it lies within so many seconds of a moment."""
    spans = _readings(_plain(value), text, moment, 2 + before / _DAY)
    return any(start <= moment + after and start + length >= moment - before for start, length in spans)


def _has_a_clock(value: str) -> bool:
    return bool(re.search(_CLOCK, value))


def _readings(value: str, text: str, now: float, near_days: float) -> Iterator[tuple[float, int]]:
    """Each span that it may mean, as its start and its length in seconds."""
    if re.fullmatch(_EPOCH, value):
        yield int(value[:10]), 1
        return
    if compact := re.fullmatch(_COMPACT, value):
        value = compact.expand(r"\1-\2-\3 \4:\5:\6\7" if compact[4] else r"\1-\2-\3")
    clock = re.search(_CLOCK, value)
    zone = clock and re.search(f"{_ZONE}$", clock[0])
    seconds, length = _time_of_day(clock[0].removesuffix(zone[0] if zone else "")) if clock else (0, _DAY)
    rest = value.replace(clock[0], " ") if clock else value
    today = int(now // _DAY)
    days = list(_days(rest)) if rest.strip() else [today - 1, today, today + 1]
    # Most dates in a text are far from today, and need no search for a zone.
    if days := [day for day in days if abs(day - today) <= near_days]:
        for offset in _stated_offsets(zone[0], now) if zone else _likely_offsets(value, text, now):
            yield from ((day * _DAY + seconds - offset, length) for day in days)


def _time_of_day(clock: str) -> tuple[int, int]:
    hour, minute, *second = map(int, re.findall(r"\d+", clock))
    if half := re.search(r"[AaPp][Mm]|오[전후]", clock):
        hour = hour % 12 + (12 if half[0].lower() in ("pm", "오후") else 0)
    return hour * 3600 + minute * 60 + (second[0] if second else 0), 1 if second else 60


def _days(spelt: str) -> Iterator[int]:
    """Since 1970. Day and month may stand in either order before a year."""
    numbers = [int(number) for number in re.findall(r"\d+", spelt)]
    if month := re.search("|".join(_MONTHS), spelt):
        readings = [(numbers[-1], _MONTHS.index(month[0]) + 1, numbers[0])]
    elif numbers[0] > 31:
        readings = [(numbers[0], numbers[1], numbers[2])]
    else:
        readings = [(numbers[2], numbers[0], numbers[1]), (numbers[2], numbers[1], numbers[0])]
    named = re.search(rf"{'|'.join(_WEEKDAYS)}|[{_KOREAN_WEEKDAYS}](?=요일|\))", spelt)
    for reading in readings:
        with contextlib.suppress(ValueError):
            day = date(*reading)
            if not named or named[0] in (_WEEKDAYS[day.weekday()], _KOREAN_WEEKDAYS[day.weekday()]):
                yield day.toordinal() - _FIRST_DAY


def _stated_offsets(zone: str, now: float) -> set[float]:
    if offset := re.search(r"([+-])(\d\d):?(\d\d)?", zone):
        return {int(f"{offset[1]}1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)}
    if zone == "Z":
        # Much code puts it after a local time.
        return {0, time.localtime(now).tm_gmtoff}
    return {hours * 3600 for hours, names in _ZONES_BY_HOURS.items() if zone.strip() in names.split()}


def _likely_offsets(value: str, text: str, now: float) -> set[float]:
    offsets: set[float] = {0, time.localtime(now).tm_gmtoff}
    if re.search("[년시오]", value):
        offsets.add(_SEOUL)
    for name in set(re.findall(r"(?:A(?:frica|merica|sia|ustralia)|Europe|Pacific)/[A-Z][\w/]{2,30}", text)):
        with contextlib.suppress(LookupError, OSError, ValueError):
            offset = datetime.fromtimestamp(now, zoneinfo.ZoneInfo(name)).utcoffset()
            offsets.add(offset.total_seconds() if offset else 0)
    return offsets
