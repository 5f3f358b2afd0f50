import decimal
import math


def cents(text):
    return int(decimal.Decimal(text) * 100)


def price(amount, currency=None):
    if currency == None:
        currency = "$"
    return "%s%s" % (currency, decimal.Decimal(amount).scaleb(-2))
