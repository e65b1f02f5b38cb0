"""Which of a data set's classes is that of good parts."""

import re
from collections.abc import Collection

from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import InputError, some

GOOD_NAME = re.compile(
    r"good|ok|okay|normal|pass(ed)?|(defect[-_ ]?)?free|no[-_ ]?defects?|non[-_ ]?defect(ive)?", re.IGNORECASE
)
BAD_NAME = re.compile(
    r"bad|ng|n[-_ ]?ok|not[-_ ]?(ok|good)|abnormal|(defect|anomal|fail|fault|reject|damage)\w*", re.IGNORECASE
)
ALL_GOOD, NONE_GOOD = "all", "none"


def named_good(names: Collection[str]) -> list[str]:
    """Words that all the names share do not count, as in `MT_Free` beside `MT_Crack`."""
    words = {name: re.findall(r"[^\W_]+", name.casefold()) for name in names}
    shared = set.intersection(*map(set, words.values())) if len(names) > 1 else set()
    own = {
        name: " ".join(word for word in its if word not in shared and not word.isdecimal())
        for name, its in words.items()
    }
    return [name for name in names if GOOD_NAME.fullmatch(name)] or [
        name for name in names if GOOD_NAME.fullmatch(own[name])
    ]


def good_classes(classes: list[str], options: DataOptions, *, is_needed: bool) -> list[int]:
    """One at most, unless all are good. A model's own choice counts only where the data has that class."""
    if options.good in classes:
        return [classes.index(options.good)]
    if (
        is_needed
        and options.good in (ALL_GOOD, NONE_GOOD)
        and ("good" not in options.inherited or not named_good(classes))
    ):
        return list(range(len(classes))) if options.good == ALL_GOOD else []
    if options.good is not None and "good" not in options.inherited:
        remedy = "Name one" + f", or give data.good={NONE_GOOD}" * is_needed
        raise InputError(f"data.good names {options.good}, but the classes are {some(classes, 30)}. {remedy}.")
    if len(named := named_good(classes)) == 1:
        return [classes.index(named[0])]
    if not is_needed or all(map(BAD_NAME.fullmatch, classes)):
        return []
    # One folder to train on is good. One to score a model on may as well be of rejects.
    if len(classes) == 1 and not options.inherited:
        return [0]
    raise InputError(
        f"Which of {some(named or classes, 30)} holds the good images? Name it with data.good=, merge several with "
        f"data.rename, or give data.good={ALL_GOOD} or data.good={NONE_GOOD}."
    )
