"""What cataloguers type and COCO lacks: the medium, makers, dates, places, names, parts, and exact kinds of thing.

Each is worked into a sentence by a pattern, and is then one of its keywords. A model wrote the patterns and the lists.
"""

import random
import re
from typing import NamedTuple

from pyro_kacap.text.english import word_set
from pyro_kacap.text.tokens import token_key, tokenize
from recipes.sentences import COLOURS, Caption, Grammar


def _list(text: str) -> list[str]:
    return [" ".join(item.split()) for item in text.split(",")]


_MEDIA = _list(
    """oil painting, painting, watercolour, watercolor, drawing, ink drawing, charcoal drawing, pencil sketch,
    sketch, pastel, gouache, etching, engraving, lithograph, woodcut, linocut, aquatint, screen print, print,
    poster, postcard, fresco, mosaic, tapestry, collage, illustration, miniature, study, portrait, still life,
    acrylic painting, chalk drawing, relief, photograph, black and white photograph, albumen print,
    daguerreotype, aerial view, close-up, abstract painting, cubist painting, Impressionist painting, Japanese
    print, cartoon, altarpiece, panel, wall painting, night scene"""
)
_MANNERS = _list(
    """oil on canvas, oil on board, tempera on panel, charcoal, pencil, pen and ink, red chalk, mixed media, ink on
    paper, bright colours, muted colors, warm tones, sepia, shades of green, black and white, soft light, loose
    brushwork, bold strokes, fine lines, silhouette, profile, red and yellow"""
)
_MAKERS = _list(
    """Claude Monet, Berthe Morisot, Mary Cassatt, Edgar Degas, Rembrandt, Vincent van Gogh, Paul Cézanne, Hokusai,
    Goya, Käthe Kollwitz, Winslow Homer, Gustav Klimt, Henri Matisse, Franz Marc, Paula Modersohn-Becker, Renoir,
    Albrecht Dürer, John Singer Sargent, Camille Pissarro, August Macke, Amrita Sher-Gil, Turner, Joaquín
    Sorolla, Paul Gauguin, Vermeer"""
)
_PLACES = _list(
    """Paris, Amsterdam, Norway, New York, Kenya, Tuscany, Cornwall, Kyoto, Lisbon, Central Park, Queensland,
    Oaxaca, Berlin, Scotland, Yosemite, Mumbai, Texas, Zwolle, British Columbia, Cape Town, winter, early spring,
    summer, autumn"""
)
_TIMES = _list("sunset, dusk, dawn, night, sunrise, twilight, midday")
_NAMES = {
    "man": _list("Piet, James, Omar, Luis, Henrik, Kenji, Tom, Grandpa Joe, Uncle Ivan, King George"),
    "woman": _list("Anna, Marie, Priya, Sofia, Ingrid, Mei, Emma, Aunt Rosa, Grandma Lil, Queen Mary"),
}
_KINDS = {
    "bird": _list(
        """song sparrow, spotted sandpiper, great tit, European robin, kingfisher, barn swallow, wood thrush,
        ruby-crowned kinglet, nuthatch, black-capped chickadee, juvenile starling, female oriole, willow warbler,
        grey heron, osprey, wren"""
    ),
    "dog": _list("beagle, border collie, whippet, Dalmatian, cocker spaniel, golden retriever, dachshund, Great Dane"),
    "cat": _list("tabby, Maine Coon, lynx, ocelot, tortoiseshell kitten"),
    "horse": _list("Shetland pony, bay mare, Clydesdale, mule, stallion"),
    "cow": _list("Holstein, heifer, ox, water buffalo, yak"),
    "bear": _list("grizzly, sloth bear, wolverine, badger"),
    "train": _list("steam locomotive, diesel railcar, tram, Shinkansen"),
    "plane": _list("Airbus A320, Cessna 172, biplane, Spitfire, glider"),
    "airplane": _list("Boeing 737, turboprop, seaplane"),
    "boat": _list("trawler, schooner, dinghy, gondola, narrowboat"),
    "building": _list("basilica, granary, town hall, pagoda, Gothic chapel"),
    "tree": _list("sycamore, weeping willow, baobab, Scots pine, oak"),
    "trees": _list("poplars, birches, cypresses, olive trees"),
    "flowers": _list("peonies, irises, chrysanthemums, foxgloves, marigolds"),
    "vase": _list("amphora, Delft jug, porcelain ewer"),
    "man": _list("fisherman, peasant, monk, blacksmith, sailor, vendor, harlequin, surgeon, porter"),
    "woman": _list("seamstress, nurse, bride, milkmaid, ballerina, widow, nun, laundress"),
    "people": _list("pilgrims, villagers, refugees, commuters, figures, labourers, tourists"),
}
# Each with its article, if it takes one. A * is a colour.
_OF_ANIMALS = _list(
    """a * head, a * tail, * markings, a * collar, a long neck, a * back, * legs, a * chest, a bushy tail, * spots,
    a thick coat, pointed ears, a * face, * stripes, an open mouth"""
)
_OF_BIRDS = _list(
    """a * head, a * throat, a * breast, * wings, a * crest, a * beak, a hooked beak, a forked tail, * legs, *
    plumage, a * rump, streaked underparts, an eye ring, * eyes, * feathers, a * belly, outstretched wings, a
    slender bill, a * patch, white tips"""
)
_OF_PEOPLE = _list(
    "a beard, * hair, braids, a moustache, glasses, a walking stick, a backpack, folded arms, a basket, bare feet"
)
_WORN = _list(
    """a * hat, a * coat, a shawl, * gloves, an apron, a * skirt, a straw hat, a * scarf, boots, a * robe, a
    necklace, a uniform, a * shirt, * trousers, a veil, a checked jacket, goggles, a turban"""
)
_SCENERY = _list(
    """hills, a church, tall trees, a lighthouse, white houses, a windmill, cliffs, a fence, bushes, a castle,
    onlookers, reeds, chimneys, a tower, foliage, sailing boats, rooftops, a stone wall, haystacks, green shrubs"""
)
_SKIES = _list("a cloudy sky, a full moon, a * sky, dark clouds, stars, a rainbow, a clear sky, the setting sun")
_COLOURS = sorted(COLOURS | {"golden", "dark", "pale", "olive", "scarlet", "chestnut"})
_PARTS = {"bird": _OF_BIRDS} | dict.fromkeys(("dog", "cat", "horse", "cow", "sheep", "bear", "animal"), _OF_ANIMALS)
_PEOPLE = ("man", "woman", "girl", "boy", "person", "lady", "child", "men", "women")
_OUTDOORS = word_set("""field street beach grass park road water snow hill river lake ocean branch pasture sidewalk""")


