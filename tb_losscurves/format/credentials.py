"""Masking credentials in hyperparameters, both before they are written and after they are read."""

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Any

from tb_losscurves.format.spellings import words

MASK = "***"


class _Risk(IntEnum):
    """Which values are credentials under a name."""

    NONE = 0
    RANDOM_TEXT = 1  # `label_key` or `tokens.github`
    ANY_TEXT = 2  # `hub_token`
    ANYTHING = 3  # `password`, which may be a number


# These are matched against a name's words, joined by underscores.
_ISSUERS = (
    "api|access|auth|bearer|session|refresh|private|licen[cs]e|ssh|account|subscription|encryption|signing|"
    "master|client|app|service|sas|aws|azure|gcp|hf|hub|github|openai|anthropic|wandb|comet|neptune|kaggle"
)
_SECRET = re.compile(
    r"pass_?w(?:or)?ds?|pass_?phrase|secrets?(?:_?key)?(?![a-z])|credentials?|authori[sz]ation|webhook|"
    r"connection_?str(?:ing)?|(?:api|access|auth)_?(?:keys?|token)(?![a-z])|"
    r"(?:db|database|sql|pg|postgres|redis|mongo|smtp|ftp|proxy|user|admin|root)_?(?:pass|pwd?)(?![a-z])|"
    rf"(?<![a-z])(?:pwd|creds|cookies?|(?:{_ISSUERS})_?(?:keys?|token)|(?:key|token)_(?:{_ISSUERS}))(?![a-z])"
)
_SECRET_ENDING = re.compile(r"(?:token|(?<![a-z])(?:pass|pw|o?auth|bearer|jwt|pat))$")
_HARMLESS_ENDING = re.compile(
    r"(?<![a-z])(?:(?:pad|padding|eos|bos|sos|eot|eod|unk|unknown|oov|cls|class|sep|separator|mask|start|end|"
    r"stop|blank|special|image|img|video|audio|boi|eoi|prefix|suffix|delimiter|lang|language|task|pool|pooling|"
    r"placeholder|initializer|modifier|instance|prompt|first|last|next|per)_?token|"
    r"(?:forward|backward|low|high|band|first|second|last|single|multi|two|per)_pass)$"
)
_DOUBTFUL = re.compile(r"(?:token|key)s?(?![a-z])|(?<![a-z])(?:o?auth|pass|sig|signature|login)(?![a-z])")
_EMPTY_WORDS = {"value", "default"}

_NO_SECRET = re.compile(r"(?i:|none|null|true|false|\?\?\?|\[\]|\{\})")
_NUMBER_OR_MARKER = re.compile(r"-?\d{1,6}(?:\.\d+)?|\W{1,2}|\W?<[^<>]*>|\[[A-Z_]+\]")
_RANDOM = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-"
)

# In each of these, the group `secret` is a credential whatever the setting is called.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@]*:(?!\d+[/?#])(?P<secret>(?:(?!://)[^\s\"'])+)@",
        r"https?://(?P<secret>[\w%~-]{20,})(?::[^\s/@]*)?@",
        r"(?<![\w-])(?:-u|--user)[\s=\"',]{1,4}[^\s:\"']{1,80}:(?P<secret>[^\s\"']+)",
        r"\b[Bb]earer (?P<secret>[\w.~+/=-]{8,})",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|api\.telegram\.org)/(?P<secret>[\w/:-]+)",
        r"(?s)(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z))",
        r"(?<![\w-])(?P<secret>(?:hf|gh[pousr]|gsk|r8)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|"
        r"(?:sk-(?=[\w-]{0,40}[A-Za-z0-9]{20})|glpat-|xox[abprs]-|github_pat_|wandb_v1_|AIza)[\w-]{20,}|"
        r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
]
# A name inside a command line, a query, a header, JSON or an object's repr, and the value that follows it.
_NAME_IN_TEXT = re.compile(
    r"""(?<![\w.-])(?:
        (?P<option>--?[A-Za-z][\w.-]{0,80}|login)(?:=|\s+(?!-)|["'],\s*(?!\s|["']-))
        |(?P<name>[A-Za-z_][\w.-]{0,80})(?:\\?["'])?\s{0,8}(?:=|:(?!//))\s{0,8}
    )""",
    re.VERBOSE,
)
_VALUE_IN_TEXT = re.compile(
    r"""b?(\\?["'])(?P<quoted>(?:(?!\1)(?:\\.|[^\\]))*)
        |(?P<group>\{[^{}]*\}|\[[^\[\]]*\]|\([^()]*\))
        |(?:(?i:bearer|basic|token)\ )?(?P<bare>(?:(?![&;,][\w.-]{1,80}=|[,;)\]}]{1,8}(?:\s|$))[^\s"'])+)""",
    re.VERBOSE,
)
_TELLING_CHARACTERS = 100  # reading every harmless value to its end could take quadratic time
_SHORTEST_REPEATED = 12  # a shorter credential, such as `postgres`, may be an ordinary word elsewhere


def mask_all(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flat settings with each credential masked, wherever it is repeated too."""
    masked = {mask_text(name): mask(name, value) for name, value in settings.items()}
    for name, secret in settings.items():
        if isinstance(secret, str) and len(secret) >= _SHORTEST_REPEATED and masked.get(name) == MASK:
            masked = {n: v.replace(secret, MASK) if isinstance(v, str) else v for n, v in masked.items()}
    return masked


def mask(name: str, value: Any) -> Any:
    if isinstance(value, str):
        return MASK if _is_secret(name, value) else mask_text(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return MASK if is_number and _risk(name) is _Risk.ANYTHING else value


@lru_cache(maxsize=2**12)
def mask_text(text: str) -> str:
    for shape in _SHAPES:
        text = shape.sub(_mask_group, text)
    pieces, done = [], 0
    for found in _NAME_IN_TEXT.finditer(text):
        name = found["option"] or found["name"]
        if found.end() < done or not _risk(name):
            continue
        opening = _VALUE_IN_TEXT.match(text, found.end(), found.end() + _TELLING_CHARACTERS)
        if opening and _is_secret(name, opening[str(opening.lastgroup)]):
            value = _VALUE_IN_TEXT.match(text, found.end()) or opening
            start, end = value.span(str(value.lastgroup))
            pieces += [text[done:start], MASK]
            done = end
    return "".join(pieces) + text[done:]


def _mask_group(found: re.Match[str]) -> str:
    start, end = found.span("secret")
    return found.string[found.start() : start] + MASK + found.string[end : found.end()]


def _is_secret(name: str, text: str) -> bool:
    risk = _risk(name)
    if risk is _Risk.NONE or _NO_SECRET.fullmatch(text):
        return False
    if risk is _Risk.RANDOM_TEXT:
        return bool(_RANDOM.search(text)) and not text.startswith(("/", "./", "~"))
    return risk is _Risk.ANYTHING or not _NUMBER_OR_MARKER.fullmatch(text)


@lru_cache(maxsize=2**14)
def _risk(name: str) -> _Risk:
    spelled = "_".join(word for word in words(name) if not word.isdigit() and word not in _EMPTY_WORDS)
    if found := list(_SECRET.finditer(spelled)):
        return _Risk.ANYTHING if found[-1].end() == len(spelled) else _Risk.ANY_TEXT
    if _SECRET_ENDING.search(spelled) and not _HARMLESS_ENDING.search(spelled):
        return _Risk.ANY_TEXT
    return _Risk.RANDOM_TEXT if _DOUBTFUL.search(spelled) else _Risk.NONE
