"""SRT and WebVTT files. Only what is said is translated, also where it runs over several lines."""

import itertools
import re
from collections.abc import Callable, Iterator

from gluon_mp.tasks.translation.spans import SPAN

ENDINGS = (".srt", ".vtt")
_TIMES = re.compile(r"\s*[\d:.,]+\s*-->\s*[\d:.,]+")
_SPEAKER = re.compile(r"<v[ .][^<>]*>|[-–]\s*(?=\D)")  # At a line's start: another one speaks.


def translate_subtitles(lines: list[str], translate: Callable[[list[str]], list[str]]) -> list[str]:
    """`translate` gets each utterance in its first line's place, so that warnings name that."""
    texts, utterances = [""] * len(lines), list(_utterances(lines))
    for numbers, speaker in utterances:
        texts[numbers[0]] = " ".join(lines[at].strip() for at in numbers).removeprefix(speaker)
    translations, written = translate(texts), [[line] for line in lines]
    for (first, *others), speaker in utterances:
        # A blank line would end the cue.
        wrapped = _wrapped(translations[first] or texts[first], 1 + len(others))
        written[first] = [speaker + wrapped[0], *wrapped[1:]]
        for number in others:
            written[number] = []
    return list(itertools.chain(*written))


def _utterances(lines: list[str]) -> Iterator[tuple[list[int], str]]:
    """The numbers of each one's lines, and the mark of its speaker."""
    numbers, speaker, in_cue = list[int](), "", False
    for number, line in enumerate([*map(str.strip, lines), ""]):
        is_times, mark = bool(_TIMES.match(line)), _SPEAKER.match(line)
        is_said = in_cue and line and not is_times
        if numbers and (mark or not is_said):
            yield numbers, speaker
            numbers = []
        if is_said:
            speaker = speaker if numbers else mark[0] if mark else ""
            numbers.append(number)
        in_cue = is_times or bool(is_said)


def _wrapped(text: str, count: int) -> list[str]:
    """In up to `count` lines of about equal length. No tag is broken."""
    masked = SPAN.sub(lambda span: "X" * len(span[0]), text)
    spaces = [at for at, character in enumerate(masked) if character == " "]
    ideals = [len(text) * line / count for line in range(1, count)] if spaces else []
    breaks = sorted({min(spaces, key=lambda at: abs(at - ideal)) for ideal in ideals})
    return [text[start + 1 : end] for start, end in zip([-1, *breaks], [*breaks, len(text)])]
