"""Reading and writing a workspace's store from outside, as somebody with SQL access and no keys."""

import contextlib
import sqlite3
import subprocess

import psycopg


def sql(proxy, statement, *values):
    """Runs one statement, in which `?` stands for a value, and gives its rows."""
    if url := proxy.settings.get("store", {}).get("url"):
        connection, statement = psycopg.connect(url, autocommit=True), statement.replace("?", "%s")
    else:
        connection = sqlite3.connect(proxy.root / ".pratique/store.db", isolation_level=None)
    with contextlib.closing(connection):
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else []


def saved(proxy, table):
    """Copies a table, and gives a function that puts the copy back."""
    rows = sql(proxy, f"SELECT * FROM {table}")

    def put_back():
        sql(proxy, f"DELETE FROM {table}")
        for row in rows:
            sql(proxy, f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", *row)

    return put_back


def bytes_on_disk(folder):
    """Every file below a folder, joined.

    Another process reads them. Closing the store's file in this one would drop SQLite's locks.
    """
    return subprocess.check_output(["find", folder, "-type", "f", "-exec", "cat", "{}", "+"])
