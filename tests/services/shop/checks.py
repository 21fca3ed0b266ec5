"""The application's own tests."""

import unittest

import orders
from pg8000.native import DatabaseError


class Orders(unittest.TestCase):
    def setUp(self):
        self.database = self.enterContext(orders.connect())
        self.database.run("BEGIN")

    def test_orders_add_up(self):
        orders.place(self.database, "tea", 2)
        orders.place(self.database, "tea", 3)
        assert orders.total(self.database, "tea") == 5

    def test_an_empty_order_is_refused(self):
        with self.assertRaises(DatabaseError):
            orders.place(self.database, "tea", 0)
