from django.utils.text import capfirst


def label_of(name: object) -> str:
    """A name from code as people read it: "find_order" is "Find order"."""
    return str(capfirst(str(name).replace("_", " ").replace("-", " ")))
