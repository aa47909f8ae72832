"""How values are written as text: SQL that reads `cell` as a number, or gives NULL if it cannot.

Dates and times become microseconds.
"""

import re
from collections.abc import Collection
from itertools import product

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
GAPS_AMONG_VALUES = (*GAPS, "none", "nat", "?", "-", ".", "–")  # these could be the names of levels
# One pattern, because a wide file's query is slow to prepare with a list of constants for each column.
IS_GAP = (
    f"(cell IS NULL OR regexp_full_match(cell, '(?i) *({'|'.join(map(re.escape, GAPS_AMONG_VALUES))}) *'))"
)

CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
NAMED_MONTHS = ("%d/%b/%y", "%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
NUMBER = re.compile(r"[+-]?([\d.,]+([eE][+-]?\d+)?|inf)")
# Such as $12, (5), 3.5 kg or 31/02/2024, but not such as 382-4657 or 12A.
VALUE = re.compile(
    r"\W*([A-Z]{3} )?\d[\d.,'’\s]*(\W*\s\w{1,3}|[a-z]{1,3}|\W*)|\d{1,4}([./-])\w{1,3}\3\d\d?\b.*"
)


def _number(decimal: str, grouping: str) -> str:
    """SQL for a number with this decimal mark, whose thousands may be parted by `grouping` or spaces."""
    grouped = rf"[+−-]?(\d+|[1-9]\d{{0,2}}([{grouping}''’\pZ]\d{{3}})+)(\{decimal}\d*)?([eE][+-]?\d+)?"
    digits = rf"translate(regexp_replace(cell, '[{grouping}''’\pZ]', '', 'g'), ',−', '.-')"
    return f"""coalesce(
        CASE WHEN NOT contains(cell, '{grouping}') THEN TRY_CAST(replace(cell, ',', '.') AS DOUBLE) END,
        CASE WHEN regexp_full_match(trim(cell), '{grouped}') THEN TRY_CAST({digits} AS DOUBLE) END)"""


def _date(*days: str) -> str:
    """SQL for a date with the year first, a named month or one of these formats, and any time of day."""
    formats = [day + clock for day, clock in product((*days, *NAMED_MONTHS), CLOCKS)]
    slashed = r"regexp_replace(trim(cell), '^(\d+)[.-](\w+)[.-](\d+)', '\1/\2/\3')"
    return rf"""epoch_us(CASE
        WHEN regexp_matches(cell, '^\s*\d{{4}}[./-]') THEN coalesce(
            TRY_CAST(replace({slashed}, '/', '-') AS TIMESTAMPTZ)::TIMESTAMP,
            try_strptime({slashed}, {["%Y/%m/%d" + clock for clock in CLOCKS]}))
        WHEN regexp_matches(cell, '\d\W+\w*\W*\d\d') THEN try_strptime({slashed}, {formats}) END)"""


# For each kind, its spelling under each convention. That of None reads only what needs no convention.
SPELLINGS: dict[str, dict[str | None, str]] = {
    "boolean": {None: "CASE lower(trim(cell)) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"},
    "number": {None: "TRY_CAST(cell AS DOUBLE)", ".": _number(".", ","), ",": _number(",", ".")},
    "datetime": {
        None: _date(),
        "dmy": _date("%d/%m/%y", "%d/%m/%Y"),
        "mdy": _date("%m/%d/%y", "%m/%d/%Y"),
        "ymd": _date("%y/%m/%d"),
    },
    "time": {
        None: r"""epoch_us(CASE WHEN regexp_matches(cell, '^\s*\d\d?:\d\d') THEN coalesce(
            try_strptime(cell, ['%I:%M %p', '%I:%M:%S %p'])::TIME, TRY_CAST(cell AS TIME)) END)"""
    },
    "duration": {None: "epoch_us(TRY_CAST(cell AS INTERVAL))"},
}


def are_mostly_values(texts: Collection[str]) -> bool:
    """Whether most look like numbers or dates, though perhaps in no form that can be read."""
    return 2 * sum(len(text) < 40 and bool(VALUE.fullmatch(text)) for text in texts) > len(texts)
