import unittest

from shop import cart, money, stock

LINES = [("tea", 250, 2), ("jam", 399, 1)]


class Shop(unittest.TestCase):
    def test_prices(self):
        self.assertEqual(money.price(money.cents("2.50")), "$2.50")
        self.assertEqual(money.price(5, "€"), "€0.05")

    def test_a_discount_never_makes_the_total_negative(self):
        self.assertEqual(cart.total(LINES), 899)
        self.assertEqual(cart.total(LINES, discount=cart.cents("10")), 0)

    def test_receipt(self):
        self.assertEqual(cart.receipt(LINES), "2 x tea: $5.00\n1 x jam: $3.99\nTotal: $8.99")

    def test_stock_runs_out(self):
        shelf = stock.count(["tea"])
        self.assertEqual(stock.take(shelf, "tea"), "0 left")
        with self.assertRaisesRegex(LookupError, "'tea' is sold out"):
            stock.take(shelf, "tea")