class Reworded(NamedTuple):
    caption: Caption
    keywords: list[str]


def reworded(caption: Caption, grammar: Grammar, is_picture: bool, rng: random.Random) -> Reworded:
    """As it is, more often than not. One that ``is_picture`` stands for a work of art, and may name its medium."""
    words, keywords = [token_key(caption[0]), *caption[1:-1]], list[str]()
    if is_picture and (phrase := grammar.as_phrase(caption)):
        words = phrase
    else:
        is_picture = False
    keywords += _add_parts(words, grammar, rng)
    if not _OUTDOORS.isdisjoint(words) and "with" not in words and rng.random() < 0.2:
        pattern, scenery = rng.choice([("with {} in the background", _SCENERY)] * 2 + [("under {}", _SKIES)])
        text, added = _some(scenery, 1, rng)
        words, keywords = [*words, *tokenize(pattern.format(text))], keywords + added
    kinds = [(start, end) for start, end in grammar.things([*words, "."]) if words[end - 1] in _KINDS]
    if kinds and rng.random() < (0.7 if any(words[end - 1] == "bird" for _, end in kinds) else 0.2):
        start, end = next((span for span in kinds if words[span[1] - 1] == "bird"), rng.choice(kinds))
        noun = words[end - 1]
        if start == 1 and noun in _NAMES and words[0] in ("a", "an", "the") and rng.random() < 0.3:
            start, exact = 0, rng.choice(_NAMES[noun])
        else:
            start, exact = end - 1 if noun in ("people", "trees", "flowers") else start, rng.choice(_KINDS[noun])
        words[start:end], keywords = tokenize(exact), [*keywords, exact]
    text = " ".join(words)
    if is_picture:
        text, added = _as_picture(text, rng)
        keywords += added
    elif rng.random() < 0.06:
        link, where = rng.choice([("in", rng.choice(_PLACES))] * 3 + [("at", rng.choice(_TIMES)), ("in", _year(rng))])
        text, keywords = f"{text} {link} {where}", [*keywords, where]
    first, *rest = _with_right_articles(tokenize(text))
    return Reworded([first[0].upper() + first[1:], *rest, "."], keywords)


def _add_parts(words: list[str], grammar: Grammar, rng: random.Random) -> list[str]:
    """After the sentence's subject, in place. Returns them as keywords."""
    end = min(grammar.things([*words, "."]), default=(0, 1))[1]
    if end == len(words) or words[end] in ("with", "in", "wearing", "and", "'s", ",", "holding"):
        return []
    if (subject := words[end - 1]) in _PARTS and rng.random() < (0.7 if subject == "bird" else 0.3):
        link, parts = "with", _PARTS[subject]
    elif subject in _PEOPLE and rng.random() < 0.2:
        link, parts = rng.choice([("with", _OF_PEOPLE), ("wearing", _WORN), ("wearing", _WORN)])
    else:
        return []
    text, keywords = _some(parts, rng.randint(1, 2), rng)
    words[end:end] = [link, *tokenize(text)]
    return keywords


def _some(things: list[str], count: int, rng: random.Random) -> tuple[str, list[str]]:
    """As they stand in a sentence, and as they are typed."""
    chosen = [thing.replace("*", rng.choice(_COLOURS)) for thing in rng.sample(things, count)]
    return " and ".join(chosen), [re.sub(r"^(an?|the) ", "", thing) for thing in chosen]


def _as_picture(phrase: str, rng: random.Random) -> tuple[str, list[str]]:
    medium, maker, manner, year = rng.choice(_MEDIA), rng.choice(_MAKERS), rng.choice(_MANNERS), _year(rng)
    patterns = {
        (f"a {medium} of {phrase}", medium): 10,
        (f"a {medium} by {maker} of {phrase}", medium, maker): 2,
        (f"a painting by {maker} of {phrase}", maker): 3,
        (f"a {medium} from {year} of {phrase}", medium, year): 1,
        (f"{phrase} , in {manner}", manner): 3,
        (f"a painting of {phrase}",): 1,
    }
    [(text, *keywords)] = rng.choices([*patterns], [*patterns.values()])
    return text, keywords


def _year(rng: random.Random) -> str:
    return str(rng.randint(1850, 2020))


def _with_right_articles(words: list[str]) -> list[str]:
    following = [word.lower() for word in (*words[1:], ".")]
    vowels = [
        (word[0] in "aeio" and not word.startswith(("eu", "one"))) or word.startswith(("um", "un", "ur", "up"))
        for word in following
    ]
    return [
        ("an" if vowel else "a") if word in ("a", "an") else word for word, vowel in zip(words, vowels, strict=True)
    ]
