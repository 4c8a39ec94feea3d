"""Sample texts to store and search. They come from Python's documentation, which the ranking was not tuned on."""

import random
from pydoc_data.topics import topics

_WORDS = [word for word in " ".join(dict.fromkeys(topics.values())).split() if any(map(str.isalpha, word))]
rng = random.Random(1)


def sample_text(word_count):
    start = rng.randrange(len(_WORDS) - word_count)
    return " ".join(_WORDS[start : start + word_count])


def sample_word():
    """Words are drawn with their frequency in the documentation, so most are common."""
    while not ((word := sample_text(1)).isalpha() and len(word) > 3):
        pass
    return word
