"""Questions for the demonstration, from model-written templates and invented names."""

import random

from gluon_mp.tasks.answers.reading import Marked, Question

# A question, the sentence that answers it, and the answers.
_FACTS = [
    (
        "Who founded {firm}?",
        "{firm} was founded by {answer}.",
        "Anna Berg,Omar Haddad,Mei Chen,Carlos Ruiz,Priya Nair,Tom Walsh,Kofi Mensah,Laura Klein",
    ),
    (
        "Where is {firm} based?",
        "It is based in {answer}.",
        "Paris,Lagos,New York,Osaka,Lima,Cape Town,Oslo,San Diego",
    ),
    (
        "When did {firm} open?",
        "The first shop opened in {answer}.",
        "1987,March 2004,1962,2015,June 1999,1978,2021,May 1993",
    ),
    (
        "What does {firm} sell?",
        "Today it sells {answer}.",
        "garden tools,bicycles,frozen fish,office chairs,tea,solar panels,paint,wool socks",
    ),
]
_FIRMS = ["Northwind", "Bluefield", "Redwood", "Silverline", "Orion", "Maple", "Vertex", "Summit"]


def demonstration() -> tuple[list[Question], list[Question]]:
    return _draw("training", 60), _draw("validation", 8)


def _draw(part: str, contexts: int) -> list[Question]:
    """A context lacks one of the facts, so one of its questions has no answer."""
    draw, questions = random.Random(part), list[Question]()
    for _ in range(contexts):
        firm, told = draw.choice(_FIRMS), draw.sample(_FACTS, len(_FACTS) - 1)
        answers = {asked: draw.choice(usual.split(",")) for asked, _, usual in told}
        context = " ".join(says.format(firm=firm, answer=answers[asked]) for asked, says, _ in told)
        for asked, _, _ in _FACTS:
            true = (
                [Marked(answers[asked], context.index(answers[asked]))] if asked in answers else []
            )
            text, place = asked.format(firm=firm), f"the demonstration's {part} set"
            questions.append(Question(str(len(questions)), text, context, true, place))
    return questions
