"""File format readers, each of which returns a `RawTable`."""
