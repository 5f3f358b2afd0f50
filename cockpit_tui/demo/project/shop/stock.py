import collections
import re
import sys


def count(deliveries):
    return collections.Counter(deliveries)


def take(shelf, name):
    left = shelf.get(name)
    if left == None or left == 0:
        raise LookupError("%r is sold out" % (name,))
    shelf[name] = left - 1
    return "%s left" % (shelf[name],)
