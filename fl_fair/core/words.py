"""Words in a user's data that make the usual reading of it a guess."""

import re
import unicodedata

_UNFAVOURABLE = re.compile(
    r"^(not?|non) |^flag$|\b(den(y|ied|ials?)|reject\w*|refus\w*|declin\w*|disqualif\w*|ineligible"
    r"|disapprov\w*|unapproved|unsuccessful|adverse|bad|fail(s|ed|ure)?|fired|dismiss\w*"
    r"|terminat(ed|ion)|laid off|evict\w*|suspen(ded|sion)|expelled|banned|blocked|drop(ped)? ?out"
    r"|default\w*|delinquen\w*|charged? ?off|bankrupt\w*|fraud\w*|risk[sy]?|flagged|alert\w*"
    r"|suspicious|recid\w*|re ?offen\w*|(re)?arrest\w*|convict\w*|detain\w*|churn\w*|attrition"
    r"|sick|disease\w*|died|dead|death|mortality|readmi\w*|abgelehnt|ablehnung|rechaz\w*"
    r"|search(ed)?|frisk\w*|citation|cited|ticketed|handcuff\w*|use of force|force used|jail\w*"
    r"|incarcerat\w*|guilty|violation|foreclos\w*|repossess\w*|arrears|overdue|past due"
    r"|writ(e|ten) ?off|turn(ed)? ?down|denegad\w*|rejet\w*|afgewezen)\b"
)
_UNKNOWN = (
    r"unk(nown)?|(asked but |race |sex |gender |ethnicity )unknown|missing|invalid|blank"
    r"|unknown (race|sex|gender|ethnicity|age)|unable to .*"
    r"|un(disclosed|specified|reported|declared|recorded|stated|available|determined|answered)"
    r"|(patient )?(declined?|refused?)( to .*)?|no (answer|response|data|information)"
    r"|(i )?(prefers?|choose|chose|would rather|rather) not( to)?( .*)?|(i )?(do not|don t) "
    r"(know|(wish|want) to .*)|((race|sex|ethnicity|information) )?not (specified|stated|given"
    r"|disclosed|provided|reported|available|known|recorded|answered|applicable|collected|asked"
    r"|indicated|documented|obtained)( by .*)?|n a|nan|null|keine angabe|unbekannt|inconnue?"
    r"|non renseigne|desconocid[oa]|onbekend"
)
# These may as well be a group: North America, no disability, a negative test.
_MARKS = frozenset({"na", "none", "u", "-", "–", "—"})
_SIGNS = frozenset({"?", ".", "\\n", "<na>"})


def _words(text: str) -> str:
    """The words of `loanDenied`, `LOAN_DENIED` or `loan-denied`, in lower case."""
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return " ".join(
        re.findall(r"[^\W\d_]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", plain))
    ).lower()


def sounds_unfavourable(name: object) -> bool:
    """Whether the name of a column or a class is that of a bad outcome, as `denied` is."""
    return isinstance(name, str) and bool(_UNFAVOURABLE.search(_words(name)))


def means_unknown(name: object) -> bool:
    """Whether a value of a sensitive column says that the person's group is not known."""
    if not isinstance(name, str):
        return False
    if name.strip().lower() in _SIGNS | {"nan"}:
        return True
    return all(re.fullmatch(_UNKNOWN, _words(part)) for part in _alternatives(name))


def may_mean_unknown(name: str) -> bool:
    """Whether such a value could also be a group, as `NA` and `Other/Unknown` could."""
    return name.strip().lower() in _MARKS or any(map(means_unknown, _alternatives(name)))


def _alternatives(name: str) -> list[str]:
    """The parts of `Unknown/Declined`, but not those of `N/A`."""
    return re.split(r"(?<=\w\w) ?/ ?| or ", name)
