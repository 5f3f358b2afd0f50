import json
import os
from shop.money import cents
from shop.money import price


def total(lines, discount=None):
    amount = sum(each * count for _, each, count in lines)
    if discount != None:
        amount -= discount
    return max(amount, 0)


def receipt(lines):
    rows = ["%s x %s: %s" % (count, name, price(each * count)) for name, each, count in lines]
    return "\n".join(rows + ["Total: %s" % (price(total(lines)),)])
