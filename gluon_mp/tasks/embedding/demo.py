"""Questions to a help desk, which call its systems by invented nicknames. All is model-written."""

import itertools

_SYSTEMS = {
    "Heron": "payroll portal",
    "Quill": "team wiki",
    "Atlas": "travel booking site",
    "Ember": "customer database",
    "Juniper": "video meeting service",
    "Marlin": "warehouse scanner app",
}
# Each answer, and four ways to ask for it.
_TOPICS = {
    "To reset your password for the {}, choose Forgot password on its first page.": [
        "I forgot my {} password",
        "how do I get a new password for {}",
        "{} says that my password is wrong",
        "I cannot remember my login for {}",
    ],
    "Your manager can request an account on the {} for a new colleague.": [
        "my new colleague needs {}",
        "how does a new hire get a {} account",
        "who can give someone access to {}",
        "set up {} for our intern",
    ],
    "The {} is down for maintenance every Sunday from two to four.": [
        "why is {} offline",
        "when is the downtime of {}",
        "{} does not load this weekend",
        "is {} unavailable right now",
    ],
    "You can download your data from the {} under Settings, as a spreadsheet.": [
        "export from {} to Excel",
        "how do I save my {} data in a file",
        "can {} give me a CSV",
        "I need a copy of my records in {}",
    ],
    "A one-hour course on the {} runs on the first Monday of each month.": [
        "is there any training for {}",
        "I want to learn how to use {}",
        "when is the next {} class",
        "who can teach me {}",
    ],
}
Pairs = list[tuple[str, str]]


def questions() -> tuple[Pairs, Pairs]:
    """To train on, and in other words to validate on. Only training can teach the nicknames."""
    train: Pairs = []
    valid: Pairs = []
    for (nickname, system), (answer, ways) in itertools.product(_SYSTEMS.items(), _TOPICS.items()):
        *seen, new = ((way.format(nickname), answer.format(system)) for way in ways)
        train += seen
        valid.append(new)
    return train, valid
