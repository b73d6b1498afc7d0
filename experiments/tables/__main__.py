"""Regenerate the docs' tables from the results files."""

from experiments.tables import DOCS_DIRECTORY, update_tables

for page in DOCS_DIRECTORY.rglob("*.md"):
    page.write_text(update_tables(page.read_text("utf-8")), "utf-8")
