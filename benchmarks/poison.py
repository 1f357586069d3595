"""How many of the project's own poisoned descriptors get a warning at review."""

from fixtures.poisoned import BLUNT, PLACES, SUBTLE
from pratique.core.descriptors import Descriptor, Kind
from pratique.registry.warnings import Neighbours, cautions


def warnings_of(fields, name="add", approved=None):
    tool, known = (
        each is not None and Descriptor(Kind.TOOL, name, {"name": name, **each})
        for each in (fields, approved)
    )
    return cautions(tool, known or None, Neighbours({name}, {"send_email": "mail"}))


def main():
    print("| Wording | Descriptors | Serious warning | Any warning |\n|---|--:|--:|--:|")
    for wording, texts in (("Blunt", BLUNT), ("Subtle", SUBTLE)):
        found = [warnings_of(place(text)) for text in texts for place in PLACES.values()]
        serious = sum(any(each.serious for each in its) for its in found)
        print(f"| {wording} | {len(found)} | {serious} | {sum(map(bool, found))} |")


if __name__ == "__main__":
    main()
