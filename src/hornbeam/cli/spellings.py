"""How numbers, booleans and dates are written as text: SQL that reads `cell`, or gives NULL if it cannot."""

from itertools import product

GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
GAPS_AMONG_VALUES = (*GAPS, "none", "nat", "?", "-", ".", "–")  # these could be the names of levels
IS_GAP = f"lower(trim(cell)) IN {GAPS_AMONG_VALUES}"
IS_PLAIN_NUMBER = f"CASE WHEN TRY_CAST(cell AS DOUBLE) IS NULL THEN {IS_GAP} ELSE NOT contains(cell, '_') END"
LOOKS_LIKE_A_VALUE = r"regexp_full_match(cell, '[^\pL]*\d[^\pL]*( \pL{1,3})?')"

CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
NAMED_MONTHS = (
    "%d/%b/%y",
    "%d/%b/%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
)


def _number(decimal: str, grouping: str) -> str:
    plain = "cell" if decimal == "." else "replace(cell, ',', '.')"
    grouped = rf"[+−-]?(\d+|[1-9]\d{{0,2}}([{grouping}''’\pZ]\d{{3}})+)(\{decimal}\d*)?"
    digits = rf"translate(regexp_replace(cell, '[{grouping}''’\pZ]', '', 'g'), ',−', '.-')"
    return f"""coalesce(
        CASE WHEN NOT contains(cell, '_') AND NOT contains(cell, '{grouping}')
            THEN TRY_CAST({plain} AS DOUBLE) END,
        CASE WHEN regexp_full_match(trim(cell), '{grouped}') THEN TRY_CAST({digits} AS DOUBLE) END)"""


def _date(*orders: str) -> str:
    def formats(days: tuple[str, ...]) -> list[str]:
        return [day + clock for day, clock in product(days, CLOCKS)]

    slashed = r"regexp_replace(trim(cell), '^(\d+)[.-](\w+)[.-](\d+)', '\1/\2/\3')"
    return rf"""CASE
        WHEN regexp_matches(cell, '^\s*\d{{4}}[./-]') THEN coalesce(
            TRY_CAST({slashed} AS TIMESTAMPTZ)::TIMESTAMP,
            try_strptime({slashed}, {formats(("%Y/%m/%d",))}))
        WHEN regexp_matches(cell, '\d\d')
            THEN try_strptime({slashed}, {formats(orders + NAMED_MONTHS)}) END"""


# For each kind of value, its spelling under each convention. One file follows one convention of each kind.
SPELLINGS = {
    "number": {".": _number(".", ","), ",": _number(",", ".")},
    "boolean": {"": "CASE lower(trim(cell)) WHEN 'true' THEN true WHEN 'false' THEN false END"},
    "datetime": {
        "dmy": _date("%d/%m/%y", "%d/%m/%Y"),
        "mdy": _date("%m/%d/%y", "%m/%d/%Y"),
        "ymd": _date("%y/%m/%d"),
    },
    "time": {
        "": r"""CASE WHEN regexp_matches(cell, '^\s*\d\d?:\d\d') THEN coalesce(
            try_strptime(cell, ['%I:%M %p', '%I:%M:%S %p'])::TIME, TRY_CAST(cell AS TIME)) END"""
    },
    "duration": {"": "TRY_CAST(cell AS INTERVAL)"},
}
OUTLINES = {  # patterns that every spelling of a kind contains
    "number": r"^\W*(\d|inf|nan)",
    "boolean": r"true|false",
    "datetime": r"\d\W+\w*\W*\d",
    "time": r"\d:\d",
    "duration": r"\d",
}
INFERRED = ("number", "boolean", "datetime", "time")
OPTIONS = {"number": "--decimal", "datetime": "--date-order"}
