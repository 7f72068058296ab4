"""Recognising the exports of survey tools, and the columns that these tools add to the answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fairaa_dask.inputs.encoder.metadata import Origin


@dataclass(frozen=True)
class _Tool:
    """Regular expressions for the names of a tool's own columns, as `_key` spells them."""

    respondent: str
    telling: str
    """Names of which an export has at least one, and other tables hardly ever."""
    others: str
    fewest: int
    """How many of all these names make a table the tool's export."""


_QUALTRICS = _Tool(
    "responseid",
    "responseid|durationinseconds|recordeddate|distributionchannel",
    "startdate|enddate|status|ipaddress|progress|finished|recipient(lastname|firstname|email)"
    "|external(data)?reference|location(latitude|longitude|accuracy)|userlanguage|responseset"
    "|q(recaptchascore|relevantid.*|totalduration|ballotboxstuffing|duplicaterespondent)"
    # The timers of a page, and the order in which randomised items were shown.
    r"|.+(firstclick|lastclick|pagesubmit|clickcount)|(q|fl)\d+do.*",
    fewest=3,
)
_SURVEYMONKEY = _Tool(
    "respondentid",
    "collectorid",
    "startdate|enddate|date(created|modified)|ipaddress|emailaddress|firstname|lastname"
    r"|custom(data)?\d+",
    fewest=2,
)
_LIMESURVEY = _Tool(
    "id|responseid",
    "lastpage|startlanguage",
    r"submitdate|datesubmitted|seed|token|startdate|datestamp|ipaddr|interviewtime|grouptime\d+",
    fewest=3,
)

PLAIN_ANSWER = ("Response", "Open-Ended Response")
"""What SurveyMonkey writes below a question that has no items."""


def tool_columns(names: Sequence[str]) -> dict[str, Origin]:
    """Return the columns that a survey tool added, if the names are those of its export."""
    keys = {name: _key(name) for name in names}
    found: dict[str, Origin] = {}
    for tool in (_QUALTRICS, _SURVEYMONKEY, _LIMESURVEY):
        pattern = re.compile(f"{tool.respondent}|{tool.telling}|{tool.others}")
        own = {name: key for name, key in keys.items() if pattern.fullmatch(key)}
        if len(own) >= tool.fewest and any(re.fullmatch(tool.telling, x) for x in own.values()):
            for name, key in own.items():
                is_id = re.fullmatch(tool.respondent, key)
                found[name] = "respondent ID" if is_id else "survey tool"
    if names and begins_with_respondent(names):
        found[names[0]] = "respondent ID"
    return found


def begins_with_respondent(fields: Sequence[str]) -> bool:
    """Whether a row begins as SurveyMonkey's header does, which names only a question's start."""
    return _key(fields[0]) == _SURVEYMONKEY.respondent


def holds_import_ids(fields: Sequence[str]) -> bool:
    """Whether a row is the last of the three in Qualtrics' header, with JSON in each field."""
    return all(re.match(r"""\{\s*["']ImportId["']""", field) for field in fields if field)


def _key(name: str) -> str:
    """Spell a name alike in every format: SPSS turns Duration (in seconds) into Duration__in…."""
    return re.sub(r"[\W_]", "", name).lower()
