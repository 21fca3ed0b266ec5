"""A small application that keeps orders in PostgreSQL. Run as a script, it migrates its database."""

import os

from pg8000.native import Connection


def connect():
    return Connection("postgres", host=os.environ["DATABASE_HOST"], password="postgres")


def place(database, item, count):
    database.run("INSERT INTO orders (item, count) VALUES (:item, :count)", item=item, count=count)


def total(database, item):
    return database.run("SELECT coalesce(sum(count), 0) FROM orders WHERE item = :item", item=item)[0][0]


if __name__ == "__main__":
    with connect() as database:
        database.run("CREATE TABLE IF NOT EXISTS orders (item text NOT NULL, count int CHECK (count > 0))")
        print("migrated, with", database.run("SELECT count(*) FROM orders")[0][0], "orders")
